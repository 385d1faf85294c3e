"""One PNNX node: its operands, its weights, and its parameters with their types checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opparity.harness.readers.document import Skip
from opparity.harness.readers.param.graph import Graph
from opparity.harness.readers.param.lines import Line
from opparity.harness.readers.param.step import Blob, axis_of, need
from opparity.ops.tensor import DType, Shape, Tensor

DTYPES: Mapping[str, DType] = {
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "bool": "bool",
}
TENSOR = re.compile(r"\(((?:[0-9]{1,12}(?:,[0-9]{1,12}){0,15})?)\)(\w+)")
INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
REAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
WORDS = {"None": None, "True": True, "False": False}
REQUIRED: Any = object()


def tensor_of(text: str) -> Tensor | None:
    """(1,3,8,8)f32. None if an extent is symbolic, or the dtype is none of ours."""
    match = TENSOR.fullmatch(text)
    if not match or match[2] not in DTYPES:
        return None
    return Tensor(tuple(int(n) for n in match[1].split(",") if n), DTYPES[match[2]])


def number_of(text: str) -> float | None:
    if INTEGER.fullmatch(text):
        return int(text)
    return float(text) if REAL.fullmatch(text) else None


def value_of(text: str) -> object:
    def scalar(word: str) -> object:
        number = number_of(word)
        return WORDS.get(word, word) if number is None else number

    if text[:1] + text[-1:] in ("()", "[]"):
        return tuple(scalar(word) for word in text[1:-1].split(",") if word)
    return scalar(text)


@dataclass(frozen=True)
class PnnxNode:
    graph: Graph
    line: Line
    constants: Mapping[str, object]
    """The operands that hold numbers worked out from shapes."""

    @property
    def x(self) -> Blob:
        need(self.line.inputs, "has no input")
        return self.graph.tensor(self.line.inputs[0])

    @property
    def inputs(self) -> list[Blob]:
        return [self.graph.tensor(name) for name in self.line.inputs]

    @property
    def spatial_rank(self) -> int:
        return max(self.x.rank - 2, 1)

    def weights(self, *names: str) -> list[Tensor]:
        """Those that the node has: a module stores them, and a function takes them as operands."""
        found: list[Tensor] = []
        for name in names:
            if stored := self.line.fields.get(f"@{name}"):
                tensor = tensor_of(stored)
                if tensor is None:
                    raise Skip(f"the shape or dtype of its {name} is not understood")
                found.append(tensor)
            elif operand := self.line.fields.get(f"${name}"):
                found.append(self.graph.tensor(operand))
        return found

    def has(self, key: str) -> bool:
        return self.value(key, None) is not None

    def value(self, key: str, default: object = REQUIRED) -> object:
        fields = self.line.fields
        if key not in fields and (operand := fields.get(f"${key}")):
            need(operand in self.constants, f"its {key} is only known at run time")
            return self.constants[operand]
        value = value_of(fields.get(key, "None"))
        need(value is not None or default is not REQUIRED, f"has no {key}")
        return default if value is None else value

    def _typed(self, key: str, default: object, *kinds: type) -> Any:
        value = self.value(key, default)
        need(type(value) in kinds, f"its {key} is not of the type {kinds[0].__name__}")
        return value

    def _several(self, key: str, default: object, count: int, *kinds: type) -> tuple[Any, ...]:
        value = self.value(key, default)
        values = value if isinstance(value, tuple) else (value,)
        need(all(type(v) in kinds for v in values), f"its {key} is not a list of numbers")
        return values * count if len(values) == 1 else values

    def integer(self, key: str, default: int = REQUIRED) -> int:
        return int(self._typed(key, default, int))

    def real(self, key: str, default: float = REQUIRED) -> float:
        return float(self._typed(key, default, float, int))

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._typed(key, default, bool))

    def word(self, key: str, default: str = REQUIRED) -> str:
        return str(self._typed(key, default, str))

    def axis(self, key: str = "dim", default: int = REQUIRED) -> int:
        return axis_of(self.integer(key, default), self.x.rank)

    def integers(self, key: str, default: Shape | int = REQUIRED) -> Shape:
        return self._several(key, default, 1, int)

    def per_axis(self, key: str, default: Shape | int = REQUIRED) -> Shape:
        """One integer for each spatial axis; a single one serves them all."""
        return self._several(key, default, self.spatial_rank, int)

    def scales(self, key: str) -> tuple[float, ...]:
        return tuple(map(float, self._several(key, REQUIRED, self.spatial_rank, float, int)))
