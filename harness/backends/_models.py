"""The wrong answers that several runtimes share."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opparity.harness.backend import Computation, Models
from opparity.harness.backends._special import lost_nan
from opparity.ops.case import Case
from opparity.ops.indexing.scatter import ScatterElements
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.oracle.expected import Expected, expect
from opparity.ops.rounding import FUNCTION, TINY
from opparity.ops.spatial.pool import AvgPool, LpPool, Pool


def mean_times_kernel(c: Computation) -> list[Expected]:
    """An Lp pool as an average times the kernel's size, which overstates a window that is cut."""
    op, [y] = c.case.op, c.outputs
    assert isinstance(op, LpPool)
    assert y.bound is not None
    mean = AvgPool(op.kernel, op.strides, op.pads, op.ceil)
    counts = mean.counts(c.case.inputs[0].shape[2:], "padded")
    factor = (math.prod(op.kernel) / counts) ** (1 / op.p)
    return [Expected(y.value * factor, y.bound * factor)]


def ctc_after_log_softmax(c: Computation) -> list[Expected]:
    """The gradient with exp(x) added in each sample's frames, as a log_softmax would add it."""
    op, x, [dx], [dy] = c.case.op, c.values[0], c.outputs, c.cotangents
    assert isinstance(op, CtcLoss)
    assert dy is not None
    share = dy / (np.multiply(op.lengths, x.shape[1]) if op.reduction == "mean" else 1)
    is_read = np.arange(len(x))[:, None] < op.frames
    added = np.where(is_read[..., None], np.exp(x) * np.reshape(share, (-1, 1)), 0)
    return [Expected(dx.value + added, dx.bound).widened(2 * FUNCTION * np.abs(added) + TINY)]


def padded_without_dilation(c: Computation) -> Sequence[Expected]:
    """A pad below zero crops. Halves are rounded toward zero."""
    op, x = c.case.op, c.values[0]
    assert isinstance(op, Pool)
    extents = np.array(x.shape[2:])
    total = (extents - 1) // op.strides * op.strides + op.kernel - extents
    before = ((total + (c.facts["fields"]["auto_pad"] == "SAME_LOWER")) / 2).astype(int)
    kept = map(slice, np.maximum(-before, 0), extents + np.minimum(total - before, 0))
    x, pads = x[(slice(None), slice(None), *kept)], np.maximum([*before, *(total - before)], 0)
    tensor = replace(c.case.inputs[0], shape=x.shape)
    return expect(Case.of(replace(op, pads=tuple(pads.tolist())), [tensor]), [x])


def scattered_by_own_extents(c: Computation) -> list[Expected]:
    """The indices' other axes are flattened by their own extents, and so are taken to be x's."""
    op, shape = c.case.op, c.values[0].shape
    assert isinstance(op, ScatterElements)
    values = [x.reshape(math.prod(x.shape[: op.axis]), x.shape[op.axis], -1) for x in c.values]
    tensors = [replace(t, shape=x.shape) for t, x in zip(c.case.inputs, values, strict=True)]
    [y] = expect(Case.of(replace(op, axis=1), tensors), values)
    if op.reduction in ("max", "min") and np.isnan(y.value).any():  # as in comparison-drops-nan
        y = y.widened(lost_nan(c.case, values, y))
    return [Expected(y.value.reshape(shape), None if y.bound is None else y.bound.reshape(shape))]


MODELS: Models = {
    "ctc-after-log-softmax": ctc_after_log_softmax,
    "mean-times-kernel": mean_times_kernel,
    "scattered-by-own-extents": scattered_by_own_extents,
}
