"""The wrong answers of OpenCV's ONNX importer."""

import numpy as np

from opparity.harness.backend import Computation, Models
from opparity.ops.oracle.expected import Expected
from opparity.ops.sequence.fourier import Dft


def inverse_of_packed_spectrum(c: Computation) -> list[Expected]:
    """N numbers hold re(0), re(1), im(1) and so on. Their N reals fill half of the output."""
    op, [y] = c.case.op, c.outputs
    assert isinstance(op, Dft)
    assert y.bound is not None
    n, given = op.length, np.moveaxis(c.values[0][..., 0], op.axis, -1)[..., : op.length]
    parts = np.zeros((*given.shape[:-1], 2 * n + 2))
    parts[..., 0], parts[..., 2 : given.shape[-1] + 1] = given[..., 0], given[..., 1:]
    value, bound = np.zeros_like(parts[..., 2:]), np.full_like(parts[..., 2:], np.inf)
    value[..., :n] = np.fft.irfft(parts.view(complex), n)
    bound[..., :n] = 2 * np.moveaxis(y.bound[..., 0], op.axis, -1)  # each part counts twice
    pairs = (x.reshape(*given.shape[:-1], n, 2) for x in (value, bound))
    value, bound = (np.moveaxis(x, -2, op.axis) for x in pairs)
    return [Expected(value, bound)]


MODELS: Models = {"inverse-of-packed-spectrum": inverse_of_packed_spectrum}
