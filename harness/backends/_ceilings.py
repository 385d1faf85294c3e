"""How far faults that several runtimes share can move each element."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opparity.ops.case import Case
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GROUP, SampleNorm
from opparity.ops.norms.standardise import moments
from opparity.ops.oracle.expected import Expected, expect
from opparity.ops.rounding import FLOAT32, PRECISIONS, U, sum_error
from opparity.ops.spatial.pool import AvgPool
from opparity.ops.tensor import Array


def whole_kernel(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """As far as a mean moves if it counts the whole kernel."""
    assert isinstance(case.op, AvgPool)
    [other] = expect(replace(case, op=replace(case.op, divisor="kernel")), values)
    off = np.abs(other.value - y.value) + other.tolerance
    return np.where(np.isnan(off), np.inf, off)


def running_sum(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Each channel's base enters and leaves LRN's running sum, at two roundings each time.

    So a base is off by 4u of all the bases up to it. Where that reaches the base itself, the
    runtime's may be zero or negative, and the element is not judged.
    """
    assert isinstance(case.op, Lrn)
    base = case.op.base(values[0].astype(np.float64))
    remaining = 1 - 4 * U * np.cumsum(base, 1) / base
    growth = np.where(remaining > 0, remaining, 1) ** -abs(case.op.beta)
    return np.where(remaining > 0, np.abs(y.value) * (growth - 1), np.inf)


def variance_of_squares(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """E[x^2] - E[x]^2 of K values is off by 3 (K + 2) u E[x^2]: once for E[x^2], twice for E[x].

    Where that reaches the variance and epsilon, the root may be of a negative number.
    """
    assert isinstance(case.op, SampleNorm)
    x, scale, _ = case.op.operands([value.astype(np.float64) for value in values])
    mean, variance = moments(x, GROUP)
    under_root = variance + case.op.epsilon
    least = under_root - 3 * sum_error(x[0, 0].size + 2) * (variance + mean**2)
    gained = np.where(least > 0, least, 1) ** -0.5 - under_root**-0.5
    return np.where(least > 0, np.abs((x - mean) * scale) * gained, np.inf).reshape(y.value.shape)


def rounded_near_one(case: Case, values: Sequence[Array], y: Expected) -> float:
    """The ceiling of log1p and expm1 by way of 1 + x and exp(x): the errors of numbers near 1."""
    return PRECISIONS[case.precision].function


def next_to_zero(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Anything, where the input is zero or too small to change a sum with 1."""
    return np.where(np.abs(values[0]) <= 2 * U, np.inf, 0)


def overflowing_exp(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """The same, and where exp of the input is past float32."""
    return np.where(values[0] > np.log(FLOAT32.largest), np.inf, next_to_zero(case, values, y))
