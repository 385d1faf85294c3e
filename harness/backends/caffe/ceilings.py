"""How far Caffe's known faults can move each element."""

from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.harness.backends._ceilings import running_sum
from opparity.harness.backends._special import SPECIAL
from opparity.ops.case import Case
from opparity.ops.norms.lrn import Lrn
from opparity.ops.oracle.expected import Expected
from opparity.ops.oracle.gradients import LARGEST_COTANGENT
from opparity.ops.reductions.softmax import neg_log_softmax
from opparity.ops.rounding import TINY, U
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy
from opparity.ops.tensor import Array


def capped_loss(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """What the samples' losses have above -log(FLT_MIN)."""
    assert isinstance(case.op, SoftmaxCrossEntropy)
    logits, labels = values[0].astype(np.float64), values[1]
    above = np.maximum(neg_log_softmax(logits) + np.log(TINY), 0)
    return np.nan_to_num(case.op.reduce((case.op.targets(logits, labels) * above).sum(1), labels))


def lrn_backward_sum(case: Case, values: Sequence[Array], dx: Expected) -> Array:
    """LRN's backward pass reads the bases of one running sum, and keeps another of dy y / base."""
    assert isinstance(case.op, Lrn)
    op, x = case.op, np.abs(values[0].astype(np.float64))
    base, drift = op.base(x), running_sum(case, values, Expected(np.ones(x.shape), None))
    terms = LARGEST_COTANGENT * x * base ** (-op.beta - 1)
    lost = terms * ((1 + drift) ** (1 + 1 / op.beta) - 1 + 4 * U)
    of_sum = 2 * abs(op.alpha * op.beta) / op.size * lost.sum(1, keepdims=True)
    # A base that may not be positive gives a NaN, even times zero, and that spoils the whole sum.
    through_sum = np.where(np.isfinite(of_sum), x * of_sum, np.inf)
    return through_sum + LARGEST_COTANGENT * base**-op.beta * drift


CEILINGS: dict[str, Extra] = {
    **SPECIAL,
    "capped-loss": capped_loss,
    "lrn-backward-sum": lrn_backward_sum,
}
