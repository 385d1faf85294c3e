"""Implementations of the distances of vectors, and of the rarer layers with weights."""

import itertools
from dataclasses import replace

import numpy as np

from opparity.ops.linear.distances import CosineSimilarity, PairwiseDistance, Pdist
from opparity.ops.linear.weighted_sums import Bilinear, ConvTbc, EmbeddingBag
from opparity.ops.mutants import honest, mutant
from opparity.ops.operator import Arrays
from opparity.ops.tensor import Array


@honest(PairwiseDistance)
def distance_by_norm(op: PairwiseDistance, a: Array, b: Array) -> Array:
    return np.asarray(np.linalg.norm(a + op.epsilon - b, op.p, -1), np.float32)


@mutant(PairwiseDistance)
def epsilon_subtracted(op: PairwiseDistance, a: Array, b: Array) -> Arrays:
    return op.reference(b, a)


@mutant(PairwiseDistance, Pdist)
def always_euclidean(op: PairwiseDistance | Pdist, *values: Array) -> Arrays:
    return replace(op, p=2.0).reference(*values)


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


@mutant(Bilinear)
def sides_swapped(op: Bilinear, a: Array, b: Array, *stored: Array) -> Arrays:
    return op.reference(b, a, *stored)


@mutant(Bilinear, ConvTbc)
def bias_dropped(op: Bilinear | ConvTbc, *values: Array) -> Arrays:
    return op.reference(*(x * (x.ndim > 1) for x in values))


@honest(EmbeddingBag)
def bag_by_bag(op: EmbeddingBag, indices: Array, table: Array) -> Array:
    return np.stack([getattr(np, op.mode)(table[bag], 0) for bag in indices])


@mutant(EmbeddingBag)
def always_summed(op: EmbeddingBag, *values: Array) -> Arrays:
    return EmbeddingBag("sum").reference(*values)


@mutant(EmbeddingBag)
def last_index_dropped(op: EmbeddingBag, indices: Array, table: Array) -> Arrays:
    return op.reference(indices[:, :-1], table)


@honest(ConvTbc)
def by_windows(op: ConvTbc, x: Array, weight: Array, bias: Array) -> Array:
    padded = np.pad(x, [(op.pad, op.pad), (0, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, len(weight), 0)
    return np.asarray(np.einsum("tnck,kcm->tnm", windows, weight) + bias)


@mutant(ConvTbc)
def kernel_flipped(op: ConvTbc, x: Array, weight: Array, bias: Array) -> Arrays:
    return op.reference(x, weight[::-1], bias)
