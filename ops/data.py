"""The data sets on which every case runs."""

from typing import Literal, get_args

import numpy as np

from opparity.ops.integers import ends
from opparity.ops.rounding import PRECISIONS, in_force
from opparity.ops.tensor import Array, Tensor, held

DataSet = Literal[
    "integers", "normal", "wide", "fresh", "edges", "special", "one_sign", "wide_inputs"
]
ALL_DATA_SETS: tuple[DataSet, ...] = get_args(DataSet)
DATA_SETS = ALL_DATA_SETS[:5]
"""Those that run by default, and that operators make. The oracle derives the others."""
EXTREME: tuple[DataSet, ...] = ("wide", "edges", "special", "wide_inputs")
"""The data sets that a working model seldom meets."""
Random = np.random.Generator

WIDE_BINADES, FLOAT16_BINADES = 12, 4
"""Wide data spans 2^-12 to 2^12, so that products and squares of it stay far from overflow."""

EDGE_VALUES = (0.0, 1.0, -1.0, 0.5, -0.5, 3.0, -3.0, 6.0, 20.0, -20.0, 89.0, -89.0, 200.0, -200.0)
"""Where activations bend, saturate, and overflow a naive exp."""

SpecialValues = tuple[float, ...]
ALL_SPECIAL: SpecialValues = (np.nan, np.inf, -np.inf, -0.0)
"""For IEEE operations, choices and C's functions; and sums, whose order does not matter to them."""
MASK_VALUES: SpecialValues = (np.nan, -np.inf, -0.0)
"""Masks are written as -inf. With +inf, subtracting the maximum gives NaN, and a limit does not."""
NO_INFINITY: SpecialValues = (np.nan, -0.0)
"""For a formula in which an infinity may meet a zero or its opposite."""
NO_NAN: SpecialValues = ALL_SPECIAL[1:]
"""A NaN fails both a test and its opposite, and no integer stands for it."""

OFFSET = 1e6
"""Added to all values of a group whose result depends only on their differences."""

SMALL, ORDINARY = 3, 100
"""The largest integers of the `integers` data set, and of `normal` and `fresh`."""

EDGE_INTEGERS = tuple(
    2**bits + step for bits in (7, 8, 15, 16, 24, 31, 32, 40, 53, 63) for step in (-1, 0, 1)
)
"""Around the ends of the narrower dtypes, and where floats begin to skip integers."""


def small_integers(tensor: Tensor, rng: Random, limit: int = SMALL) -> Array:
    low, high = (-limit, limit) if tensor.is_float else ends(tensor.dtype)
    values = rng.integers(max(low, -limit), min(high, limit), tensor.shape, np.int8, endpoint=True)
    return values.astype(tensor.storage)


def integers(dataset: DataSet, tensor: Tensor, limit: int, rng: Random) -> Array:
    """Values of an integer tensor, of magnitudes up to `limit`."""
    low, high = ends(tensor.dtype)
    low, high = max(low, -limit), min(high, limit)
    if dataset not in EXTREME or high <= SMALL:
        return small_integers(tensor, rng, min(high, SMALL if dataset == "integers" else ORDINARY))
    values = rng.integers(low, high, tensor.size, tensor.storage, endpoint=True)
    if dataset == "wide":
        values[1:] >>= rng.integers(0, high.bit_length(), values[1:].size, tensor.storage)
    else:
        values %= SMALL + 1
        sizes = (high, *(n for n in reversed(EDGE_INTEGERS) if n < high))
        sprinkle(values, tuple(n for size in sizes for n in (size, -size) if n >= low), rng)
    return values.reshape(tensor.shape)


def normal(tensor: Tensor, rng: Random) -> Array:
    if tensor.dtype == "float64":
        return rng.standard_normal(tensor.shape)
    return held(rng.standard_normal(tensor.shape, np.float32), tensor.dtype)


def wide(tensor: Tensor, rng: Random) -> Array:
    binades = FLOAT16_BINADES if in_force() is PRECISIONS["float16"] else WIDE_BINADES
    exponents = rng.integers(-binades, binades, tensor.shape, np.int8, endpoint=True)
    return np.asarray(np.ldexp(normal(tensor, rng), exponents))


def sprinkle(base: Array, values: tuple[float, ...], rng: Random) -> Array:
    """Overwrite half of `base` at random places, or more if all the values then fit."""
    count = min(base.size, max(base.size // 2, len(values)), 1 << 16)
    places = rng.choice(base.size, count, replace=False, shuffle=True)
    base.flat[places] = np.resize(np.array(values, base.dtype), count)
    return base


def activation(dataset: DataSet, tensor: Tensor, rng: Random, limit: int = SMALL) -> Array:
    """Values for an input that changes from run to run. `limit` is for an integer one."""
    if not tensor.is_float:
        return integers(dataset, tensor, limit, rng)
    if dataset == "integers":
        return small_integers(tensor, rng)
    if dataset == "wide":
        return wide(tensor, rng)
    if dataset == "edges":
        return sprinkle(normal(tensor, rng), EDGE_VALUES, rng)
    return normal(tensor, rng)


def class_indices(tensor: Tensor, classes: int, rng: Random) -> Array:
    """Indices in range, with the last and the first class among them."""
    indices = rng.integers(0, classes, tensor.shape).astype(tensor.dtype)
    outer = (classes - 1, 0)[: tensor.size]
    indices.flat[rng.choice(tensor.size, len(outer), replace=False)] = outer
    return indices
