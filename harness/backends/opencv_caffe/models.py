"""The wrong answers of OpenCV's Caffe importer that no formula gives, and its ceilings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opparity.harness.backend import Computation, Extra
from opparity.harness.backends._ceilings import variance_of_squares
from opparity.harness.backends._special import SPECIAL
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.case import Case
from opparity.ops.norms.per_sample import InstanceNorm
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import U
from opparity.ops.tensor import Array
from opparity.ops.unary.power import Power


def affine_under_the_power(c: Computation) -> list[Expected]:
    """(a s^p x + b)^p, for a Power (s x)^p and the step a v + b that follows it."""
    fields, x = c.facts["fields"], c.facts["s"][0].x[0]
    at = (c.case.op.reference(np.full(x.shape, v), *c.values[1:]) for v in (0.0, 1.0))
    b, one = (np.ravel(y)[0] for y in at)
    scale = np.float64(fields.get("scale", 1)) ** fields["power"] * (one - b)
    fused = Power(fields["power"], scale, b)
    y = fused.apply(x)
    return [Expected(y, 2 * fused.error(x, y))]


def channels_on_the_last_axis(c: Computation) -> list[Expected]:
    """PReLU's slopes or BatchNorm's statistics go by the last axis. Past them lies anything."""
    op, (x, *weights) = c.case.op, c.values
    places = np.arange(x.shape[-1])
    if isinstance(op, BatchNorm):
        mean, variance = (np.resize(each, places.shape) for each in weights[-2:])
        x = (x - mean) / np.sqrt(variance + op.epsilon)
        y = op.reference(x, *weights[:-2], 0 * weights[-1], 0 * weights[-1] + 1 - op.epsilon)
    else:
        y = np.where(x > 0, x, x * np.resize(weights[0], places.shape))
    return [Expected(y, np.where(places < x.shape[1], 16 * U * np.abs(y).max(), np.inf))]


def variance_of_planes(case: Case, values: Sequence[Array], y: Expected) -> Array | float:
    """With one sample, the batch's statistics are those of an instance norm."""
    if not isinstance(op := case.op, BatchNorm):
        return 0.0
    same = InstanceNorm(epsilon=op.epsilon, scale=op.scale, bias=op.bias)
    return variance_of_squares(replace(case, op=same), values, y)


def planes_with_special_values(case: Case, values: Sequence[Array], y: Expected) -> Array:
    x = values[0]
    return np.where(np.isfinite(x).all(tuple(range(2, x.ndim)), keepdims=True), 0, np.inf)


CEILINGS: dict[str, Extra] = {
    **SPECIAL,
    "planes-with-special-values": planes_with_special_values,
    "variance-of-squares": variance_of_planes,
}
MODELS = {
    "affine-under-the-power": affine_under_the_power,
    "channels-on-the-last-axis": channels_on_the_last_axis,
}
