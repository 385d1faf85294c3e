"""The oracle's answer for inputs that a test writes out."""

import numpy as np

from opparity.ops.case import Case
from opparity.ops.oracle.expected import expect
from opparity.ops.tensor import Tensor


def right(op, *inputs):
    """The only output. Lists and numbers stand for float32 arrays."""
    values = [x if isinstance(x, np.ndarray) else np.array(x, np.float32) for x in inputs]
    case = Case.of(op, [Tensor(x.shape, x.dtype.name) for x in values])
    assert case.invalid is None
    (expected,) = expect(case, values)
    assert expected.value.shape == case.outputs[0].shape
    return expected.value
