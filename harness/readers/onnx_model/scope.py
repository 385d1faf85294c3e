"""The values that are defined so far, from the file, from `--input` and from inference."""

import math
from collections.abc import Mapping
from dataclasses import replace

import onnx

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.document import Axes, Document, lacks_shape
from opparity.harness.readers.named_axes import (
    extent_of,
    implied_shapes,
    named_extents,
    past_axes,
    stated_extents,
)
from opparity.harness.readers.onnx_model.order import Placed
from opparity.harness.readers.onnx_model.values import (
    ValueInfo,
    WhyUnknown,
    dense,
    stored,
    text,
    typed,
)
from opparity.ops.tensor import Shape

Stored = onnx.TensorProto | onnx.SparseTensorProto


def fits(shape: Shape, axes: Axes) -> bool:
    pairs = zip(shape, axes, strict=False)
    return len(shape) == len(axes) and all(known in (None, extent) for extent, known in pairs)


def head_sizes(graph: onnx.GraphProto) -> dict[str, int]:
    """By its name, the last axis of a past: the file leaves it open, but attention fixes it."""
    last = {v.name: (typed(v.type).axes or (None,))[-1] for v in (*graph.input, *graph.value_info)}
    found = {}
    for node in (node for node in graph.node if node.op_type == "GroupQueryAttention"):
        heads = next((a.i for a in node.attribute if a.name == "num_heads"), 0)
        width, axis = (last.get("".join(name)) for name in (node.output[:1], node.input[3:4]))
        if heads > 0 and isinstance(width, int) and isinstance(axis, str):
            found[axis] = width // heads
    return found


class Scope:
    def __init__(self, document: Document, graph: onnx.GraphProto) -> None:
        self.document = document
        self.values = self.stored_in(graph)
        self._declared = {text(v.name): typed(v.type) for v in (*graph.value_info, *graph.output)}
        for name in document.input_shapes.keys() & {text(v.name) for v in graph.input}:
            self.values.pop(name, None)  # an input's initializer is only its default
        inputs = {n: typed(v.type) for v in graph.input if (n := text(v.name)) not in self.values}
        axes = {name: value.axes for name, value in inputs.items()}
        shapes = implied_shapes(document.input_shapes, axes, head_sizes(graph))
        said = len(document.lacking_inputs)
        document.used_inputs.update(stated_extents(document.input_shapes, axes))
        self.values |= {name: self._input(name, x, shapes.get(name)) for name, x in inputs.items()}
        self.empty_pasts = {name for name in past_axes(axes) if 0 in shapes.get(name, ())}
        if past_axes(axes):  # one shape sets those of all its dozens of inputs
            del document.lacking_inputs[said + 1 :]
        self._extents = named_extents({name: self.values[name].known_shape for name in axes}, axes)

    def declared(self, name: str) -> ValueInfo:
        return self._declared.get(name, ValueInfo())

    def define(
        self, placed: Placed, outputs: Mapping[str, ValueInfo], constant: bool = False
    ) -> None:
        """`outputs` are what could be inferred. `--input` and the model's word fill the gaps."""
        operands = [self.values[name] for name in placed.reads if name in self.values]
        inherited = next((value.cause for value in operands if value.cause), None)
        assumed = [note for value in operands for note in value.assumed]
        for name in placed.writes:
            value = self._completed(placed, name, outputs.get(name, ValueInfo()))
            cause = None
            if value.known_shape is None and not value.container:
                node = f"{text(placed.proto.op_type)} (node {placed.line})"
                advice = lacks_shape(name, value.axes).replace("the input", "the value", 1)
                own = f"the shape that {node} gives is not known: {advice}"
                cause = inherited or WhyUnknown(own, placed.line)
            elif value.array is None and (constant or value.container):
                cause = value.cause or inherited
            notes = tuple(dict.fromkeys([*assumed, *value.assumed]))
            value = replace(value, constant=constant, cause=cause, assumed=notes)
            self.values[name] = value

    def _completed(self, placed: Placed, name: str, value: ValueInfo) -> ValueInfo:
        declared, supplied = self.declared(name), self.document.value_shape(name)
        if supplied is not None and value.axes is not None and not fits(supplied, value.axes):
            axes_text = ", ".join("?" if extent is None else str(extent) for extent in value.axes)
            problem = f"--input gives {name} the shape {list(supplied)}, but it is [{axes_text}]"
            raise self.document.error(placed.line, problem)
        if container := value.container or declared.container:
            return ValueInfo(container=container)
        axes = value.axes
        if supplied is not None:
            axes = supplied
        elif declared.axes is not None and (axes is None or len(axes) == len(declared.axes)):
            pairs = zip(axes or [None] * len(declared.axes), declared.axes, strict=True)
            axes = tuple(self._extent(theirs) if own is None else own for own, theirs in pairs)
        if element_type := value.element_type or declared.element_type:
            return replace(value, element_type=element_type, axes=axes)
        guess = f"what {text(placed.proto.op_type)} gives is taken to be float32"
        return ValueInfo(onnx.TensorProto.FLOAT, axes, assumed=(guess,))

    def _extent(self, declared: int | str | None) -> int | str | None:
        return declared if (extent := extent_of(declared, self._extents)) is None else extent

    def stored_in(self, graph: onnx.GraphProto) -> dict[str, ValueInfo]:
        found, path = {}, self.document.path
        tensors: list[Stored] = [*graph.initializer, *graph.sparse_initializer]
        for tensor in tensors:
            name = text((tensor if isinstance(tensor, onnx.TensorProto) else tensor.values).name)
            try:
                found[name] = self._stored(name, tensor)
            except (ValueError, TypeError) as problem:
                raise BadInput(f"{path}: the initializer {name} is damaged: {problem}") from None
        return found

    def _stored(self, name: str, tensor: Stored) -> ValueInfo:
        """A runtime makes a sparse one dense while it loads the file, so that size counts."""
        if isinstance(tensor, onnx.TensorProto):
            return stored(tensor)
        place = f"{self.document.path}: the sparse initializer {name}"
        self.document.limits.check("elements", math.prod(tensor.dims), place)
        if tensor.values.data_location or tensor.indices.data_location:
            return ValueInfo(tensor.values.data_type, tuple(tensor.dims), constant=True)
        return stored(dense(tensor))

    def _input(self, name: str, own: ValueInfo, implied: Shape | None) -> ValueInfo:
        if own.container:
            return replace(own, cause=WhyUnknown(f"the input {name} is not a tensor", 0))
        shape = self.document.input_shape(name, implied, 1, own.axes)
        if shape is None:
            return replace(own, cause=WhyUnknown(lacks_shape(name, own.axes), 0))
        if own.axes is not None and len(shape) != len(own.axes):
            raise BadInput(
                f"{self.document.path}: --input gives {name} {len(shape)} axes, "
                f"and the model gives it {len(own.axes)}"
            )
        for declared, extent in zip(own.axes or (), shape, strict=False):
            if isinstance(declared, int) and declared != extent:
                # They were inferred from the shape that `--input` replaces.
                self._declared = {n: ValueInfo(v.element_type) for n, v in self._declared.items()}
        return ValueInfo(own.element_type, shape)
