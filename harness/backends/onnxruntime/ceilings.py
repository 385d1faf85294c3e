"""How far ONNX Runtime's known faults can move each element."""

import math
from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.harness.backends import _ceilings
from opparity.harness.backends._int8 import INT8
from opparity.harness.backends._narrowing import NARROW_SUMS, through_float32, through_float64
from opparity.harness.backends._special import SPECIAL
from opparity.ops.case import Case
from opparity.ops.graphs.walk import precise
from opparity.ops.oracle.expected import Expected
from opparity.ops.reductions.reduce import ReduceLogsumexp
from opparity.ops.sequence.attention import Attention, for_each_head
from opparity.ops.tensor import Array

FLOAT64_EXPONENT = -math.log(np.finfo(np.float64).tiny)


def sum_of_exps_in_float64(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Anything where the sum leaves float64's normal range."""
    assert isinstance(case.op, ReduceLogsumexp)
    log_sum = case.op.reduce(values[0].astype(np.float64)).reshape(y.value.shape)
    return np.where(np.abs(log_sum) > FLOAT64_EXPONENT, np.inf, 0)


def small_weights_lost(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """All that comes of the keys whose exponential rounds to below 2^-14."""
    assert isinstance(case.op, Attention)
    exact = list(map(precise, values))
    weights = case.op.stages(exact)["weights"]
    lost = weights * (weights < 2**-14 * weights.max(3, keepdims=True))
    return np.asarray(np.nan_to_num(lost) @ for_each_head(np.abs(exact[2]), exact[0]))


CEILINGS: dict[str, Extra] = {
    **INT8,
    **NARROW_SUMS,
    **SPECIAL,
    "running-sum": _ceilings.running_sum,
    "small-weights-lost": small_weights_lost,
    "sum-of-exps-in-float64": sum_of_exps_in_float64,
    "through-float32": through_float32,
    "through-float64": through_float64,
    "variance-of-squares": _ceilings.variance_of_squares,
}
