"""How far Caffe's known faults can move each element."""

from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.harness.backends._ceilings import as_if
from opparity.harness.backends._special import SPECIAL
from opparity.ops.case import Case
from opparity.ops.oracle import Expected
from opparity.ops.rounding import TINY
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy, surprise
from opparity.ops.tensor import Array


def capped_loss(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """What the samples' losses have above -log(FLT_MIN)."""
    assert isinstance(case.op, SoftmaxCrossEntropy)
    logits, labels = values[0].astype(np.float64), values[1]
    above = np.maximum(surprise(logits) + np.log(TINY), 0)
    return np.nan_to_num(case.op.reduce((case.op.targets(logits, labels) * above).sum(1), labels))


CEILINGS: dict[str, Extra] = {
    **SPECIAL,
    "capped-loss": capped_loss,
    "k-of-one": as_if(lambda case: {"k": 1.0}),
}
