"""Collects ncnn layers, and writes them as a param text with one array of weights."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partialmethod
from typing import Any

import numpy as np

from opparity.harness.dialects.dialect import (
    NEGATIVE_AXIS,
    Builder,
    Node,
    Program,
    Trial,
    Unsupported,
    only_if,
)
from opparity.harness.formats import ncnn
from opparity.ops.graphs.sketch import as_graph, is_quantised
from opparity.ops.tensor import Array, Shape
from opparity.ops.unary.cast import Cast

HINTED = "shape_hints"
PLUMBING = ("Input", "MemoryData", "Split", "Reshape")
RAW_FLOAT32 = np.zeros(1, np.float32)
"""The tag that precedes the kinds of weights that a file may hold in other types."""


def layout(shape: Shape) -> Shape:
    """How ncnn holds a tensor: a batch count, then a Mat of one to four axes."""
    only_if(len(shape) <= 5, "an ncnn blob has at most four axes and a batch")
    return shape if len(shape) > 1 else (1, math.prod(shape))


@dataclass(frozen=True, eq=False)
class Mat:
    """A tensor in the net. Arithmetic on it adds BinaryOp layers, which broadcast as in NumPy."""

    net: "Net"
    shape: Shape
    name: str = ""
    made_as: Shape = ()
    """The layout in which a layer produced it."""
    value: Array | None = None
    """The data of an input or a constant, which enters the net in whatever layout is asked for."""
    constant: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def view(self, *shape: int) -> "Mat":
        """The same elements in another shape. A Reshape is added once a layer needs it."""
        return replace(self, shape=shape)

    def lifted(self, rank: int) -> "Mat":
        return self.view(*[1] * (rank - self.rank), *self.shape)

    def known(self) -> Array:
        if self.value is None:
            raise Unsupported("this ncnn layer stores its weights, so none can be computed")
        return self.value

    def stored(self) -> Array:
        """The data, for a layer that keeps it among its weights."""
        only_if(self.known().dtype == np.float32, f"ncnn has no {self.known().dtype} weights")
        return self.known()

    def then(self, kind: str, **fields: Any) -> "Mat":
        """Add a layer that keeps the shape."""
        return self.net.layer(kind, [self], self.shape, **fields)

    def unary(self, function: str) -> "Mat":
        return self.then("UnaryOp", op_type=ncnn.UNARY_OPS.index(function))

    def binary(self, function: str, other: "Mat | float") -> "Mat":
        op_type = ncnn.BINARY_OPS.index(function)
        if not isinstance(other, Mat):
            return self.then("BinaryOp", op_type=op_type, with_scalar=1, b=float(other))
        operands = [x.lifted(max(self.rank, other.rank)) for x in (self, other)]
        shape = tuple(map(max, *(x.shape for x in operands)))
        return self.net.layer("BinaryOp", operands, shape, op_type=op_type)

    def above(self, threshold: float) -> "Mat":
        """1 where the element exceeds the threshold, else 0."""
        return self.then("Threshold", threshold=float(threshold))

    __add__ = partialmethod(binary, "add")
    __sub__ = partialmethod(binary, "sub")
    __rsub__ = partialmethod(binary, "rsub")
    __mul__ = partialmethod(binary, "mul")

    def __abs__(self) -> "Mat":
        return self.unary("abs")


@dataclass
class ParamLayer:
    kind: str
    inputs: list[str]
    outputs: list[str]
    layouts: list[Shape]
    fields: list[str] = field(default_factory=list)

    @property
    def has_hints(self) -> bool:
        return any(word.startswith(f"{ncnn.ARRAY - ncnn.SHAPE_HINTS}=") for word in self.fields)


class Net(Builder):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.layers: list[ParamLayer] = []
        self.dtypes = {"float32"}
        """What may be fed. A lowering adds to it for a layer that reads another type."""
        self._weights: list[Array] = [np.zeros(0, np.float32)]
        self._feeds: dict[str, Array] = {}
        self._placed: dict[tuple[object, Shape], tuple[Mat, str]] = {}
        self._step_start = 0
        self._has_long_step = False

    def inputs(self) -> Sequence[Mat]:
        if any(step.case.has_empty for step in as_graph(self.case).steps):
            raise Unsupported("ncnn takes an empty blob for a failure")
        return [
            Mat(self, value.shape, value=value, constant=position in self.trial.constant_inputs)
            for position, value in enumerate(self.trial.values)
        ]

    def turn_to(self, trial: Trial, handles: Sequence[Mat]) -> None:
        super().turn_to(trial, handles)
        self._has_long_step |= len(self.computing_layers()) > 1
        self._step_start, self.dtypes = len(self.layers), {"float32"}
        converts = isinstance(self.case.op, Cast) or is_quantised(self.case)
        for x, tensor in zip(handles, self.case.inputs, strict=False):
            if x.value is None and tensor.dtype != "float32" and not converts:
                raise Unsupported(f"ncnn has no {tensor.dtype} blobs")

    def constant(self, value: Array) -> Mat:
        """An array that follows from the attributes and shapes alone, never from the data."""
        return Mat(self, value.shape, value=value.astype(np.float32), constant=True)

    def indices(self, x: Mat, dtype: str = "float32") -> Mat:
        """Integer input in a type that ncnn reads: Embed takes int32, and all else float32."""
        assert x.value is not None
        self.dtypes.add(dtype)
        return Mat(self, x.shape, value=x.value.astype(dtype))

    def mat_axis(self, axis: int, rank: int) -> int:
        """An axis of a batched tensor as a layer names it, which is without the batch."""
        return axis - rank if self.spelling == NEGATIVE_AXIS and axis < rank else axis - 1

    def layer(self, kind: str, inputs: Sequence[Mat], shape: Shape, **fields: Any) -> Mat:
        return self.fork(kind, inputs, [shape], **fields)[0]

    def fork(
        self,
        kind: str,
        inputs: Sequence[Mat],
        shapes: Sequence[Shape],
        weights: Sequence[Array] = (),
        **fields: Any,
    ) -> list[Mat]:
        """Add a layer with an output of each shape. A tuple is a value for each axis."""
        names = [self._place(x) for x in inputs]
        outputs = [
            Mat(self, shape, f"b{len(self.layers)}_{position}", layout(shape))
            for position, shape in enumerate(shapes)
        ]
        words = [
            word for name, value in fields.items() for word in _field(ncnn.KEYS[kind][name], value)
        ]
        layouts = [y.made_as for y in outputs]
        words += [hints(layouts)] if self.spelling == HINTED else []
        self.layers.append(ParamLayer(kind, names, [y.name for y in outputs], layouts, words))
        self._weights += [array.reshape(-1) for array in weights]
        return outputs

    def reshape(self, x: Mat, shape: Shape, stated: Shape | None = None) -> Mat:
        """Add a Reshape. `stated` is the target's layout with any 0 or -1 that it is to use."""
        source, target = layout(x.shape), stated or layout(shape)
        if source[0] == layout(shape)[0]:
            return self.layer("Reshape", [x], shape, **extents(target[1:]))
        expression = ",".join(map(str, target[::-1]))
        return self.layer("Reshape", [x], shape, shape_expr=expression, batch_in=0, batch_out=0)

    def _place(self, x: Mat) -> str:
        """The name of a blob that holds x in the layout of its shape."""
        wanted = layout(x.shape)
        if x.made_as == wanted:
            return x.name
        if x.value is not None and not x.constant and x.value.dtype.name not in self.dtypes:
            raise Unsupported(f"ncnn has no {x.value.dtype} blobs")
        key = x.name or id(x.value), wanted
        if key not in self._placed:
            # The entry keeps x alive, so that no other array takes over its id.
            self._placed[key] = x, self._lay_out(x, wanted).name
        return self._placed[key][1]

    def _lay_out(self, x: Mat, wanted: Shape) -> Mat:
        if x.value is None:
            return self.reshape(x.view(*x.made_as), wanted)
        if not x.constant:
            fed = self.layer("Input", [], wanted, **extents(wanted[1:]))
            self._feeds[fed.name] = x.value.reshape(wanted)
            return fed
        if wanted[0] > 1:
            return self.reshape(x.view(x.size), wanted)
        return self.layer("MemoryData", [], wanted, weights=[x.stored()], **extents(wanted[1:]))

    def computing_layers(self) -> list[ParamLayer]:
        """The layers that compute the current step."""
        return [layer for layer in self.layers[self._step_start :] if layer.kind not in PLUMBING]

    def finish(self, outputs: Sequence[Mat]) -> Program:
        made = [y if y.value is None else y.then("Noop") for y in outputs]
        # The oracle's shapes decide what is right; an invalid case has none.
        right = [tensor.shape for tensor in self.case.outputs] or [y.shape for y in made]
        assert [y.shape for y in made] == right, "the lowering foresees other shapes"
        layers, names = _with_splits(self.layers, [y.name for y in made])
        lines = [str(ncnn.MAGIC), f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"]
        has_hints = any(layer.has_hints for layer in layers)
        for number, layer in enumerate(layers):
            # ncnnoptimize hints every blob, and the Vulkan layers rely on that.
            if has_hints and layer.kind in PLUMBING and not layer.has_hints:
                layer = replace(layer, fields=[*layer.fields, hints(layer.layouts)])
            counts = f"{layer.kind} l{number} {len(layer.inputs)} {len(layer.outputs)}"
            lines.append(" ".join([counts, *layer.inputs, *layer.outputs, *layer.fields]))
        described: list[dict[str, object]] = [
            {"blob": name, "layout": y.made_as, "shape": y.shape}
            for name, y in zip(names, made, strict=True)
        ]
        for output, tensor in zip(described, self.case.outputs, strict=False):
            if not tensor.is_float and is_quantised(self.case):
                output["integers"] = tensor.dtype
        return Program(
            "\n".join(lines) + "\n",
            {"weights": np.concatenate(self._weights, dtype=np.float32)},
            self._feeds,
            {"outputs": described},
            composed=self.composed or self._has_long_step,
            nodes=[Node(layer.kind, _named(layer)) for layer in self.layers],
        )


def any_computed(*blobs: Mat) -> bool:
    return any(x.value is None for x in blobs)


def extents(mat: Shape) -> dict[str, int]:
    return dict(zip(ncnn.AXIS_NAMES[len(mat)], mat, strict=True))


def hints(layouts: Sequence[Shape]) -> str:
    """The field that states the shapes of a layer's outputs."""
    names = "whdc" if any(len(shape) == 5 for shape in layouts) else "whc"
    numbers = []
    for _, *mat in layouts:
        numbers += [len(mat), *(extents(tuple(mat)).get(name, 1) for name in names)]
    return _field(ncnn.SHAPE_HINTS, numbers)[0]


def _named(layer: ParamLayer) -> dict[str, object]:
    """The layer's numeric fields by name, each with a tuple if it has a key for each axis."""
    given = dict(word.split("=", 1) for word in layer.fields)
    numbers = {int(k): float(v) for k, v in given.items() if "," not in v and '"' not in v}
    named: dict[str, object] = {}
    for name, key in ncnn.KEYS.get(layer.kind, {}).items():
        if values := tuple(numbers[k] for k in np.ravel(key) if k in numbers):
            named[name] = values if isinstance(key, tuple) else values[0]
    return named


def _field(key: int | tuple[int, ...], value: Any) -> list[str]:
    if isinstance(key, tuple):
        return [f"{k}={_text(v)}" for k, v in zip(key[-len(value) :], value, strict=True)]
    if isinstance(value, list):
        return [f"{ncnn.ARRAY - key}={len(value)},{','.join(map(_text, value))}"]
    return [f"{key}={_text(value)}"]


def _text(value: float | str) -> str:
    """ncnn tells a float from an integer by its text, and reads 15 characters of it."""
    if isinstance(value, str):
        return f'"{value}"'
    return f"{value:.8e}" if isinstance(value, float) else str(int(value))


def _with_splits(
    layers: Sequence[ParamLayer], outputs: list[str]
) -> tuple[list[ParamLayer], list[str]]:
    """A blob is freed by its first reader, so each further one needs a copy from a Split.

    Also gives the new names of the net's outputs.
    """
    readers = collections.Counter([*outputs, *(name for layer in layers for name in layer.inputs)])
    copies: dict[str, list[str]] = {}
    result = []
    for layer in layers:
        inputs = [copies[name].pop() if name in copies else name for name in layer.inputs]
        result.append(replace(layer, inputs=inputs))
        for name, shape in zip(layer.outputs, layer.layouts, strict=True):
            if readers[name] > 1:
                copies[name] = [f"{name}_{copy}" for copy in range(readers[name])]
                result.append(
                    ParamLayer("Split", [name], list(copies[name]), [shape] * readers[name])
                )
    return result, [copies[name].pop() if name in copies else name for name in outputs]
