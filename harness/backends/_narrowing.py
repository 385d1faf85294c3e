"""How far each element moves in a runtime that computes or sums in an unfit dtype."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.ops.case import Case
from opparity.ops.graphs.walk import precise
from opparity.ops.integers import ends, is_whole, overflows
from opparity.ops.movement import Movement
from opparity.ops.norms.per_sample import GROUP, SampleNorm
from opparity.ops.operator import as_list
from opparity.ops.oracle.expected import Expected
from opparity.ops.oracle.precisions import term_sizes
from opparity.ops.reductions.reduce import Reduction
from opparity.ops.rounding import PRECISIONS, U, rounding_in
from opparity.ops.spatial.pool import MaxPool
from opparity.ops.tensor import Array
from opparity.ops.traits import Arithmetic, Summing

LONG_PRODUCTS = ("cumprod", "reduce_prod")


def through_float(dtype: str) -> Extra:
    """The inputs are rounded to a float, and the operator has its bound in that precision."""
    roundoff = float(np.finfo(dtype).eps) / 2

    def rounded(x: Array) -> Array:
        return x if is_whole(x) else x.astype(dtype).astype(float)

    def rounding(x: Array) -> Array:
        error = roundoff * np.abs(x, dtype=np.float64)
        return np.where(is_whole(x) & (error <= 1), 0, error)

    def extra(case: Case, values: Sequence[Array], y: Expected) -> Array:
        error, moved = roundoff * np.abs(y.value * 1.0), np.asarray(0)
        if len(case.outputs) == 1 and not isinstance(case.op, Movement):
            indices = case.op.index_ranges(case.inputs)
            floats = [x if at in indices else x.astype(float) for at, x in enumerate(values)]
            off = [None if at in indices else rounding(x) for at, x in enumerate(values)]
            with np.errstate(all="ignore"):
                outputs = as_list(case.op.reference(*floats))
                own = case.op.bound(floats, outputs)
                moved = as_list(case.op.inherited(floats, off, outputs))[0]
                # At the end of a domain, as in asin(1), the bound steps outside. Rounding does not.
                if (outside := np.isnan(moved)).any():
                    seen = as_list(case.op.reference(*map(rounded, floats)))[0] - 1.0 * outputs[0]
                    moved = np.where(outside, np.abs(seen), moved)
                error = error + moved + (0 if own is None else as_list(own)[0] * (roundoff / U))
        if not is_whole(y.value):
            return np.asarray(error)
        # Arithmetic on small integers is exact. The largest can round out of their dtype.
        error = np.where((error < 0.5) & (moved == 0), 0, error + 1)
        return np.where(overflows(y.value + error, y.value.dtype), np.inf, error)

    return extra


through_float32, through_float64 = through_float("float32"), through_float("float64")


def through_int32(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Anything, where the result or a value that it is made from is no int32."""
    low, high = ends("int32")

    def strays(x: Array) -> Array:
        return np.asarray(is_whole(x) & ((x * 1.0 < low) | (x * 1.0 > high)))

    rounded = through_float32(case, values, y)
    spoilt = strays(y.value) | is_whole(y.value) & (y.value + rounded > high)
    for x in () if isinstance(case.op, Movement) else values:
        spoilt = spoilt | (strays(x) if isinstance(case.op, Arithmetic) else strays(x).any())
    return np.where(spoilt, np.inf, rounded)


def _finite(x: Array) -> Array:
    """What a NaN or an infinity gives does not depend on the accumulator."""
    return np.nan_to_num(precise(x), posinf=0, neginf=0)


def narrow_sums(case: Case, values: Sequence[Array], y: Expected) -> Array | float:
    """The operator's own bound, where each addition rounds to the narrow type."""
    model, exact = PRECISIONS[case.precision], list(map(_finite, values))
    with rounding_in(dataclasses.replace(model, summing=model.roundoff)):
        outputs = case.reference(exact)
        bounds = case.op.bound(exact, outputs)
    pairs = zip(outputs, as_list(bounds), strict=True) if bounds is not None else ()
    alike = (bound for output, bound in pairs if output.shape == y.value.shape)
    total = sum(alike, np.zeros(()))
    if case.op.name in LONG_PRODUCTS:
        # What a partial product loses to underflow grows with each later factor above 1.
        growth = case.reference([np.maximum(np.abs(exact[0]), 1)])[0]
        total = total + model.tiny * growth * exact[0].size
    return np.nan_to_num(total, nan=np.inf, posinf=np.inf)


def stalled_sums(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """The same for a long sum. It loses K u of what it has reached, and so never everything."""
    size, lost = term_sizes(case.op, list(map(_finite, values)))[0], narrow_sums(case, values, y)
    return np.asarray(np.nan_to_num(size * lost / (size + lost)))


def overflowing_sums(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Anything, where the terms' magnitudes add up past the type. Norms add squares."""
    op, exact = case.op, list(map(_finite, values))
    x = exact[0]
    if isinstance(op, MaxPool):
        return np.zeros(())
    if op.is_linear:
        count = op.terms(x.shape) if isinstance(op, Reduction) else math.prod(x.shape[2:])
        total = term_sizes(op, exact)[0] * (count if isinstance(op, Summing) else 1)
    elif op.name in LONG_PRODUCTS:
        total = case.reference([np.maximum(np.abs(x), 1)])[0]
    elif isinstance(op, SampleNorm):
        groups = op.operands(exact)[0]
        squares = np.square(groups).sum(GROUP, keepdims=True)
        total = np.broadcast_to(squares, groups.shape).reshape(y.value.shape)
    else:
        total = np.asarray(sum(np.square(each * 1.0).sum() for each in exact))
    return np.where(
        total > PRECISIONS[case.precision].largest, np.inf, narrow_sums(case, values, y)
    )


def upper_half(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Anything, where twice the result is past the type."""
    return np.where(2 * np.abs(y.value) > PRECISIONS[case.precision].largest, np.inf, 0)


NARROW_SUMS = {
    "narrow-sums": narrow_sums,
    "overflowing-sums": overflowing_sums,
    "stalled-sums": stalled_sums,
    "upper-half": upper_half,
}
