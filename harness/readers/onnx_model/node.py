"""One node with its operands, and the table that turns nodes into operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import onnx
from onnx import helper

from opparity.harness.formats.onnx.written import Input, Literal, Written
from opparity.harness.readers.document import Skip
from opparity.harness.readers.onnx_model.values import Value
from opparity.ops.operator import Operator
from opparity.ops.tensor import Array, Shape, Tensor

Kind = onnx.AttributeProto
PLAIN_KINDS = (Kind.INT, Kind.INTS, Kind.FLOAT, Kind.FLOATS, Kind.STRING)


@dataclass(frozen=True)
class Operand:
    """An operand of the node that is an input of the case, perhaps without its axes of extent 1."""

    index: int
    shape: Shape | None = None


@dataclass(frozen=True)
class Reading:
    op: Operator
    inputs: Sequence[int | Operand] = (0,)

    @property
    def operands(self) -> list[Operand]:
        return [Operand(each) if isinstance(each, int) else each for each in self.inputs]


@dataclass(frozen=True)
class View:
    """A node that ONNX's checker has passed, so its attributes have the schema's types."""

    proto: onnx.NodeProto
    schema: onnx.defs.OpSchema
    opset: int
    values: Sequence[Value | None]
    """None for an optional operand that is left out."""
    assumed: list[str] = field(default_factory=list)

    @property
    def type(self) -> str:
        return str(self.proto.op_type)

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
        if name in self.attributes:
            return self.attributes[name]
        known = self.schema.attributes.get(name)
        return plain(known.default_value) if known and known.default_value.type else default

    def value(self, index: int) -> Value:
        if index not in self.present:
            raise Skip(f"it lacks operand {index + 1}")
        value = self.values[index]
        assert value
        return value

    def shape(self, index: int = 0) -> Shape:
        return self.value(index).shape

    def array(self, index: int) -> Array:
        if (array := self.value(index).array) is None:
            what = self.schema.inputs[min(index, len(self.schema.inputs) - 1)].name
            raise Skip(f"its {what} is not a small constant stored in the model file")
        return array

    def setting(self, name: str, default: Any = None) -> Any:
        """Numbers that are an attribute in older opsets and a constant operand in newer ones."""
        index = next((i for i, each in enumerate(self.schema.inputs) if each.name == name), None)
        if index is None:
            return self.get(name, default)
        return tuple(self.array(index).ravel().tolist()) if index in self.present else default

    def integers(self, name: str) -> Shape:
        """Empty if the node leaves them out."""
        found: Shape = self.setting(name, ())
        require(all(type(each) is int for each in found), f"its {name} are not integers")
        return found

    def number(self, name: str, default: float | None = None) -> Any:
        found = self.setting(name, default)
        if isinstance(found, tuple) and len(found) != 1:
            raise Skip(f"its {name} is not one number")
        return found[0] if isinstance(found, tuple) else found

    def axis(self, axis: int, rank: int | None = None) -> int:
        """An axis counted from the front."""
        rank = self.rank if rank is None else rank
        if not -rank <= axis < rank:
            raise Skip(f"axis {axis} is outside rank {rank}")
        return axis % rank

    def tensor(self, operand: Operand) -> Tensor:
        tensor = self.value(operand.index).tensor
        return tensor if operand.shape is None else Tensor(operand.shape, tensor.dtype)

    def written(self, operands: Sequence[Operand]) -> str | None:
        """None if the node cannot be replayed, so that its case runs in the plain spelling."""
        positions = {operand.index: position for position, operand in enumerate(operands)}
        replayed: list[Input | Literal | None] = []
        for index, value in enumerate(self.values):
            if value is None:
                replayed.append(None)
            elif (position := positions.get(index)) is not None:
                replayed.append(Input(position, value.shape, value.constant))
            elif value.array is not None:
                replayed.append(Literal.of(value.array))
            else:
                return None
        shapes = [self.tensor(operand).shape for operand in operands]
        count = len(self.proto.output)
        return Written(self.type, self.opset, self.attributes, replayed, count, shapes).dumps()


def plain(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return tuple(value) if isinstance(value, list) else value


Converter = Callable[[View], Reading]
CONVERTERS: dict[str, Converter] = {}


def converts(*types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(types, converter))
        return converter

    return register


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Skip(reason)
