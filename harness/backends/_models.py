"""The wrong answers that several runtimes share."""

import math

import numpy as np

from opparity.harness.backend import Computation, Models
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import FUNCTION, TINY
from opparity.ops.spatial.pool import AvgPool, LpPool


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


MODELS: Models = {
    "ctc-after-log-softmax": ctc_after_log_softmax,
    "mean-times-kernel": mean_times_kernel,
}
