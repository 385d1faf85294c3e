"""The rounding model behind every bound; docs/judging.md gives the reasoning."""

import contextlib
import functools
import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from opparity.ops.tensor import Array, DType, Shape

U = 2.0**-24
"""Unit roundoff: one correctly rounded operation is off by at most this share of its result."""

TINY = 2.0**-126
"""The smallest normal number. A runtime may flush anything below it to zero."""

FLUSHED = 2.0**36 * TINY
"""What a linear step may lose where subnormal weights are flushed, whatever they multiply."""

FUNCTION = 8 * U
"""The relative error of a function such as exp, log or pow: four units in the last place."""

FLOAT64 = 4 * 2.0**-29
"""What remains of a bound in float64, where u is 2^-53.

The oracle then rounds as much as the runtime does, and in a graph twice more to carry an error.
"""

SHORT_SUM = 16
"""Up to so many terms, K is no more than 4 sqrt K, and every sum gets the worst case."""


@dataclass(frozen=True)
class Precision:
    """The numbers that bounds are made of. The constants above are those of float32."""

    roundoff: float
    function: float
    tiny: float
    """What underflow may cost."""
    largest: float
    summing: float = U
    """The roundoff of each addition in a sum."""
    likeness: float | None = None
    """None for the worst case. Else sums get their typical error, with so much of them alike."""

    @property
    def stored_sum(self) -> float:
        """What a finished sum loses as it leaves a wider accumulator."""
        return self.roundoff if self.roundoff > U else 0.0


FLOAT32 = Precision(U, FUNCTION, TINY, (2 - 2 * U) * 2.0**127)
PRECISIONS: dict[DType, Precision] = {
    "float32": FLOAT32,
    "float16": Precision(2.0**-11, 2.0**-10, 2.0**-24, 65504.0),
    "bfloat16": Precision(2.0**-8, 2.0**-7, TINY, (2 - 2.0**-7) * 2.0**127),
}
"""Narrow storage: any value may be rounded to the type, but sums and functions work in float32."""

_IN_FORCE = ContextVar("precision", default=FLOAT32)


@contextlib.contextmanager
def rounding_in(chosen: Precision) -> Iterator[None]:
    """Hand a precision to the bounds and the data that are computed inside."""
    token = _IN_FORCE.set(chosen)
    try:
        yield
    finally:
        _IN_FORCE.reset(token)


def in_force() -> Precision:
    return _IN_FORCE.get()


def roundoff() -> float:
    """u, in the precision of the case that is being judged."""
    return in_force().roundoff


def function_error() -> float:
    """f: 8u in float32, and 2u in a narrow precision."""
    return in_force().function


def tiny() -> float:
    return in_force().tiny


def overflow(stored: Array) -> Array | float:
    """Infinite where an intermediate value, which a runtime may store, is past a narrow range."""
    model = in_force()
    return 0.0 if model.roundoff == U else np.where(np.abs(stored) > model.largest / 2, np.inf, 0)


def sum_error(terms: int) -> float:
    """K u: the error of K terms summed in any order, as a share of their magnitudes' sum."""
    model = in_force()
    count = terms if model.likeness is None else _typical_count(terms, model.likeness)
    return float(count * model.summing + model.stored_sum)


def _typical_count(terms: int, alike: Array | float) -> Array:
    """The roundings of a sum that add up: the root of all, or those of equal terms."""
    return np.asarray(np.maximum(min(terms, max(4, math.sqrt(terms))), terms * alike))


def signed_sum_error(terms: int) -> float:
    """min(K, 4 sqrt K) u of the magnitudes' sum: with random signs, errors partly cancel."""
    return min(terms, 4 * math.sqrt(terms)) * in_force().summing + in_force().stored_sum


def long_sum_error(terms: int, y: Array, size: Array, alike: Array | float, more: int = 0) -> Array:
    """K c u S, for a sum y of K terms whose magnitudes sum to S.

    c is the largest of 4 / sqrt K, for roundings that partly cancel; |y| / S, for terms of one
    sign; and the share of terms that round alike. It is at most 1, the worst case.
    """
    others, model = more * roundoff(), in_force()
    if model.likeness is not None:
        # Typically each addition rounds a partial sum, which random signs keep near S / sqrt K.
        partial = np.abs(y) + size / math.sqrt(terms)
        rounded = _typical_count(terms, alike) * model.summing + model.stored_sum + others
        return np.asarray(rounded * partial)
    share = np.maximum(signed_sum_error(terms), sum_error(terms) * alike) + others
    one_signed = (sum_error(terms) + others) * np.abs(y, dtype=size.dtype)
    return np.asarray(np.maximum(share.astype(size.dtype) * size, one_signed))


def likeness(x: Array, axes: Shape, terms: int) -> Array:
    """The share of x's values along `axes` that round alike in a sum of so many of them.

    It is the root of the chance that two of them fall into one cell of width u S. A tiny value can
    lose only itself, and counts for twice that, as it stands for a sample. The axes remain as 1s.
    """
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    if terms <= SHORT_SUM:
        return np.ones(shape)
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)
    mean = np.abs(rows, dtype=np.float32).mean(1, keepdims=True)
    width = terms * in_force().summing * mean + TINY
    sample = rows[:, _sample(rows.shape[1], 4 * math.isqrt(terms))].astype(np.float32, order="C")
    places = np.sort(sample / width)
    cells, counts = np.floor(places), np.minimum(2 * np.abs(places), 1)
    before = np.zeros_like(counts)
    np.cumsum(counts[:, :-1], 1, out=before[:, 1:])
    opens_a_cell = cells != np.roll(cells, 1, 1)
    before_in_cell = before - np.maximum.accumulate(before * opens_a_cell, 1)
    pairs = (counts * before_in_cell).sum(1)
    return np.asarray(np.sqrt(pairs / math.comb(places.shape[1], 2)).reshape(shape))


@functools.lru_cache(256)
def _sample(length: int, count: int) -> Array:
    """Scattered places, since a stride could fall in step with the data."""
    return np.random.default_rng(0).choice(length, min(length, count), replace=False)


def is_small_integer(value: float) -> bool:
    """Whether an attribute keeps arithmetic on the small-integer data set exact."""
    return value == round(value) and abs(value) <= 1024


def squashing() -> float:
    """The absolute error of sigmoid or tanh, each of which runtimes compute from the other."""
    return function_error() + 2 * roundoff()


def power_error(result: Array) -> Array:
    """(f + (f + 2u) |log |y||) |y|: exp(p log b) magnifies its argument's relative error."""
    size = np.abs(result)
    logarithm = np.abs(np.log(np.where(size > 0, size, 1)))
    return np.asarray((function_error() + (function_error() + 2 * roundoff()) * logarithm) * size)
