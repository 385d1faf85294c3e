"""How far the known faults of `torch.compile` can move each element."""

from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.harness.backends._ceilings import rounded_near_one
from opparity.ops.case import Case
from opparity.ops.margin_losses import MultilabelMarginLoss
from opparity.ops.oracle import Expected
from opparity.ops.rounding import sum_error
from opparity.ops.tensor import Array


def class_zero_past_the_end(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """Class 0's hinges against the other classes, once for each label from the first -1 on."""
    assert isinstance(case.op, MultilabelMarginLoss)
    x, labels = values[0].astype(np.float64), values[1]
    is_counted = np.cumprod(labels >= 0, 1) > 0
    is_own = ((labels[..., None] == np.arange(x.shape[1])) & is_counted[..., None]).any(1)
    error = sum_error(x.size * x.shape[1]) * (1 + np.abs(x[:, :1]) + np.abs(x))
    hinges = np.where(is_own, 0, np.maximum(1 - x[:, :1] + x, 0) + error)
    rows = (~is_counted).sum(1) * hinges.mean(1)
    return np.asarray({"none": rows, "sum": rows.sum(), "mean": rows.mean()}[case.op.reduction])


CEILINGS: dict[str, Extra] = {
    "class-zero-past-the-end": class_zero_past_the_end,
    "rounded-near-one": rounded_near_one,
}
