"""A model's file as layers that the oracle computes one at a time."""

import contextlib
from collections import ChainMap, defaultdict
from collections.abc import Container, Iterable, Mapping, MutableMapping
from functools import cached_property

import numpy as np

from opparity.harness.comparing.arithmetic import Real, computed, narrowed
from opparity.harness.readers.chains import stored_values
from opparity.harness.verifying.model import ModelFile, Unknown
from opparity.harness.verifying.windows import Windows
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.graphs.step import Steps
from opparity.ops.graphs.walk import SMALL_INTEGER, precise
from opparity.ops.indexing.embed import Embed
from opparity.ops.indexing.gather import Gather
from opparity.ops.movement import Movement
from opparity.ops.quantised.grid import BYTES, Quantised
from opparity.ops.quantised.packed import PACKED
from opparity.ops.quantised.quantize import CONVERSIONS
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.rounding import PRECISIONS, U
from opparity.ops.tensor import NARROW, TINY_TYPES, Array, DType, Tensor, held
from opparity.ops.traits import SumOfProducts
from opparity.ops.unary.cast import Cast

Values = MutableMapping[int, Real]
Random = np.random.Generator

LAYOUTS = (Flatten, Permute, Reshape, Unsqueeze)
KEPT_BYTES = 1 << 30
"""So much of the weights stays in float64. The rest is converted for each use."""
MOST_DRAWS = 20_011
"""Larger tensors repeat their random errors. It is prime, so that no two rows are alike."""
FOLDING = 3 * U
"""How far a converter's own arithmetic in float32 moves a constant, as a standard deviation."""


