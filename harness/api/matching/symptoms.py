"""Where an output is wrong, and what the error looks like."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.linalg import norm

from opparity.ops.oracle.expected import Expected
from opparity.ops.oracle.typical import least_error
from opparity.ops.tensor import Array, DType

CLEAR = 8
"""A pattern is named only if it stands out so many times from the rest of the error."""


def symptoms(
    right: Expected, actual: Array, earlier: Iterable[Array], dtype: DType
) -> Iterator[str]:
    """`earlier` is what the kernel gave on the data sets before."""
    is_open = ~np.isfinite(right.value + right.tolerance)
    y, got = (np.where(is_open, 0, x).astype(np.float64) for x in (right.value, actual))
    shares = np.nan_to_num(np.abs(got - y) / (np.abs(y) + (np.abs(y).mean() or 1)), nan=np.inf)
    wrong = shares > min(CLEAR * least_error(dtype), shares.max() / 2)
    if not wrong.any():
        return
    if shares.max() > CLEAR * least_error(dtype):
        yield from _places(wrong)
    if np.isinf(got).any():
        yield "infinities where the result is finite: an overflow"
    elif np.isnan(got).any():
        yield "NaN: an overflow, memory that was never written, or a read past an input's end"
    elif not got[wrong].any():
        yield "zeros"
    elif any(np.array_equal(actual, each) for each in earlier):
        yield "the result of an earlier call, on other inputs"
    elif CLEAR**2 * norm(np.sort(got, None) - np.sort(y, None)) < norm(got - y) > norm(y) / 2:
        yield "the right values in other places, as from an assumed layout"
    elif wrong.sum() > CLEAR:
        yield from _trend(y[wrong], got[wrong], dtype)


def _places(wrong: Array) -> Iterator[str]:
    for axis, extent in enumerate(wrong.shape):
        at = np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(extent, -1).any(1))
        if at[-1] - at[0] < min(2 * at.size, extent // 2) and wrong.sum() > 2:
            what = {1: " column", 2: " row"}.get(wrong.ndim - axis, " one") + "s" * (at.size > 1)
            last = f", the last{what}" if at[-1] == extent - 1 else ""
            span = f"indices {at[0]} to {at[-1]}" if at.size > 1 else f"index {at[0]}"
            yield f"only {span} of axis {axis}{last}"


def _trend(y: Array, got: Array, dtype: DType) -> Iterator[str]:
    error, factor, offset = norm(got - y), got @ y / (y @ y or 1), np.mean(got - y)
    if CLEAR * norm(got - factor * y) < 2 * error:
        yield f"a constant factor of {factor:.6g}"
    elif CLEAR * norm(got - offset - y) < 2 * error:
        yield f"a constant offset of {offset:.6g}"
    elif error < (2e-3 if dtype == "float32" else 0.1) * norm(y):
        lost = "TF32, a narrower type" if dtype == "float32" else "a narrow accumulator"
        yield f"errors of {error / norm(y):.1e} of the values, as from {lost} or an approximation"
