"""How far each element moves in a runtime that computes in another dtype than the case has."""

from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.ops.case import Case
from opparity.ops.integers import ends, is_whole, overflows
from opparity.ops.movement import Movement
from opparity.ops.operator import as_list
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import U
from opparity.ops.tensor import Array
from opparity.ops.traits import Arithmetic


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
