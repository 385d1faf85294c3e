"""The data sets on which every case runs."""

from typing import Literal, get_args

import numpy as np

from opparity.ops.tensor import Array, Tensor

DataSet = Literal["integers", "normal", "wide", "fresh", "edges"]
DATA_SETS: tuple[DataSet, ...] = get_args(DataSet)
EXTREME: tuple[DataSet, ...] = ("wide", "edges")
"""The data sets that a working model seldom meets."""
Random = np.random.Generator

WIDE_BINADES = 12
"""Wide data spans 2^-12 to 2^12, so that products and squares of it stay far from overflow."""

EDGE_VALUES = (0.0, 1.0, -1.0, 0.5, -0.5, 3.0, -3.0, 6.0, 20.0, -20.0, 89.0, -89.0, 200.0, -200.0)
"""Where activations bend, saturate, and overflow a naive exp."""


def small_integers(tensor: Tensor, rng: Random) -> Array:
    low, high = {"bool": (0, 1), "uint8": (0, 3)}.get(tensor.dtype, (-3, 3))
    return rng.integers(low, high, tensor.shape, np.int8, endpoint=True).astype(tensor.dtype)


def normal(tensor: Tensor, rng: Random) -> Array:
    return rng.standard_normal(tensor.shape, np.float32).astype(tensor.dtype, copy=False)


def wide(tensor: Tensor, rng: Random) -> Array:
    exponents = rng.integers(-WIDE_BINADES, WIDE_BINADES, tensor.shape, np.int8, endpoint=True)
    return np.asarray(np.ldexp(normal(tensor, rng), exponents))


def sprinkle(base: Array, values: tuple[float, ...], rng: Random) -> Array:
    """Overwrite half of `base` at random places, or more if all the values then fit."""
    count = min(base.size, max(base.size // 2, len(values)), 1 << 16)
    places = rng.choice(base.size, count, replace=False, shuffle=True)
    base.flat[places] = np.resize(values, count)
    return base


def activation(dataset: DataSet, tensor: Tensor, rng: Random) -> Array:
    """Values for an input that changes from run to run."""
    if dataset == "integers" or not tensor.is_float:
        return small_integers(tensor, rng)
    if dataset == "wide":
        return wide(tensor, rng)
    if dataset == "edges":
        return sprinkle(normal(tensor, rng), EDGE_VALUES, rng)
    return normal(tensor, rng)


def class_indices(tensor: Tensor, classes: int, rng: Random) -> Array:
    """Indices in range, with the last and the first class among them."""
    indices = rng.integers(0, classes, tensor.shape).astype(tensor.dtype)
    ends = (classes - 1, 0)[: tensor.size]
    indices.flat[rng.choice(tensor.size, len(ends), replace=False)] = ends
    return indices
