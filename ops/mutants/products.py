"""Implementations of transposed convolution and of the matrix products."""

import dataclasses

import numpy as np

from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.mutants import honest, mutant
from opparity.ops.mutants.arithmetic import bfloat16, lane_sum, running_sum
from opparity.ops.mutants.conv import matrix_product
from opparity.ops.operator import Arrays, Operator
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.tensor import Array

PRODUCTS = (ConvTranspose, InnerProduct, Matmul)


@honest(ConvTranspose)
def convolution_of_the_spread_input(
    op: ConvTranspose, x: Array, weight: Array, *bias: Array
) -> Array:
    window = op.window(weight.shape)
    axes = zip(x.shape[2:], op.strides, op.output_padding, strict=True)
    spread = np.zeros((*x.shape[:2], *((n - 1) * s + 1 + extra for n, s, extra in axes)), x.dtype)
    spread[:, :, *next(window.cuts(x.shape[2:]))] = x
    filters = weight.reshape(op.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    filters = np.flip(filters.reshape(-1, *filters.shape[2:]), tuple(range(2, x.ndim)))
    full = tuple(span - 1 for span in window.spans)
    conv = Conv((1,) * len(full), full * 2, op.dilations, op.groups)
    y = matrix_product(conv, spread, filters, *bias)
    return y[:, :, *(slice(before, -after or None) for before, after in window.pad_pairs)]


@honest(InnerProduct)
def one_feature_after_another(op: InnerProduct, x: Array, weight: Array, *bias: Array) -> Array:
    terms = x.reshape(*x.shape[: op.axis], -1, 1) * (weight if op.transpose else weight.T)
    return np.asarray(running_sum(np.moveaxis(terms, -2, 0)) + sum(bias))


@honest(Matmul)
def blocks_in_lanes(op: Matmul, a: Array, b: Array) -> Array:
    a = a.swapaxes(-1, -2) if op.transpose_a else a
    b = b.swapaxes(-1, -2) if op.transpose_b else b
    columns = np.array_split(a, min(64, a.shape[-1]), -1)
    rows = np.array_split(b, len(columns), max(0, b.ndim - 2))
    return lane_sum(np.stack([left @ right for left, right in zip(columns, rows, strict=True)]))


@mutant(*PRODUCTS)
def bfloat16_inputs(op: Operator, *values: Array) -> Arrays:
    return op.reference(*map(bfloat16, values))


@mutant(ConvTranspose, InnerProduct)
def bias_dropped(op: Operator, x: Array, weight: Array, *bias: Array) -> Arrays:
    return op.reference(x, weight)


@mutant(ConvTranspose)
def flipped_kernel(op: ConvTranspose, x: Array, weight: Array, *bias: Array) -> Array:
    return op.reference(x, np.flip(weight, tuple(range(2, x.ndim))), *bias)


@mutant(ConvTranspose)
def weight_stored_filters_first(op: ConvTranspose, x: Array, weight: Array, *bias: Array) -> Array:
    return op.reference(x, weight.swapaxes(0, 1).reshape(weight.shape), *bias)


@mutant(ConvTranspose)
def output_padding_holds_only_zeros(op: ConvTranspose, *values: Array) -> Array:
    y = dataclasses.replace(op, output_padding=(0,) * len(op.strides)).reference(*values)
    return np.pad(y, [(0, extra) for extra in (0, 0, *op.output_padding)])


@mutant(InnerProduct)
def transpose_ignored(op: InnerProduct, x: Array, weight: Array, *bias: Array) -> Array:
    if op.transpose:
        weight = weight.reshape(weight.shape[::-1]).T
    return op.reference(x, weight, *bias)


@mutant(InnerProduct)
def flattened_channels_last(op: InnerProduct, x: Array, *weights: Array) -> Array:
    return op.reference(np.moveaxis(x, op.axis, -1), *weights)


@mutant(Matmul)
def reshaped_instead_of_transposed(op: Matmul, *values: Array) -> Array:
    flags = zip(values, (op.transpose_a, op.transpose_b), strict=True)
    return Matmul().reference(*(v.reshape(v.swapaxes(-1, -2).shape) if t else v for v, t in flags))


@mutant(Matmul)
def first_matrix_of_the_batch_reused(op: Matmul, a: Array, b: Array) -> Array:
    return op.reference(a, np.broadcast_to(b[(0,) * (b.ndim - 2)], b.shape))
