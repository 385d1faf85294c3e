"""The wrong answers that ONNX Runtime's known faults give."""

import dataclasses
from collections.abc import Sequence

from opparity.harness.backend import Computation, Models
from opparity.harness.backends._fusions import misread, usual_norm
from opparity.ops.case import Case
from opparity.ops.oracle.expected import Expected, expect
from opparity.ops.spatial.pool import MaxPool


def padded_without_dilation(c: Computation) -> Sequence[Expected]:
    op, x = c.case.op, c.values[0]
    assert isinstance(op, MaxPool)
    window = dataclasses.replace(op.window, dilations=(1,) * len(op.kernel))
    pads = window.same_pads(x.shape[2:], c.facts["fields"]["auto_pad"] == "SAME_LOWER")
    return expect(Case.of(dataclasses.replace(op, pads=pads), c.case.inputs), c.values)


MODELS: Models = {
    "padded-without-dilation": padded_without_dilation,
    "usual-norm": misread(usual_norm),
}
