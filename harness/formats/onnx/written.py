"""A node as a model wrote it, without its names: the reader stores it, the dialect replays it."""

import math
from typing import Annotated, cast

import msgspec
import numpy as np

from opparity.ops.tensor import Array, DType, Shape

LARGEST = float(np.finfo(np.float32).max)

Attribute = int | float | str | list[int | float | str]
Word = Annotated[str, msgspec.Meta(pattern=r"^\w+$")]


class Input(msgspec.Struct, frozen=True, tag="input", omit_defaults=True):
    """One of the case's inputs."""

    position: int
    shape: Shape
    """As the node takes it, which may differ from the case's own by axes of extent 1."""
    stored: bool = False
    """Whether the model holds it as a constant."""


class Literal(msgspec.Struct, frozen=True, tag="literal"):
    """A constant operand that the operator takes as an attribute, such as Reshape's shape."""

    dtype: DType
    shape: Shape
    values: list[bool | int | float | str]
    """JSON has no infinity, so one is written as text. Empty if any elements will do."""

    @classmethod
    def of(cls, array: Array) -> "Literal":
        values = [v if math.isfinite(v) else str(v) for v in array.ravel().tolist()]
        return cls(cast(DType, array.dtype.name), array.shape, values)

    def array(self) -> Array:
        values = [float(v) if isinstance(v, str) else v for v in self.values]
        if not values:
            return np.ones(self.shape, self.dtype)
        return np.array(values, self.dtype).reshape(self.shape)


class Written(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    type: Word
    opset: int
    attributes: dict[Word, Attribute]
    operands: list[Input | Literal | None]
    outputs: int
    shapes: list[Shape]
    """The shapes of the case's inputs. At other sizes the node may mean something else."""
    judged: list[int] = []
    """Which of the node's outputs each of the case's is, unless they are the first in order."""
    contributed: bool = False
    """Whether it is one of ONNX Runtime's own. `opset` is still that of the standard."""
    domain: Annotated[str, msgspec.Meta(pattern=r"^[\w.]*$")] = ""
    """Any other domain than the standard's."""

    def dumps(self) -> str:
        attributes = {name: finite(value) for name, value in self.attributes.items()}
        return msgspec.json.encode(msgspec.structs.replace(self, attributes=attributes)).decode()


def finite(value: Attribute) -> Attribute:
    """An infinite attribute, such as a limit of Clip, acts as the largest float32 does."""
    return max(-LARGEST, min(value, LARGEST)) if isinstance(value, float) else value


def loads(text: str) -> Written:
    return msgspec.json.decode(text, type=Written)
