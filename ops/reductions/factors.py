"""Long products: data that keeps them in range, and their error."""

import math

import numpy as np

from opparity.ops.binary import RESULT_BINADES
from opparity.ops.rounding import sum_error
from opparity.ops.tensor import Array, Shape

EXPONENT_RANGE = 120


def binades(x: Array) -> Array:
    """How far each factor can move a product from 1."""
    return np.asarray(np.abs(np.log2(np.where(x == 0, 1, np.abs(x, dtype=np.float64)))))


def factors_in_range(x: Array, axes: Shape) -> Array:
    """Factors of which no product along `axes` leaves the range. Late ones become nearly 1 or -1.

    A zero hides every other factor, so one at most is kept: in the middle of the last of several
    products, where it shows a gradient that divides by its factor, or else at the very end.
    """
    is_float, terms = x.dtype.kind == "f", math.prod(x.shape[axis] for axis in axes)
    room = RESULT_BINADES if is_float else np.iinfo(x.dtype).bits // 4
    last = range(-len(axes), 0)
    rows = np.moveaxis(binades(x), axes, last)
    used = rows.reshape(*rows.shape[: x.ndim - len(axes)], terms).cumsum(-1).reshape(rows.shape)
    fits = (np.moveaxis(used, last, axes) <= room) & (x != 0)
    mild = np.where(x < 0, -1, 1) * (1 + is_float * np.tanh(1.0 * x) / (2 * terms))
    factors = np.where(fits, x, mild).astype(x.dtype)
    if x.size > terms and not x.all():
        factors[tuple(n // 2 if axis in axes else -1 for axis, n in enumerate(x.shape))] = 0
    else:
        factors.flat[-1:] *= x.flat[-1:] != 0
    return factors


def product_error(y: Array, terms: int, spread: Array) -> Array:
    """K u |y|, or none for integers, unless a part of the product could leave the range."""
    if y.dtype.kind != "f":
        return np.where(spread < np.iinfo(y.dtype).bits - 1, 0, np.inf)
    return np.where(spread <= EXPONENT_RANGE, sum_error(terms) * np.abs(y), np.inf)
