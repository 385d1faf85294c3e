"""Narrow formats and summation orders, from which implementations are put together."""

import numpy as np

from opparity.ops.tensor import Array, Shape


def with_fraction_bits(x: Array, bits: int) -> Array:
    """Round to fewer digits, in float32's range."""
    fraction, exponent = np.frexp(x)
    return np.asarray(np.ldexp(np.rint(np.ldexp(fraction, bits + 1)), exponent - bits - 1))


def bfloat16(x: Array) -> Array:
    return with_fraction_bits(x, 7)


def tf32(x: Array) -> Array:
    return with_fraction_bits(x, 10)


def running_sum(x: Array) -> Array:
    """Over the first axis, one term after another. NumPy's `sum` may work pairwise."""
    return np.asarray(np.cumsum(x, 0, x.dtype)[-1])


def total(x: Array, axes: Shape) -> Array:
    """A running sum along `axes`, which are kept."""
    return np.expand_dims(running_sum(terms_first(x, axes)), axes)


def terms_first(x: Array, axes: Shape) -> Array:
    rows = np.moveaxis(x, axes, range(len(axes)))
    return rows.reshape(-1, *rows.shape[len(axes) :])


def pairwise_sum(x: Array) -> Array:
    """Over the first axis, as a balanced tree."""
    while half := len(x) // 2:
        x = np.concatenate([x[:half] + x[half : 2 * half], x[2 * half :]])
    return np.asarray(x[0])


def lane_sum(x: Array, lanes: int = 8) -> Array:
    """Over the first axis, with one accumulator for each lane of a vector."""
    return running_sum(np.stack([running_sum(x[n::lanes]) for n in range(min(lanes, len(x)))]))