class Net:
    """Layers are known by their index. A stretch is a list of them, in the model's order."""

    def __init__(self, model: ModelFile, source: "Net | None" = None) -> None:
        self.model, self.layers, self.windows = model, model.layers, Windows(model)
        self.writer, self._source = self.windows.writer, source
        self.graphs = [as_graph(layer.case) for layer in self.layers]
        self.leaves = [graph.leaves for graph in self.graphs]
        self.readers = defaultdict[int, list[int]](list)
        self.unknown: dict[int, Tensor] = {}
        """The values that come from nodes which the oracle lacks."""
        for index, layer in enumerate(self.layers):
            for value, tensor in dict(zip(layer.reads, layer.case.inputs, strict=True)).items():
                if value:
                    self.readers[value].append(index)
                    if value not in self.writer and model.copied(value) is None:
                        self.unknown[value] = tensor
        stored = stored_values(self.layers)
        self.constant = {at for at, x in enumerate(self.layers) if stored.issuperset(x.writes)}
        has_unknown = any(node.computes for node in model.document.skipped) or self.unknown
        self.read_by_unknown = model.document.wiring.read_elsewhere if has_unknown else set()
        self._kinds = [{type(leaf.case.op) for leaf in leaves} for leaves in self.leaves]
        self.failed: dict[int, str] = {}
        """Why the oracle could not compute a layer."""
        self._kept: dict[int, Mapping[int, Array]] = {}
        self._room, self._coarse = KEPT_BYTES, dict[tuple[int, int], DType | None]()

    def name(self, index: int) -> str:
        origin = self.layers[index].case.origins[0]
        return origin.name or self.model.title(self.layers[index].writes[0])

    def only(self, index: int, *kinds: type) -> bool:
        return all(issubclass(kind, kinds) for kind in self._kinds[index])

    def has(self, index: int, *kinds: type) -> bool:
        return any(issubclass(kind, kinds) for kind in self._kinds[index])

    def converts(self, index: int) -> bool:
        """Whether the layer only changes the type in which numbers are held."""
        case = self.layers[index].case
        keeps_fractions = case.outputs[0].is_float or self.has(index, *CONVERSIONS)
        return self.only(index, Cast, *CONVERSIONS) and keeps_fractions

    def computes(self, index: int) -> bool:
        return not (index in self.constant or self.converts(index) or self.only(index, *LAYOUTS))

    def stretch(self, value: int, known: Container[int]) -> list[int]:
        """The layers that compute the value from those that are known."""
        return self.windows.cone([self.writer[value]] if value in self.writer else [], known)

    def reads(self, stretch: Iterable[int]) -> list[int]:
        """The values that enter a stretch."""
        layers = [self.layers[index] for index in stretch]
        made = {value for layer in layers for value in layer.writes}
        return list(dict.fromkeys(v for x in layers for v in x.reads if v and v not in made))

    def stored(self, index: int) -> Mapping[int, Array]:
        """A layer's weights. A table stays as it is, since only a few of its rows are read."""
        if index in self._kept:
            return self._kept[index]
        if self.layers[index].reads[0] and self.only(index, Reshape):
            return {}  # it may be no layer of the file, but stand for an output
        found = self.model.stored(index)
        if not self.only(index, Embed, Gather):
            found = {at: precise(x) for at, x in found.items()}
        if (size := sum(x.nbytes for x in found.values())) <= self._room:
            self._kept[index], self._room = found, self._room - size
        return found

    def coarse(self, index: int, at: int, x: Array) -> DType | None:
        """The narrow type to which a weight was rounded, even if it is stored in float32."""
        if (index, at) not in self._coarse:
            dtype: DType | None = self.layers[index].case.inputs[at].dtype
            if dtype not in NARROW:
                dtype = _narrow_type(x)
                is_own = dtype and self._source and _digest(x) not in self._source.narrow_weights
                dtype = dtype if is_own else None
            self._coarse[index, at] = dtype
        return self._coarse[index, at]

    @cached_property
    def narrow_weights(self) -> set[tuple[int, float]]:
        found = set()
        for index in range(len(self.layers)):
            with contextlib.suppress(Unknown):
                found |= {_digest(x) for x in self.stored(index).values() if _narrow_type(x)}
        return found

    def is_coarse(self, index: int) -> bool:
        """Whether the layer's own constants have lost precision, so that it cannot be exact."""
        layer = self.layers[index]
        if self.has(index, *PACKED):
            return True
        if layer.case.is_narrow:
            return not self.only(index, Movement) or None in layer.reads
        if index in self.failed:
            return False
        stored = self.stored(index)
        if self.has(index, Quantised, Embed, Gather):
            places = [0] if self.converts(index) else stored
            tensors = (layer.case.inputs[at] for at in places if at in stored)
            codes = (*BYTES, *TINY_TYPES, *["int16", "uint16", "int32"] * self.converts(index))
            if any(x.dtype in codes and (x.rank > 1 or self.converts(index)) for x in tensors):
                return True
        is_scale = self.has(index, Quantised)
        return not is_scale and any(self.coarse(index, at, x) for at, x in stored.items())

    def begun(self, fed: Mapping[int, Array], seed: int) -> dict[int, Real]:
        """The values that no layer computes. Random numbers stand in for the unknown ones."""
        rng, values = np.random.default_rng(seed), {}
        for value in {*self.readers, *(y for _, y in self.model.outputs)} - self.writer.keys():
            if tensor := self.unknown.get(value):
                made = rng.standard_normal(tensor.shape) * tensor.is_float
                values[value] = Real(made if tensor.is_float else made.astype(tensor.dtype))
            elif (array := fed.get(value, self.model.copied(value))) is not None:
                values[value] = Real(precise(array))
        return values

    def run(
        self,
        stretch: Iterable[int],
        values: Values,
        rounds: bool = False,
        rng: Random | None = None,
    ) -> Values:
        """What these layers give, in front of the values that they began with."""
        found = ChainMap({}, values)
        for index in stretch:
            found.update(self.step(index, found, rounds, rng))
        return found

    def step(
        self,
        index: int,
        values: Mapping[int, Real],
        rounds: bool = False,
        rng: Random | None = None,
        *,
        rounds_inputs: bool = True,
        leaves: Steps | None = None,
        weights: Mapping[int, Array] | None = None,
    ) -> dict[int, Real]:
        """A layer's results. With `rng`, its constants move as far as storing them may have.

        `leaves` and `weights` replace its own, to try what a converter may have done to it.
        """
        layer, graph, named = self.layers[index], self.graphs[index], dict[str, Real]()
        try:
            stored, last = {**self.stored(index), **(weights or {})}, layer.case.precision
            for at, (value, tensor) in enumerate(zip(layer.reads, layer.case.inputs, strict=True)):
                x = values[value] if value else Real(stored[at])
                if x.array.size != tensor.size:
                    raise Unknown("its input is not known in that shape")
                array = x.array.reshape(tensor.shape)
                if tensor.is_float != (array.dtype.kind == "f") and not self.model.keeps_shapes:
                    array = array if x.grid else precise(held(array, tensor.dtype))
                if value and rounds and rounds_inputs:
                    array = narrowed(array, tensor.dtype)
                elif rng and not value and self.only(index, Embed, Gather):
                    last = self.coarse(index, at, array) or last
                elif rng and not value:
                    dtype = self.coarse(index, at, array) or "float32"
                    is_matrix = array.size > MOST_DRAWS and self.has(index, SumOfProducts)
                    array = _moved(array, dtype, rng, is_matrix)
                named[graph.inputs[at]] = x.holding(array)
            first, kept = named[graph.inputs[0]], layer.case.outputs[0].dtype
            # Moving or pooling quantised integers does the same to what they stand for.
            picks = first.grid and kept == layer.case.inputs[0].dtype
            if picks := picks and not self.has(index, Quantised):
                named = {name: Real(x.array) for name, x in named.items()}
            for leaf in leaves or self.leaves[index]:
                given = [named[name] for name in leaf.inputs]
                is_idle = picks and isinstance(leaf.case.op, Cast)
                made = given if is_idle else _leaf(leaf.case, given, rounds, rng)
                named.update(zip(leaf.outputs, made, strict=True))
        except Unknown as reason:
            self.failed.setdefault(index, str(reason))
            named = {
                name: Real(np.full(graph.tensors[name].shape, np.nan)) for name in graph.outputs
            }
            picks = False
        results = {}
        for value, name in zip(layer.writes, graph.outputs, strict=False):
            y = first.holding(named[name].array) if picks else named[name]
            is_moved = rng and not (self.only(index, Movement, Cast) or index in self.failed)
            array = precise(y.array)
            results[value] = y.holding(_moved(array, last, rng) if rng and is_moved else array)
        return results


