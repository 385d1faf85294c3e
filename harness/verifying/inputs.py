"""A model's inputs: held against the model, or else generated."""

import re
import shlex
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.document import Axes, Document, lacks_shape
from opparity.harness.readers.named_axes import implied_shapes, past_axes, stated_extents
from opparity.harness.readers.roles import index_range, is_mask, uses_of
from opparity.harness.readers.wiring import WiredLayer
from opparity.harness.report.folding import folded_names
from opparity.harness.verifying.input_files import NUMBERED
from opparity.ops import integers
from opparity.ops.data import Random
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.indexing.scatter import Scattering
from opparity.ops.logic import BitShift
from opparity.ops.operator import Operator
from opparity.ops.tensor import Array, Shape, Tensor, held, in_storage

Given = Mapping[str, Array | Shape]
"""For some inputs, their values or only their shape. The name "" stands for a model's only one."""

POSITIONS = re.compile(r"position_ids|(positions?|_pos)$")
FEW = 4
"""So few floats are settings, such as a scale or a threshold, rather than data."""


class Fitting(dict[str, Array | Shape]):
    """Inputs whose names and shapes depend on those that the model declares."""

    def fitted(self, declared: Mapping[str, Axes | None]) -> Given:
        raise NotImplementedError


class Stacked(Exception):
    """Each array has one axis more than its input, along which several samples lie."""

    def __init__(self, given: Given, arrays: Mapping[str, Array]) -> None:
        rows = zip(*arrays.values(), strict=True)
        self.rows = [{**given, **dict(zip(arrays, map(np.asarray, x), strict=True))} for x in rows]


@dataclass(frozen=True)
class Inputs:
    """What the user gave for the inputs that a file declares."""

    document: Document
    arrays: Mapping[str, Array]
    shapes: Mapping[str, Shape]
    """Those that were given, or that follow from the axes' names."""
    seed: int
    pasts: Mapping[str, int]
    """A decoder's past keys and values, with the axis of their tokens."""

    @classmethod
    def of(
        cls,
        document: Document,
        given: Given,
        declared: Mapping[str, Axes | None],
        seed: int,
        fixed: Mapping[str, int] | None = None,
    ) -> "Inputs":
        """An extent that `declared` states must be met. Once one input has values, all but empty
        ones need some or a shape: a generated one would more likely be an oversight."""
        path = document.path
        given = given.fitted(declared) if isinstance(given, Fitting) else given
        listed = f"the inputs are: {folded_names(list(declared), 20) or 'none'}"
        if "" in given and len(declared) != 1:
            raise BadInput(f"{path}: the file holds one input, and {listed}; give an npz file")
        named = {_name(key, list(declared)): value for key, value in given.items()}
        shapes = {name: v.shape if isinstance(v, np.ndarray) else v for name, v in named.items()}
        arrays = {name: value for name, value in named.items() if isinstance(value, np.ndarray)}
        stated = stated_extents({k: x for k, x in shapes.items() if k not in arrays}, declared)
        if strange := [name for name in named if name not in declared and name not in stated]:
            raise BadInput(f"{path}: no input is named {', '.join(strange)}; {listed}")
        values = {key: x for key, x in given.items() if isinstance(x, np.ndarray)}
        if _is_stack(arrays, declared):
            raise Stacked(given, values)
        for name, shape in shapes.items():
            if (axes := declared.get(name)) is not None and not _fits(shape, axes):
                wanted = ", ".join("?" if n is None else str(n) for n in axes)
                problem = f"the input {name} has the shape {list(shape)}"
                raise BadInput(f"{path}: {problem}, and the model takes [{wanted}]")
        shapes, pasts = implied_shapes(shapes, declared, fixed or {}), past_axes(declared)
        is_asked = stated or any(isinstance(named.get(name), tuple) for name in pasts)
        absent = (name for name in declared if name not in named and all(shapes.get(name, ())))
        if arrays and not is_asked and (missing := list(absent)):
            option = shlex.quote(f"{missing[0]}=SHAPE")
            raise BadInput(
                f"{path}: the input {folded_names(missing)} is missing; give its values, "
                f"or have some generated with --input {option}"
            )
        return cls(document, arrays, shapes, seed, pasts)

    def require_shape(self, name: str, shape: Shape | None, axes: Axes | None = None) -> Shape:
        shape = self.document.one_sample(axes) if shape is None else shape
        if shape is None:
            raise BadInput(f"{self.document.path}: {lacks_shape(name, axes)}")
        return shape

    def notes(self, tensors: Mapping[str, Tensor]) -> Iterator[str]:
        absent = [name for name in tensors if name not in self.arrays]
        if made := [name for name in absent if tensors[name].size]:
            yield f"The values of {folded_names(made)} were generated, with the seed {self.seed}."
        if empty := [name for name in absent if not tensors[name].size]:
            yield f"Nothing was fed to {folded_names(empty)}, whose shape is empty."
        for name, array in self.arrays.items():
            if array.dtype.name != tensors[name].dtype:
                yield f"The input {name} was converted from {array.dtype} to {tensors[name].dtype}."

    def feeds(
        self, tensors: Mapping[str, Tensor], values: Mapping[str, int], layers: Sequence[WiredLayer]
    ) -> dict[str, Array]:
        """An array for each input. `values` has their numbers in the wiring of `layers`."""
        feeds, own = {}, (t for name, t in tensors.items() if name not in self.pasts)
        length = next((t.shape[1] for t in own if t.rank > 1), 1)
        past = next((tensors[name].shape[at] for name, at in self.pasts.items()), 0)
        for name, tensor in tensors.items():
            self.document.limits.check("elements", tensor.size, f"{self.document.path}: {name}")
            uses = list(uses_of(values[name], layers))
            if name in self.arrays:
                feeds[name] = self._converted(name, tensor)
                self._require_indices(name, feeds[name], uses)
            else:
                rng = np.random.default_rng([self.seed, zlib.crc32(name.encode(errors="replace"))])
                made = _generated(name.lower(), tensor, uses, past, length, rng)
                feeds[name] = held(np.broadcast_to(made, tensor.shape).copy(), tensor.dtype)
        return feeds

    def _converted(self, name: str, tensor: Tensor) -> Array:
        array = self.arrays[name]
        if np.can_cast(array.dtype, np.longdouble):
            with np.errstate(all="ignore"):
                converted = np.asarray(held(in_storage(array), tensor.dtype), order="C")
            if tensor.is_float or np.array_equal(converted, array):
                return converted
        problem = f"the input {name} holds {array.dtype}, and the model takes {tensor.dtype}"
        raise BadInput(f"{self.document.path}: {problem}")

    def _require_indices(
        self, name: str, array: Array, uses: Sequence[tuple[WiredLayer, int]]
    ) -> None:
        for layer, at in uses:
            case, ends = layer.case, index_range(layer, at)
            takes_any = any(
                isinstance(x, BitShift) or hasattr(x, "ignore_index") for x in _ops(layer)
            )
            if ends and case.inputs[at].size == array.size and not takes_any:
                flat = array.reshape(case.inputs[at].shape)
                if (strays := flat[(flat < ends[0]) | (flat >= ends[1])]).size:
                    raise BadInput(
                        f"{self.document.path}: the input {name} holds the index {strays[0]}, and "
                        f"{case.origins[0].name} takes indices from {np.min(ends[0])} "
                        f"to {np.max(ends[1]) - 1}"
                    )


