"""How far ncnn's known faults can move each element."""

from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.harness.backends._ceilings import rounded_near_one, whole_kernel
from opparity.harness.backends._int8 import INT8
from opparity.harness.backends._narrowing import NARROW_SUMS
from opparity.harness.backends._special import SPECIAL
from opparity.ops.case import Case
from opparity.ops.oracle.expected import Expected
from opparity.ops.reductions.reduce import ReduceLogsumexp
from opparity.ops.rounding import FUNCTION, PRECISIONS, TINY
from opparity.ops.spatial.sampling import GridSample
from opparity.ops.tensor import Array

OVERFLOW = 88.37
"""The vector kernel of exp clamps its argument here; the scalar one overflows a little later."""


def anything_where(affected: Array) -> Array:
    return np.where(affected, np.inf, 0)


def plain_sum_of_exps(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Anything once the sum overflows. At the other end, each term may be lost to underflow."""
    op, x = case.op, values[0].astype(np.float64)
    assert isinstance(op, ReduceLogsumexp)
    log_sum = op.reduce(x).reshape(y.value.shape)
    kept = 1 - op.terms(x.shape) * TINY * np.exp(-np.maximum(log_sum, -OVERFLOW))
    moved = -abs(op.coeff) * np.log(np.where(kept > 0, kept, 1))
    return np.asarray(moved + anything_where((log_sum > OVERFLOW) | (kept <= 0)))


def closed_gate(case: Case, values: Sequence[Array], y: Expected) -> Array:
    _, gate = np.split(values[0], 2, case.op.attributes()["axis"])
    return anything_where(gate < -OVERFLOW)


def ties_and_subnormals(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """A tie may go to its other neighbour, and what is below float16's normal range to zero."""
    x = values[0].astype(np.float64)
    mirrored = np.clip(2 * x - y.value, np.finfo("f2").min, np.finfo("f2").max)
    step = np.abs(mirrored - y.value) * (mirrored.astype(np.float16) == mirrored)
    return np.where(np.abs(x) < np.finfo("f2").smallest_normal, np.abs(y.value), step)


def past_one_reflection(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """At the points that read a pixel more than two extents from the image's first edge."""
    assert isinstance(case.op, GridSample)
    spans = np.array(case.inputs[0].shape[:1:-1]) - case.op.align_corners
    reach = np.abs(values[1] + 1) / 2 * spans + (2 if case.op.mode == "cubic" else 0)
    return anything_where((reach > 2 * spans).any(-1)[:, None])


def one_divisor(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Where a remainder is nearer to the divisor than to zero, C takes the next quotient."""
    a, b = map(np.abs, values)
    return np.asarray(b * (np.abs(y.value) + FUNCTION * a >= b / 2))


def root_less_its_argument(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """x + sqrt(x^2 + 1) is off by 4u |x|, and for a negative x it is only about 1 / 2|x|."""
    x, model = values[0].astype(np.float64), PRECISIONS[case.precision]
    kept = 1 - 4 * model.roundoff * np.abs(x) * np.exp(-y.value)
    is_lost = (kept <= 0) | (x * x > model.largest)
    return np.where(is_lost, np.inf, -np.log(np.where(is_lost, 1, kept)))


CEILINGS: dict[str, Extra] = {
    "divisor-for-zero": lambda case, values, y: np.abs(values[1]) * (y.value == 0),
    **INT8,
    **NARROW_SUMS,
    **SPECIAL,
    "closed-gate": closed_gate,
    "nonpositive-base": lambda case, values, y: anything_where(values[0] <= 0),
    "one-divisor": one_divisor,
    "overflowing-softplus": lambda case, values, y: anything_where(values[0] > OVERFLOW),
    "past-one-reflection": past_one_reflection,
    "plain-sum-of-exps": plain_sum_of_exps,
    "root-less-its-argument": root_less_its_argument,
    "rounded-near-one": rounded_near_one,
    "ties-and-subnormals": ties_and_subnormals,
    "whole-kernel": whole_kernel,
}
