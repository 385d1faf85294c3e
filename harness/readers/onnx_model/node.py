"""One node with its operands, and the table that turns nodes into operators."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper

from opparity.harness.formats.onnx import CONTRIBUTED, OPSET
from opparity.harness.formats.onnx.written import Input, Literal, Written
from opparity.harness.readers.document import Skip, need
from opparity.harness.readers.onnx_model.alone import Alone
from opparity.harness.readers.onnx_model.values import ValueInfo, text
from opparity.ops.graphs.graph import Graph
from opparity.ops.operator import Operator
from opparity.ops.reshaping import Reshape
from opparity.ops.tensor import Array, Shape, Tensor, in_storage

NAMESAKE = "Contributed"
"""Goes before the name of an operator of ONNX Runtime's where ONNX has one of that name.

Two schemas of one name would break `onnx.reference` for the whole process.
"""

Kind = onnx.AttributeProto
PLAIN_KINDS = (Kind.INT, Kind.INTS, Kind.FLOAT, Kind.FLOATS, Kind.STRING, Kind.STRINGS)


@dataclass(frozen=True)
class CaseInput:
    """An operand of the node that is an input of the case, perhaps without its axes of extent 1."""

    index: int
    shape: Shape | None = None


@dataclass(frozen=True)
class Reading:
    op: Operator
    inputs: Sequence[int | CaseInput | None] = (0,)
    """None for a constant of a graph's own."""
    outputs: Sequence[int] = (0,)
    """Which of the node's outputs each of the case's is."""

    @property
    def operands(self) -> dict[int, CaseInput]:
        """The node's operands, by their position in the case."""
        given = ((at, each) for at, each in enumerate(self.inputs) if each is not None)
        return {at: CaseInput(each) if isinstance(each, int) else each for at, each in given}


