"""What is known of a value in a dump: a tensor's type, a Python constant, or one of these."""

from dataclasses import dataclass, field
from enum import Enum

from opparity.ops.tensor import DType, Tensor

DTYPES: dict[str, DType] = {
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "I8": "int8",
    "U8": "uint8",
    "I32": "int32",
    "I64": "int64",
    "Bool": "bool",
}
DTYPES |= {spelt: name for name in DTYPES.values() for spelt in (name, name.capitalize())}
DTYPES["UInt8"] = "uint8"
DTYPES["BFloat16"] = "bfloat16"


class Vague(Enum):
    UNKNOWN = "anything"
    PLAIN = "no tensor"
    FOREIGN = "a tensor with a dynamic shape or another dtype"
    NEVER = "no value: the code raises"


@dataclass(frozen=True)
class Constant(Tensor):
    """A tensor that the dump prints with its value, if it is a scalar or a short vector."""

    value: object = Vague.UNKNOWN


@dataclass(frozen=True)
class Wire(Tensor):
    """A tensor that is computed or fed. Two of one type are equal, as two `Tensor`s are."""

    name: str = field(default="", compare=False)


def plain(value: object) -> object:
    """The value itself, but of a tensor only its type."""
    return Tensor(value.shape, value.dtype) if isinstance(value, Tensor) else value


@dataclass(frozen=True)
class NodeRef:
    """A node of the same graph, or a parameter of any graph."""

    name: str


@dataclass(frozen=True)
class Function:
    """A graph, by name."""

    name: str


@dataclass(frozen=True)
class Choice:
    """One of two graphs, by a condition that the dump leaves open."""

    arms: tuple[Function, Function]


@dataclass(frozen=True)
class Primitive:
    name: str
    attributes: tuple[tuple[str, object], ...] = ()
    bound: tuple[object, ...] = ()
    """The tensor whose method this is."""
    options: tuple[object, ...] = ()
    """What its class was called with, which follows the inputs."""


@dataclass(frozen=True)
class PrimitiveClass:
    """A dump prints every class as `ClassType`; only the quoted source line names it."""

    name: str = ""


@dataclass(frozen=True)
class TypeName:
    name: str


@dataclass(frozen=True)
class Cut:
    """A Python slice, which cannot itself be hashed."""

    start: int | None
    end: int | None
    step: int | None

    def within(self, extent: int) -> tuple[int, int, int]:
        step = 1 if self.step is None else self.step
        first, last = (0, extent) if step > 0 else (extent, -extent - 1)
        start = first if self.start is None else self.start
        return start, last if self.end is None else self.end, step


@dataclass(frozen=True)
class Keywords:
    items: tuple[tuple[object, object], ...]


def is_lost(value: object) -> bool:
    """Whether nothing is known of it, or of one of its items."""
    return value is Vague.UNKNOWN or (isinstance(value, tuple) and Vague.UNKNOWN in value)


def flat_tuple(items: tuple[object, ...]) -> tuple[object, ...]:
    """Values two tuples deep are never needed, and would let a dump build one of any size."""

    def deep(item: object) -> bool:
        if isinstance(item, tuple):
            return any(isinstance(part, tuple | Keywords | Primitive) for part in item)
        return isinstance(item, Keywords | Primitive)

    return tuple(Vague.UNKNOWN if deep(item) else item for item in items)
