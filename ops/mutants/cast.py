"""Implementations of the conversion between dtypes."""

import numpy as np

from opparity.ops.mutants import honest, mutant
from opparity.ops.tensor import Array
from opparity.ops.unary.cast import Cast


@honest(Cast)
def direct(op: Cast, x: Array) -> Array:
    return x.astype(op.to)


@mutant(Cast)
def integers_rounded_down(op: Cast, x: Array) -> Array:
    return np.floor(x) if "int" in op.to else x


@mutant(Cast)
def bool_through_an_integer(op: Cast, x: Array) -> Array:
    return np.trunc(x) if op.to == "bool" else x


@mutant(Cast)
def everything_through_float32(op: Cast, x: Array) -> Array:
    return x.astype(np.float32)


@mutant(Cast)
def float16_ties_away_from_zero(op: Cast, x: Array) -> Array:
    return np.asarray(np.nextafter(x, 2 * x)) if op.to == "float16" else x


@mutant(Cast)
def float16_ties_away_from_zero_in_the_tail(op: Cast, x: Array) -> Array:
    y = x.copy()
    y.flat[-1] = float16_ties_away_from_zero(op, x).flat[-1]
    return y
