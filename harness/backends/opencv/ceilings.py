"""How far OpenCV's known faults can move each element."""

from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.harness.backends._ceilings import running_sum, variance_of_squares
from opparity.harness.backends._int8 import INT8
from opparity.harness.backends._narrowing import through_float32, through_float64
from opparity.harness.backends._special import SPECIAL
from opparity.ops.case import Case
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import U
from opparity.ops.tensor import Array


def _magnitudes(x: Array) -> Array:
    """Of the finite values only: rounding does not change what the others give."""
    return np.abs(np.nan_to_num(x, posinf=0, neginf=0).astype(np.float64))


def short_of_the_last_pixel(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Along each axis, up to 2e-6 of the difference of two pixels: 1e-6, rounded to float32."""
    spatial = tuple(range(2, values[0].ndim))
    return np.asarray(4e-6 * len(spatial) * _magnitudes(values[0]).max(spatial, keepdims=True))


def rounded_at_the_largest_score(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """One rounding of a number that is as large as a sample's scores, in each sample's loss."""
    each = U * _magnitudes(values[0]).max(1)
    if case.op.attributes()["reduction"] == "none":
        return np.asarray(each)
    return np.asarray(each.sum() if case.op.attributes()["reduction"] == "sum" else each.max())


CEILINGS: dict[str, Extra] = {
    **INT8,
    **SPECIAL,
    "rounded-at-the-largest-score": rounded_at_the_largest_score,
    "running-sum": running_sum,
    "short-of-the-last-pixel": short_of_the_last_pixel,
    "through-float32": through_float32,
    "through-float64": through_float64,
    "variance-of-squares": variance_of_squares,
}
