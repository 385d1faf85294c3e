"""The wrong answers that MindSpore's known faults give."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opparity.harness.backend import Computation, Models
from opparity.harness.backends import _models
from opparity.ops.oracle.expected import Expected, expect
from opparity.ops.oracle.gradients import expect_gradients
from opparity.ops.reductions.softmax import neg_log_softmax
from opparity.ops.rounding import PRECISIONS
from opparity.ops.slicing import Slice
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy
from opparity.ops.spatial.detection import RoiAlign
from opparity.ops.spatial.interpolate import Interpolate, Taps, resample

UNDERFLOW = 87
"""exp of less than minus this is near float32's smallest normal number."""


def underflowing_softmax(c: Computation) -> Sequence[Expected]:
    assert isinstance(c.case.op, SoftmaxCrossEntropy)
    losses = c.case.op.targets(*c.values) * neg_log_softmax(c.values[0])
    return [Expected(np.asarray(np.inf), None)] if losses.max() > UNDERFLOW else c.outputs


def overflowing_smoothing(c: Computation) -> Sequence[Expected]:
    """NaN, if the losses of all classes add up past float16."""
    overflows = neg_log_softmax(c.values[0]).sum() > PRECISIONS["float16"].largest
    return [replace(y, value=y.value * np.nan) for y in c.outputs] if overflows else c.outputs


def overflowing_margins(c: Computation) -> Sequence[Expected]:
    """An infinite term makes its row's loss infinite, or NaN if its weight is zero."""
    (x, t), [y] = c.values, c.outputs
    limit = math.log(np.finfo(c.case.inputs[0].storage).max)
    low, high = (np.where(side > limit, np.inf, 0) for side in (-x, x))
    terms = t * low + (1 - t) * high
    return [replace(y, value=np.asarray(y.value + terms.sum(1 if y.value.ndim else None)))]


def in_float16(c: Computation) -> Sequence[Expected]:
    return [Expected(y * 1.0, None) for y in c.case.reference([c.values[0].astype(np.float16)])]


def bicubic_inside_the_image(c: Computation) -> Sequence[Expected]:
    """The table of weights has 1,024 entries, between which each moves by 1.5 / 1024 at most."""
    op, [x] = c.case.op, c.values
    assert isinstance(op, Interpolate)

    def inside(axis: int) -> Taps:
        places = replace(op, coordinates="half_pixel").places(x.shape[2:], axis)[0]
        taps = replace(op, cubic_a=-0.5).taps(places)
        kept = [(at, weight * (at >= 0) * (at < x.shape[2 + axis])) for at, weight in taps]
        return [(at, weight / sum(w for _, w in kept)) for at, weight in kept]

    axes = [inside(0), inside(1)]
    read = resample(np.abs(x), [[(at, np.ones(at.shape)) for at, _ in taps] for taps in axes])
    return [Expected(resample(x, axes), read * 3 / 1024)]


def gradient_of_longer_regions(c: Computation) -> Sequence[Expected]:
    """By default, a region ends one unit after its second corner, and has no least extent."""
    op, (x, regions, *images) = c.case.op, c.values
    assert isinstance(op, RoiAlign)
    case = replace(c.case, op=replace(op, aligned=True))
    values = [x, regions + np.array([0, 0, 1, 1]) + 0.5 / op.scale, *images]
    every = expect_gradients(case, values, expect(case, values), c.cotangents)
    return [every[at] for at in c.wanted]


def slice_gradient_without_first(c: Computation) -> Sequence[Expected]:
    """Element 0 of the last axis is skipped, and the rows take the cotangent's values in turn."""
    op, [x], [dy] = c.case.op, c.values, c.cotangents
    assert isinstance(op, Slice)
    assert dy is not None
    *leading, last = op.cuts(x.ndim)
    dx = np.zeros(x.shape)
    written = dx[*leading, last.start : 0 : last.step]
    written[...] = dy.ravel()[: written.size].reshape(written.shape)
    return [Expected(dx, None)]


MODELS: Models = {
    **_models.MODELS,
    "bicubic-inside-the-image": bicubic_inside_the_image,
    "gradient-of-longer-regions": gradient_of_longer_regions,
    "in-float16": in_float16,
    "overflowing-margins": overflowing_margins,
    "overflowing-smoothing": overflowing_smoothing,
    "slice-gradient-without-first": slice_gradient_without_first,
    "underflowing-softmax": underflowing_softmax,
}