def _name(key: str, names: Sequence[str]) -> str:
    """The input that a key of `Given` stands for. One without a name is known by its place."""
    numbered = NUMBERED.fullmatch(key)
    at = int(numbered[1]) if numbered else len(names) * bool(key)
    return names[at] if at < len(names) else key


def _fits(shape: Shape, axes: Axes) -> bool:
    pairs = zip(axes, shape, strict=False)
    return len(axes) == len(shape) and all(n == own for n, own in pairs if isinstance(n, int))


def _is_stack(arrays: Mapping[str, Array], declared: Mapping[str, Axes | None]) -> bool:
    counts = {len(x) if x.ndim else 0 for x in arrays.values()}
    pairs = ((x.shape[1:], declared[name]) for name, x in arrays.items())
    fit = all(axes is not None and _fits(shape, axes) for shape, axes in pairs)
    return len(counts) == 1 and counts.pop() > 1 and fit and any(x.size for x in arrays.values())


def _ops(layer: WiredLayer) -> list[Operator]:
    return [step.case.op for step in as_graph(layer.case).leaves]


def _generated(
    name: str,
    tensor: Tensor,
    uses: Sequence[tuple[WiredLayer, int]],
    past: int,
    length: int,
    rng: Random,
) -> Array | int:
    """Values for one input. Only its name tells that it is a length, or positions after `past`."""
    if is_mask(name):
        return 1
    if name == "use_cache_branch":
        return past > 0
    ranges = [ends for use in uses if (ends := index_range(*use))]
    high = min((int(np.min(high)) for _, high in ranges), default=past + tensor.size + 1)
    if POSITIONS.search(name) and not tensor.is_float:
        return (past + np.arange(tensor.shape[-1]) if tensor.rank else past) % high
    if ranges:
        low = max(0, *(int(np.max(low)) for low, _ in ranges))
        if any(isinstance(op, Scattering) for layer, _ in uses for op in _ops(layer)):
            # Of two stores to one place, either may win.
            return np.resize(rng.permutation(np.arange(low, high)), tensor.shape)
        return rng.integers(low, high, tensor.shape)
    if tensor.is_float:
        if tensor.size <= FEW or any(layer.case.is_restricted for layer, _ in uses):
            return rng.uniform(0.5, 1, tensor.shape)
        return rng.standard_normal(tensor.shape, np.float32)
    if "len" in name:
        # ONNX Runtime's seqlens_k is the place of the last token.
        return past if "past" in name else past + length - (name == "seqlens_k")
    if tensor.storage in ("bool", "uint8", "int8"):
        return rng.integers(0, min(integers.ends(tensor.dtype)[1] + 1, 128), tensor.shape)
    # Where an unknown node reads it, it may be an index.
    return 1 if uses else 0