def _leaf(case: Case, given: list[Real], rounds: bool, rng: Random | None) -> list[Real]:
    arrays = [x.array for x in given]
    indices = (arrays[at] for at in case.op.index_ranges(case.inputs))
    if any(x.dtype.kind == "f" for x in indices) or not case.is_safe_on(
        arrays, [None] * len(given)
    ):
        raise Unknown("an index is out of its range, or an integer is divided by zero")
    return computed(case, given, rounds, rng)


def _moved(x: Array, dtype: DType, rng: Random, is_matrix: bool = False) -> Array:
    """Small integers stay: any error in 1 - mask, times -3e38, would swamp the rest."""
    if x.dtype.kind != "f":
        return x
    share = PRECISIONS[dtype].roundoff if dtype in NARROW else FOLDING
    draws = np.resize(rng.standard_normal(min(x.size, MOST_DRAWS)), x.shape)
    if is_matrix:
        draws *= share
        draws *= x
        return np.add(draws, x, out=draws)
    # Converters raise a constant that is too small for float16 to 1e-7.
    deviation = share * np.abs(x) + 1e-7 * (dtype == "float16")
    is_exact = (np.abs(x) <= SMALL_INTEGER) & (x == np.rint(x)) | np.isinf(x)
    return np.where(is_exact, x, x + deviation * draws)


def _narrow_type(x: Array) -> DType | None:
    """The narrow type that holds all of these floats, unless they are round numbers."""
    for dtype in ("bfloat16", "float16") if x.dtype.kind == "f" and x.size > 3 else ():
        if all((held(part, dtype) == part).all() for part in (x.flat[:16], x)):
            return dtype if (np.frexp(x.flat[:4096])[0] * 32 % 1).any() else None
    return None


def _digest(x: Array) -> tuple[int, float]:
    return x.size, float(np.abs(x).sum(dtype=np.float64))