@dataclass(frozen=True)
class View:
    """A node that ONNX's checker has passed, so its attributes have the schema's types."""

    alone: Alone
    used: Container[str]
    """The values that the model reads or returns."""
    assumed: list[str] = field(default_factory=list)
    open_points: list[str] = field(default_factory=list)
    """How the standard leaves the result open."""
    heeded: set[str] = field(default_factory=set)
    original: Alone | None = None
    """The node as the file has it, if `alone` is its conversion to a newer opset."""
    observe: Callable[[str], Array | None] = lambda name: None
    """The elements that the user's input gives a value, where the model can be run."""

    @property
    def proto(self) -> onnx.NodeProto:
        return self.alone.placed.proto

    @property
    def opset(self) -> int:
        return self.alone.placed.opset

    @cached_property
    def schema(self) -> onnx.defs.OpSchema:
        return onnx.defs.get_schema(self.proto.op_type, self.opset, self.proto.domain)

    @cached_property
    def values(self) -> list[ValueInfo | None]:
        """The operands' values, with None for an optional one that is left out."""
        return [self.alone.values.get(name) for name in self.proto.input]

    @property
    def output_count(self) -> int:
        return max((at + 1 for at, name in enumerate(self.proto.output) if name), default=1)

    @property
    def type(self) -> str:
        return str(self.proto.op_type).removeprefix(NAMESAKE)

    @property
    def present(self) -> list[int]:
        return [index for index, value in enumerate(self.values) if value]

    @property
    def rank(self) -> int:
        return len(self.shape())

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {a.name: plain(a) for a in self.proto.attribute if a.type in PLAIN_KINDS}

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, or else the schema's default for this opset, or else `default`."""
        self.heeded.add(name)
        if name in self.attributes:
            return self.attributes[name]
        known = self.schema.attributes.get(name)
        return plain(known.default_value) if known and known.default_value.type else default

    def ignore(self, *names: str) -> None:
        """Attributes that cannot change what this node gives."""
        self.heeded.update(names)

    def leaves_open(self, condition: object, how: str) -> None:
        if condition:
            self.open_points.append(how)

    def uses(self, output: int) -> bool:
        return output < len(self.proto.output) and self.proto.output[output] in self.used

    def value(self, index: int) -> ValueInfo:
        need(index in self.present, f"it lacks operand {index + 1}")
        value = self.values[index]
        assert value
        return value

    def shape(self, index: int = 0) -> Shape:
        return self.value(index).shape

    def known(self, index: int) -> Array | None:
        """A setting's elements: those that the file stores, or in `verify` those that it gets."""
        value = self.value(index)
        if value.array is None:
            value = self.values[index] = replace(value, array=self.observe(self.proto.input[index]))
        return value.array

    def array(self, index: int) -> Array:
        if (array := self.known(index)) is not None:
            return array
        value = self.value(index)
        if value.constant and value.cause:
            raise value.cause.skip()
        what = self.schema.inputs[min(index, len(self.schema.inputs) - 1)].name
        raise Skip(f"its {what} is not a small constant stored in the model file")

    def setting(self, name: str, default: Any = None) -> Any:
        """Numbers that are an attribute in older opsets and a constant operand in newer ones."""
        index = next((i for i, each in enumerate(self.schema.inputs) if each.name == name), None)
        if index is None:
            return self.get(name, default)
        return tuple(self.array(index).ravel().tolist()) if index in self.present else default

    def integers(self, name: str) -> Shape:
        """Empty if the node leaves them out."""
        found: Shape = self.setting(name, ())
        need(all(type(each) is int for each in found), f"its {name} are not integers")
        return found

    def number(self, name: str, default: float | None = None) -> Any:
        found = self.setting(name, default)
        if isinstance(found, tuple) and len(found) != 1:
            raise Skip(f"its {name} is not one number")
        return found[0] if isinstance(found, tuple) else found

    def axis(self, axis: int, rank: int | None = None) -> int:
        """An axis counted from the front."""
        rank = self.rank if rank is None else rank
        need(-rank <= axis < rank, f"axis {axis} is outside rank {rank}")
        return axis % rank

    def unchanged(self) -> Reading:
        """The reading of a node that, with these attributes, gives its input back."""
        return Reading(Reshape(self.shape()))

    def read(self, converter: "Converter") -> Reading:
        """Skips the node rather than pass over an attribute, or an output that the model uses."""
        for index in self.present:
            self.shape(index)
        reading = converter(self)
        for attribute in self.proto.attribute:
            name = text(attribute.name)
            # ONNX keeps names with two underscores for tools' own notes.
            known = name in self.heeded or name.startswith("__")
            need(known, f"opparity does not read its attribute {name}")
        for at, name in enumerate(self.proto.output):
            if name and at not in reading.outputs:
                what = self.schema.outputs[min(at, len(self.schema.outputs) - 1)].name
                need(not self.uses(at), f"opparity cannot judge its output {what}")
                self.assumed.append(f"the output {what} is not judged, since nothing reads it")
        return reading

    def tensors(self, reading: Reading) -> list[Tensor]:
        own = reading.op.operands if isinstance(reading.op, Graph) else ()
        found = {at: x.tensor for at, x in enumerate(own)}
        for at, operand in reading.operands.items():
            tensor = self.value(operand.index).tensor
            found[at] = tensor if operand.shape is None else Tensor(operand.shape, tensor.dtype)
        return [found[at] for at in range(len(reading.inputs))]

    def reads(self, reading: Reading) -> list[str | None]:
        names: list[str | None] = [None] * len(reading.inputs)
        for at, operand in reading.operands.items():
            name = self.proto.input[operand.index]
            is_stored = self.value(operand.index).is_stored or at in reading.op.literals()
            names[at] = None if is_stored else name
        return names

    def constants(self, reading: Reading) -> dict[int, Array]:
        found, tensors = dict(reading.op.literals()), self.tensors(reading)
        for at, operand in reading.operands.items():
            array = self.value(operand.index).array
            if array is not None and np.isfinite(array := in_storage(array)).all():
                found[at] = array.reshape(tensors[at].shape)
        return found

    def written(self, reading: Reading) -> str:
        positions = {operand.index: position for position, operand in reading.operands.items()}
        own = View(self.original, self.used) if self.original else self
        replayed: list[Input | Literal | None] = []
        for index, value in enumerate(own.values):
            if value is None:
                replayed.append(None)
            elif (position := positions.get(index)) is not None:
                replayed.append(Input(position, value.shape, value.constant))
            elif value.array is not None:
                replayed.append(Literal.of(value.array))
            else:
                # The case does not take it, so its elements make no difference.
                replayed.append(Literal(value.tensor.dtype, value.shape, []))
        shapes = [tensor.shape for tensor in self.tensors(reading)]
        attributes = {k: v for k, v in own.attributes.items() if k in self.heeded or self.original}
        judged = list(reading.outputs)
        judged = [] if judged == list(range(len(judged))) else judged
        count, opset = self.output_count, own.alone.placed.opsets.get("", OPSET)
        is_contributed = own.proto.domain == CONTRIBUTED
        owner = is_contributed, "" if is_contributed else own.proto.domain
        node = Written(self.type, opset, attributes, replayed, count, shapes, judged, *owner)
        return node.dumps()


def schema_name(kind: str) -> str:
    """The name under which an operator of ONNX Runtime's is declared."""
    return NAMESAKE + kind if onnx.defs.has(kind) else kind


def plain(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if attribute.type == Kind.STRINGS:
        return tuple(map(text, value))
    return tuple(value) if isinstance(value, list) else value


Converter = Callable[[View], Reading]
CONVERTERS: dict[str, Converter] = {}


def converts(*types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(types, converter))
        return converter

    return register
