"""How far OpenVINO's known faults can move each element."""

import math
from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.harness.backends._ceilings import running_sum, variance_of_squares
from opparity.harness.backends._int8 import INT8, in_steps
from opparity.harness.backends._narrowing import NARROW_SUMS, through_float32, through_int32
from opparity.harness.backends._special import SPECIAL, special_elements
from opparity.ops.case import Case
from opparity.ops.oracle.expected import Expected
from opparity.ops.quantised.quantize import Quantize
from opparity.ops.rounding import TINY, U
from opparity.ops.tensor import Array
from opparity.ops.unary.smooth import Softplus


def cancelling_softplus(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Below zero, two terms as large as x cancel, each after two roundings. x stops at -87."""
    assert isinstance(case.op, Softplus)
    terms = np.clip(-case.op.beta * values[0].astype(np.float64), 0, -math.log(TINY))
    return np.asarray(4 * U * terms / case.op.beta)


def written_softplus(case: Case, values: Sequence[Array], y: Expected) -> float:
    """Softplus's error at its worst, for the nodes that are fused into it."""
    return -4 * U * math.log(TINY)


def unrounded_float16(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Half a step of float16."""
    return np.asarray(2.0**-11 * np.abs(y.value) + 2.0**-25)


def clamped_to_float32(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """The elements that a special value reaches, and float32's rounding in the others."""
    tame = [np.nan_to_num(x, nan=1, posinf=1, neginf=1) for x in values]
    rounding = np.fmax(through_float32(case, values, y), through_float32(case, tame, y))
    return np.fmax(special_elements(case, values, y), rounding)


def truncated(case: Case, values: Sequence[Array], y: Expected) -> Array | float:
    """One step, and another where a tie may have gone the other way."""
    return 1 + (INT8["ties"](case, values, y) if isinstance(case.op, Quantize) else 0.0)


CEILINGS: dict[str, Extra] = {
    **INT8,
    **NARROW_SUMS,
    **SPECIAL,
    "cancelling-softplus": cancelling_softplus,
    "clamped-to-float32": clamped_to_float32,
    "rough-log": lambda case, values, y: 4e-6 * abs(getattr(case.op, "coeff", 1)),
    "rough-softplus": lambda case, values, y: 4e-4 / getattr(case.op, "beta", 1),
    "running-sum": running_sum,
    "through-float32": through_float32,
    "through-int32": through_int32,
    "truncated": truncated,
    "truncated-in-steps": in_steps((Quantize, truncated)),
    "unrounded-float16": unrounded_float16,
    "variance-of-squares": variance_of_squares,
    "written-softplus": written_softplus,
}
