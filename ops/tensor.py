"""The shape and dtype of a tensor, and the checks that operators make on them."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import ml_dtypes
import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
TinyType = Literal[
    "int4", "uint4", "int2", "uint2",
    "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn",
]  # fmt: skip
DType = Literal[
    "float16", "bfloat16", "float32", "float64",
    "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
    "bool", TinyType,
]  # fmt: skip
DTypes = tuple[DType, ...]
FLOATS: DTypes = ("float32", "float64")
"""Those with error bounds."""
NARROW: DTypes = ("float16", "bfloat16")
"""An operator that takes float32 takes these too, and has the same bound in their precision."""
TINY_TYPES: DTypes = get_args(TinyType)
"""Only ONNX has these, and computes nothing in them: they are moved, cast and dequantised."""
STORAGE: dict[str, DType] = {
    dtype: "float32" if "float" in dtype else "uint8" if dtype[0] == "u" else "int8"
    for dtype in ("bfloat16", *TINY_TYPES)
}
"""For each dtype that NumPy lacks, the one in whose arrays its values are held."""
SIGNED: DTypes = ("int8", "int16", "int32", "int64")
UNSIGNED: DTypes = ("uint8", "uint16", "uint32", "uint64")
NUMBERS: DTypes = (*FLOATS, *SIGNED, *UNSIGNED)
WIDE_NUMBERS: DTypes = (*FLOATS, "int32", "int64")
"""Those in which a long sum of small values does not overflow."""
Flaw = Literal["shape", "dtype", "axis", "groups", "window", "attribute"]
"""What is wrong with an invalid case, as a code that does not change with the message."""


class Invalid(ValueError):
    """The operator has no meaning on these inputs, so the right answer is a refusal."""

    flaw: Flaw = "shape"


class OutOfScope(ValueError):
    """The case may have a meaning, but not one that the oracle defines."""


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: DType = "float32"

    @classmethod
    def of(cls, given: Sequence[int] | str) -> "Tensor":
        """A tensor from a float32 shape, or from text like "int32[2,3]"."""
        try:
            if not isinstance(given, str):
                return cls(tuple(map(operator.index, given)))
            if match := re.fullmatch(r"(\w+)\[([\d, ]*)\]", given):
                shape = [int(extent) for extent in re.findall(r"\d+", match[2])]
                return msgspec.convert({"shape": shape, "dtype": match[1]}, cls)
        except (TypeError, msgspec.ValidationError):
            pass
        raise OutOfScope(f'the input {given!r} is not like (2, 3) or "int32[2,3]"')

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def storage(self) -> DType:
        """The dtype of its arrays."""
        return STORAGE.get(self.dtype, self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


Tensors = Sequence[Tensor]


def precision_of(tensors: Tensors) -> DType:
    """What a report files a case under: the narrow dtype that it has, or else float32."""
    return next((n for n in reversed(NARROW) for t in tensors if t.dtype == n), "float32")


def held(values: ArrayLike, dtype: DType) -> Array:
    """The values rounded to the dtype, as a tensor's `storage` holds them."""
    with np.errstate(over="ignore"):
        if dtype in STORAGE:
            return in_storage(np.asarray(values).astype(getattr(ml_dtypes, dtype)))
        return np.asarray(values, dtype)


def in_storage(array: Array) -> Array:
    """An array of any dtype, ml_dtypes' too, in one of NumPy's own."""
    return array.astype(STORAGE.get(array.dtype.name, array.dtype), copy=False)


def require(condition: object, problem: str, flaw: Flaw = "shape") -> None:
    if not condition:
        invalid = Invalid(problem)
        invalid.flaw = flaw
        raise invalid


def require_scope(condition: object, problem: str) -> None:
    if not condition:
        raise OutOfScope(problem)


def require_count(inputs: Tensors, count: int) -> None:
    """A missing input cannot even be put to a runtime, so it makes no invalid case."""
    require_scope(len(inputs) == count, f"takes {count} inputs, not {len(inputs)}")


def require_one_dtype(inputs: Tensors) -> None:
    dtypes = sorted({tensor.dtype for tensor in inputs})
    require(len(dtypes) == 1, f"mixes the dtypes {' and '.join(dtypes)}", "dtype")


def require_dtype(inputs: Tensors, dtypes: DTypes) -> None:
    require_one_dtype(inputs)
    require_scope(inputs[0].dtype in dtypes, f"has no error bound for {inputs[0].dtype}")


def require_alike(inputs: Tensors, dtypes: DTypes) -> None:
    """Mixed dtypes are out of scope: some runtimes promote them and some refuse them."""
    require_scope(len({tensor.dtype for tensor in inputs}) == 1, "mixes dtypes")
    require_dtype(inputs, dtypes)


def require_float32(inputs: Tensors) -> None:
    require_dtype(inputs, ("float32",))


def typed(dtype: DType, *shapes: Shape) -> list[Tensor]:
    return [Tensor(shape, dtype) for shape in shapes]


def require_indices(tensor: Tensor) -> None:
    require_scope(tensor.dtype in ("int32", "int64"), f"takes integer indices, not {tensor.dtype}")


def require_axis(axis: int, rank: int) -> None:
    require(0 <= axis < rank, f"axis {axis} is outside rank {rank}", "axis")


def require_groups(groups: int, count: int, what: str) -> None:
    require(count % groups == 0, f"{groups} groups do not divide {count} {what}", "groups")


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])
