"""The wrong answers that ONNX Runtime's known faults give."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from opparity.harness.backend import Computation, Models
from opparity.harness.backends._fusions import misread, usual_norm
from opparity.ops.case import Case
from opparity.ops.oracle.expected import Expected, expect
from opparity.ops.spatial.pool import Pool


def padded_without_dilation(c: Computation) -> Sequence[Expected]:
    """A pad below zero crops. Halves are rounded toward zero."""
    op, x = c.case.op, c.values[0]
    assert isinstance(op, Pool)
    extents = np.array(x.shape[2:])
    total = (extents - 1) // op.strides * op.strides + op.kernel - extents
    before = ((total + (c.facts["fields"]["auto_pad"] == "SAME_LOWER")) / 2).astype(int)
    kept = map(slice, np.maximum(-before, 0), extents + np.minimum(total - before, 0))
    x, pads = x[(slice(None), slice(None), *kept)], np.maximum([*before, *(total - before)], 0)
    tensor = dataclasses.replace(c.case.inputs[0], shape=x.shape)
    return expect(Case.of(dataclasses.replace(op, pads=tuple(pads.tolist())), [tensor]), [x])


MODELS: Models = {
    "padded-without-dilation": padded_without_dilation,
    "usual-norm": misread(usual_norm),
}
