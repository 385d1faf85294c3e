"""How far MindSpore's known faults can move each element."""

from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Extra
from opparity.harness.backends._narrowing import through_float64
from opparity.ops.case import Case
from opparity.ops.conv_transpose import ConvTranspose
from opparity.ops.oracle import Expected
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy, surprise
from opparity.ops.tensor import Array

UNDERFLOW = 87
"""exp of less than minus this is near float32's smallest normal number."""


def underflowing_softmax(case: Case, values: Sequence[Array], y: Expected) -> float:
    """Anything, if a label's probability underflows."""
    assert isinstance(case.op, SoftmaxCrossEntropy)
    logits = values[0].astype(np.float64)
    losses = case.op.targets(logits, values[1]) * surprise(logits)
    return np.inf if losses.max() > UNDERFLOW else 0.0


def output_padding(case: Case, values: Sequence[Array], y: Expected) -> Array:
    """The whole value, at the positions that `output_padding` adds."""
    assert isinstance(case.op, ConvTranspose)
    extra = np.abs(y.value)
    extra[(..., *(slice(-added or None) for added in case.op.output_padding))] = 0
    return np.asarray(extra)


CEILINGS: dict[str, Extra] = {
    "through-float64": through_float64,
    "underflowing-softmax": underflowing_softmax,
    "output-padding": output_padding,
}
