"""The wrong answers of `torch.compile`."""

import numpy as np

from opparity.harness.backend import Computation, Models
from opparity.ops.indexing.assign import Assign
from opparity.ops.losses.margin_losses import MultilabelMarginLoss
from opparity.ops.oracle.expected import Expected
from opparity.ops.reshaping import Permute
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


def read_after_overwrite(c: Computation) -> list[Expected]:
    """A view's elements, of which the last `assign` may have replaced some before it reads them.

    Which of those it has depends on the vectors' width. Each may pass along a whole axis.
    """
    [x], [y], assign = c.values, c.outputs, c.steps[-1].case.op
    assert isinstance(assign, Assign)
    places = np.arange(x.size).reshape(x.shape)
    [read], written = c.case.reference([places]), assign.region.reference(places)
    read_for = np.broadcast_to(written, read.shape) if written.ndim <= read.ndim else written.max()
    # A transposing loop works in tiles. Any other goes forward.
    is_late = read != read_for if isinstance(c.case.op, Permute) else read < read_for
    reach = max(x.shape) * (np.abs(1.0 * x).max() + np.abs(1.0 * c.facts["s"][-1].y).max())
    return [y.widened(np.where(is_late & np.isin(read, written), reach, 0))]


def base_of_the_view(c: Computation) -> list[Expected]:
    """The first operand, after the second step has written through the first step's view of it."""
    x = c.values[0].copy()
    [places] = c.steps[0].case.reference([np.arange(x.size).reshape(x.shape)])
    x.flat[places] = c.facts["s"][1].y
    return [Expected(x, None)]


MODELS: Models = {
    "class-zero-past-the-end": class_zero_past_the_end,
    "read-after-overwrite": read_after_overwrite,
    "base-of-the-view": base_of_the_view,
}
