"""How far MindSpore's known faults can move each element."""

from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.harness.backends._ceilings import rounded_near_one
from opparity.harness.backends._narrowing import NARROW_SUMS, through_float32, through_float64
from opparity.harness.backends._special import SPECIAL
from opparity.ops.case import Case
from opparity.ops.oracle.expected import Expected
from opparity.ops.oracle.gradients import LARGEST_COTANGENT
from opparity.ops.rounding import U
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.tensor import Array


def maximum_added_back(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Two roundings at the size of the largest logit."""
    assert isinstance(case.op, SoftmaxCrossEntropy)
    logits, labels = values[0].astype(np.float64), values[1]
    errors = case.op.targets(logits, labels) * 2 * U * np.abs(logits.max(1, keepdims=True))
    return np.asarray(np.nan_to_num(case.op.reduce(errors.sum(1), labels)))


def maximum_added_back_to_gradient(case: Case, values: Sequence[Array], dx: Expected) -> Array:
    """The two roundings of adding the maximum back, times the cotangent."""
    largest = np.abs(values[0].astype(np.float64).max(1, keepdims=True))
    return np.asarray(LARGEST_COTANGENT * 2 * U * largest)


def output_padding(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """The whole value, at the positions that `output_padding` adds."""
    assert isinstance(case.op, ConvTranspose)
    extra = np.abs(y.value)
    extra[(..., *(slice(-added or None) for added in case.op.output_padding))] = 0
    return np.asarray(extra)


def past_float64(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """A dividend that has lost digits can give any remainder, or one of its own last place.

    A divisor that has lost digits shifts the remainder a little.
    """
    a, b = (np.abs(1.0 * x) for x in values)
    return np.where(a >= 2**53, 2 * b + 2.0**-52 * a, 2.0**-51 * b * (b >= 2**53))


CEILINGS: dict[str, Extra] = {
    **SPECIAL,
    **NARROW_SUMS,
    "through-float32": through_float32,
    "through-float64": through_float64,
    "maximum-added-back": maximum_added_back,
    "maximum-added-back-to-gradient": maximum_added_back_to_gradient,
    "rounded-near-one": rounded_near_one,
    # The constant is 2.9e-12 too small, and the result moves by 0.34 times that at most.
    "ten-digits": lambda case, values, y: 1e-12,
    "past-float64": past_float64,
    "output-padding": output_padding,
    "at-zeros": lambda case, values, dx: np.where(values[0] == 0, np.inf, 0),
}
