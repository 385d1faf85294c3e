"""Implementations of the gated linear unit."""

import numpy as np

from opparity.ops.mutants import honest, mutant
from opparity.ops.tensor import Array
from opparity.ops.unary.glu import GLU


@honest(GLU)
def divided_by_one_plus_exp(op: GLU, x: Array) -> Array:
    a, b = np.split(x, 2, op.axis)
    return np.asarray(a / (1 + np.exp(-b)))


@mutant(GLU)
def halves_swapped(op: GLU, x: Array) -> Array:
    return op.reference(np.roll(x, x.shape[op.axis] // 2, op.axis))


@mutant(GLU)
def halves_interleaved(op: GLU, x: Array) -> Array:
    return op.reference(x.take(np.arange(x.shape[op.axis]).reshape(-1, 2).T.ravel(), op.axis))
