"""Implementations of the matrix products, the other sums of products and the distances."""

import itertools
from dataclasses import replace

import numpy as np

from opparity.ops.linear.distances import CosineSimilarity, PairwiseDistance, Pdist
from opparity.ops.linear.einsum import Einsum
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.linear.weighted_sums import Bilinear, ConvTbc, EmbeddingBag
from opparity.ops.mutants import honest, mutant, wrong_attributes, wrong_inputs
from opparity.ops.mutants.arithmetic import bfloat16, lane_sum, running_sum
from opparity.ops.operator import Arrays
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.tensor import Array

PRODUCTS = (ConvTranspose, InnerProduct, Matmul)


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


@honest(PairwiseDistance)
def distance_by_norm(op: PairwiseDistance, a: Array, b: Array) -> Array:
    return np.asarray(np.linalg.norm(a + op.epsilon - b, op.p, -1), np.float32)


@honest(Pdist)
def pair_by_pair(op: Pdist, x: Array) -> Array:
    return np.array([np.linalg.norm(a - b, op.p) for a, b in itertools.combinations(x, 2)], "f4")


@mutant(Pdist)
def lower_triangle(op: Pdist, x: Array) -> Array:
    first, second = np.tril_indices(len(x), -1)
    return np.asarray(np.linalg.norm(x[first] - x[second], op.p, 1))


@honest(CosineSimilarity)
def of_unit_vectors(op: CosineSimilarity, *values: Array) -> Array:
    a, b = (x / np.maximum(np.linalg.norm(x, 2, op.axis, True), op.epsilon) for x in values)
    return np.asarray((a * b).sum(op.axis))


@mutant(CosineSimilarity)
def unguarded(op: CosineSimilarity, a: Array, b: Array) -> Array:
    return np.asarray((a * b).sum(op.axis) / np.sqrt((a * a).sum(op.axis) * (b * b).sum(op.axis)))


@mutant(CosineSimilarity)
def centred(op: CosineSimilarity, *values: Array) -> Arrays:
    return op.reference(*(x - x.mean(op.axis, keepdims=True) for x in values))


@honest(Bilinear)
def one_side_first(op: Bilinear, a: Array, b: Array, weight: Array, *bias: Array) -> Array:
    return np.asarray(sum(bias, ((a @ weight) * b).sum(2).T))


@honest(EmbeddingBag)
def bag_by_bag(op: EmbeddingBag, indices: Array, table: Array) -> Array:
    return np.stack([getattr(np, op.mode)(table[bag], 0) for bag in indices])


@honest(ConvTbc)
def by_windows(op: ConvTbc, x: Array, weight: Array, bias: Array) -> Array:
    padded = np.pad(x, [(op.pad, op.pad), (0, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, len(weight), 0)
    return np.asarray(np.einsum("tnck,kcm->tnm", windows, weight) + bias)


@honest(Einsum)
def one_loop_for_all_labels(op: Einsum, *operands: Array) -> Array:
    return np.asarray(np.einsum(op.equation, *operands))


@mutant(Einsum)
def last_two_labels_swapped(op: Einsum, *operands: Array) -> Array:
    y = op.reference(*operands)
    return y.swapaxes(-1, -2).reshape(y.shape) if y.ndim > 1 else y


wrong_attributes(PairwiseDistance, always_euclidean=lambda op: replace(op, p=2.0))
wrong_attributes(Pdist, always_euclidean=lambda op: Pdist(2.0))
wrong_attributes(EmbeddingBag, always_summed=lambda op: EmbeddingBag("sum"))
wrong_inputs(*PRODUCTS, bfloat16_inputs=lambda *values: map(bfloat16, values))
wrong_inputs(PairwiseDistance, epsilon_subtracted=lambda a, b: [b, a])
wrong_inputs(Bilinear, sides_swapped=lambda a, b, *stored: [b, a, *stored])
wrong_inputs(Bilinear, ConvTbc, bias_dropped=lambda *values: (x * (x.ndim > 1) for x in values))
wrong_inputs(EmbeddingBag, last_index_dropped=lambda indices, table: [indices[:, :-1], table])
wrong_inputs(ConvTbc, kernel_flipped=lambda x, weight, bias: [x, weight[::-1], bias])
