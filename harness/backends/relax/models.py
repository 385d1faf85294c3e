"""The wrong answers of Relax's ONNX importer."""

import dataclasses

import numpy as np

from opparity.harness.backend import Computation, Models
from opparity.harness.backends import _models
from opparity.ops.case import Case
from opparity.ops.oracle.expected import Expected, expect
from opparity.ops.spatial.pool import MaxPool


def same_lower_floored(c: Computation) -> list[Expected]:
    """SAME_LOWER for an output whose extents are rounded down. A pad below zero crops."""
    op, [x] = c.case.op, c.values
    assert isinstance(op, MaxPool)
    extents = np.array(x.shape[2:])
    if not (extents // op.strides).all():
        return [Expected(np.zeros((*x.shape[:2], *extents // op.strides)), None)]
    reach = (np.array(op.kernel) - 1) * (op.dilations or 1) + 1
    total = (extents // op.strides - 1) * op.strides + reach - extents
    before, after = total - total // 2, total // 2
    kept = map(slice, np.maximum(-before, 0), extents + np.minimum(after, 0))
    x, pads = x[(slice(None), slice(None), *kept)], np.maximum([*before, *after], 0)
    tensor = dataclasses.replace(c.case.inputs[0], shape=x.shape)
    return expect(Case.of(dataclasses.replace(op, pads=tuple(pads.tolist())), [tensor]), [x])


MODELS: Models = {
    **_models.MODELS,
    "same-lower-floored": same_lower_floored,
    "padded-without-dilation": _models.padded_without_dilation,
}
