"""The wrong answers of `torch.compile`."""

import numpy as np

from opparity.harness.backend import Computation, Models
from opparity.ops.losses.margin_losses import MultilabelMarginLoss
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import PRECISIONS, rounding_in, roundoff, sum_error
from opparity.ops.tensor import Array


def class_zero_past_the_end(c: Computation) -> list[Expected]:
    """Class 0's hinges against the other classes, once for each label from the first -1 on."""
    op, (x, labels), [y] = c.case.op, c.values, c.outputs
    assert isinstance(op, MultilabelMarginLoss)
    is_counted = np.cumprod(labels >= 0, 1) > 0
    is_own = ((labels[..., None] == np.arange(x.shape[1])) & is_counted[..., None]).any(1)

    def total(terms: Array) -> Array:
        rows = (~is_counted).sum(1) * np.where(is_own, 0, terms).mean(1)
        return np.asarray({"none": rows, "sum": rows.sum(), "mean": rows.mean()}[op.reduction])

    with rounding_in(PRECISIONS[c.case.precision]):
        share = sum_error(x.size * x.shape[1]) + 2 * roundoff()
    error = total(share * (1 + np.abs(x[:, :1]) + np.abs(x)))
    return [Expected(y.value + total(np.maximum(1 - x[:, :1] + x, 0)), y.bound).widened(error)]


MODELS: Models = {"class-zero-past-the-end": class_zero_past_the_end}
