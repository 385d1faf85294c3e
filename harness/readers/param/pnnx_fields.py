"""One PNNX node: its operands, its weights, and its parameters with their types checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opparity.harness.formats.ncnn import NUMBER
from opparity.harness.readers.document import Axes, Skip
from opparity.harness.readers.param.graph import ParamGraph
from opparity.harness.readers.param.lines import Line
from opparity.harness.readers.param.step import Operand, axis_of, need
from opparity.ops.tensor import DType, Shape, Tensor

DTYPES: Mapping[str, DType] = {
    "f16": "float16",
    "bf16": "bfloat16",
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
REAL = re.compile(rf"{NUMBER}|[+-]?inf")
WORDS = {"None": None, "True": True, "False": False}
REQUIRED: Any = object()
REDUNDANT = {
    *("in_channels", "out_channels", "kernel_size", "in_features", "out_features", "bias"),
    *("num_features", "num_channels", "num_parameters", "num_embeddings", "embedding_dim"),
    *("affine", "elementwise_affine", "track_running_stats", "return_indices"),
    *(
        "momentum",
        "sparse",
        "scale_grad_by_freq",
        "padding_idx",
        "inplace",
        "copy",
        "memory_format",
    ),
}
"""These repeat what the weights and outputs show, or do not bear on inference."""


def tensor_of(text: str) -> Tensor | None:
    """(1,3,8,8)f32. None if an extent is symbolic, or the dtype is none of ours."""
    match = TENSOR.fullmatch(text)
    if not match or match[2] not in DTYPES:
        return None
    return Tensor(tuple(int(n) for n in match[1].split(",") if n), DTYPES[match[2]])


def axes_of(text: str) -> Axes:
    """(1,3,?,%height)f32 has two open axes."""
    extents = text.partition(")")[0].removeprefix("(").split(",")
    return [int(n) if INTEGER.fullmatch(n) else n.lstrip("%?") or None for n in extents if n]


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
    graph: ParamGraph
    line: Line
    lacks_batch: bool = False
    """Its input is one sample, to which `x` adds a batch axis."""
    asked: set[str] = field(default_factory=set)

    def unread(self) -> list[str]:
        """The fields that no rule has asked for, though they may change the result."""
        return [
            key
            for key, text in self.line.fields.items()
            if key[:1] not in "#$" and key not in self.asked | REDUNDANT and text != "None"
        ]

    @property
    def x(self) -> Operand:
        need(self.line.inputs, "has no input")
        x = self.graph.tensor(self.line.inputs[0])
        return x.view(1, *x.shape) if self.lacks_batch else x

    @property
    def inputs(self) -> list[Operand]:
        need(self.line.inputs, "has no input")
        return [self.graph.tensor(name) for name in self.line.inputs]

    @property
    def spatial_rank(self) -> int:
        return max(self.x.rank - 2, 1)

    def weights(self, *names: str) -> list[Tensor]:
        """The node's weights: a module stores them, and a function takes them as operands."""
        found: list[Tensor] = []
        self.asked.update(f"@{name}" for name in names)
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
        fields, constants = self.line.fields, self.graph.constants
        self.asked.add(key)
        if key not in fields and (operand := fields.get(f"${key}")):
            if operand not in constants:
                self.graph.tensor(operand)
                raise Skip(f"its {key} is only known at run time")
            return constants[operand]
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
