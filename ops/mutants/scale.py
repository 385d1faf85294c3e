"""Implementations of scale, bias_add and prelu, whose parameters follow an axis."""

import math
from dataclasses import replace

import numpy as np

from opparity.ops.binary.scale import BiasAdd, Scale
from opparity.ops.mutants import honest, mutant
from opparity.ops.mutants.arithmetic import tf32
from opparity.ops.tensor import Array
from opparity.ops.unary.prelu import PReLU


def sloped(x: Array, slope: Array) -> Array:
    return np.asarray(x.swapaxes(1, -1) * slope).swapaxes(1, -1)


@honest(Scale, BiasAdd)
def outer_and_inner_loops(op: Scale | BiasAdd, x: Array, *parameters: Array) -> Array:
    rows = x.reshape(math.prod(x.shape[: op.axis]), parameters[0].size, -1)
    columns = [parameter.reshape(-1, 1) for parameter in parameters]
    if isinstance(op, Scale):
        rows = rows * columns.pop(0)
    return (rows + columns[0] if columns else rows).reshape(x.shape)


@honest(PReLU)
def sum_of_the_two_sides(op: PReLU, x: Array, slope: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + sloped(np.minimum(x, 0), slope))


@mutant(Scale, BiasAdd, PReLU)
def ten_bit_parameters(op: Scale | BiasAdd | PReLU, x: Array, *parameters: Array) -> Array:
    return op.reference(x, *map(tf32, parameters))


@mutant(Scale, BiasAdd)
def always_the_channel_axis(op: Scale | BiasAdd, x: Array, *parameters: Array) -> Array:
    moved = replace(op, axis=1)
    fits = moved.covered(x.shape, parameters[0].ndim) == parameters[0].shape
    return (moved if fits else op).reference(x, *parameters)


@mutant(Scale)
def bias_added_before_the_scale(op: Scale, x: Array, scale: Array, *bias: Array) -> Array:
    return op.reference(x, scale, *(b * scale for b in bias))


@mutant(Scale)
def no_bias_with_a_fed_scale(op: Scale, *values: Array) -> Array:
    return op.reference(*(values if op.stored else values[:2]))


@mutant(PReLU)
def larger_of_the_two_sides(op: PReLU, x: Array, slope: Array) -> Array:
    return np.asarray(np.maximum(x, sloped(x, slope)))


@mutant(PReLU)
def first_slope_for_all(op: PReLU, x: Array, slope: Array) -> Array:
    return op.reference(x, slope[:1])
