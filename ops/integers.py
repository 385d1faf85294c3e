"""Integer arithmetic: it is exact, and of a result outside its dtype nothing is demanded."""

import functools
from typing import Any

import ml_dtypes
import numpy as np

from opparity.ops.tensor import Array, DType

WHOLE = 2**24 - 1
"""Attributes are float32, so a larger one may be another integer than a model meant."""

SLACK = 1 + 2.0**-40
"""Covers the roundings of a float64 estimate of a 64-bit result."""


def is_whole(x: Array) -> bool:
    return x.dtype.kind != "f"


@functools.cache
def ends(dtype: DType | np.dtype) -> tuple[int, int]:
    """The least and the greatest finite value of a dtype."""
    if dtype == "bool":
        return 0, 1
    kind: Any = ml_dtypes.finfo if "float" in str(dtype) else ml_dtypes.iinfo
    # A bfloat16 would become an integer by way of int64.
    low, high = (n if isinstance(n, int) else float(n) for n in (kind(dtype).min, kind(dtype).max))
    return int(low), int(high)


def holds(dtype: DType, *numbers: float) -> bool:
    """Whether tensors of the dtype can hold these attribute values."""
    if "float" in dtype:
        return True
    low, high = ends(dtype)
    return all(n % 1 == 0 and max(low, -WHOLE) <= n <= min(high, WHOLE) for n in numbers)


def is_attribute(number: float, dtype: DType) -> bool:
    """Whether an attribute can stand for this constant of the dtype, with no digit lost."""
    if dtype != "float64":
        return holds(dtype, number)
    return abs(number) < 2.0**127 and float(np.float32(number)) == number


def overflows(estimate: Array, dtype: np.dtype) -> Array:
    """Where a result, computed in float64, may lie outside the dtype."""
    low, high = ends(dtype)
    return np.asarray(~((estimate * SLACK > low - 1) & (estimate * SLACK < high + 1)))


def exact_except(undefined: Array) -> Array | None:
    """The bound of an integer result."""
    return np.where(undefined, np.inf, 0) if np.any(undefined) else None


def quotient(a: Array, b: Array) -> Array:
    """a / b, rounded toward zero. Zero divides as one does."""
    b = b + (b == 0)
    return np.asarray((a - np.fmod(a, b)) // b)


def distance(a: Array, b: Array) -> Array:
    """|a - b|. Float64 would not tell neighbours past 2^53 apart, and the dtype could overflow."""
    larger, smaller = (pick(a, b).astype(np.uint64) for pick in (np.maximum, np.minimum))
    return np.asarray(larger - smaller, np.float64)
