"""Implementations of the losses."""

import dataclasses

import numpy as np

from opparity.ops.losses.distance_losses import HuberLoss, L1Loss, MseLoss, SmoothL1Loss
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.losses.pointwise import PointwiseLoss
from opparity.ops.losses.probability_losses import (
    BinaryCrossEntropy,
    BinaryCrossEntropyWithLogits,
    BinaryLoss,
    KlDiv,
)
from opparity.ops.mutants import honest, mutant
from opparity.ops.mutants.arithmetic import running_sum, tf32
from opparity.ops.tensor import Array, Tensor

BINARY = (BinaryCrossEntropy, BinaryCrossEntropyWithLogits)
POINTWISE = (L1Loss, MseLoss, SmoothL1Loss, HuberLoss, KlDiv, *BINARY)


def reduced(op: PointwiseLoss, losses: Array) -> Array:
    """By a running sum, times a reciprocal."""
    if op.reduction == "none":
        return losses
    return running_sum(np.ravel(losses)) * np.float32(1 / op.divisor(Tensor(np.shape(losses))))


@honest(L1Loss)
def larger_minus_smaller(op: L1Loss, x: Array, target: Array) -> Array:
    return reduced(op, np.maximum(x, target) - np.minimum(x, target))


@honest(MseLoss)
def difference_times_itself(op: MseLoss, x: Array, target: Array) -> Array:
    return reduced(op, (target - x) * (target - x))


@honest(SmoothL1Loss)
def scaled_quadratic_part_plus_excess(op: SmoothL1Loss, x: Array, target: Array) -> Array:
    distance = np.abs(x - target)
    near = np.minimum(distance, op.beta)
    return reduced(op, near * near * (0.5 / (op.beta or 1)) + (distance - near))


@honest(NllLoss)
def product_with_one_hot_rows(op: NllLoss, x: Array, labels: Array, *weight: Array) -> Array:
    classes = np.arange(x.shape[1])
    hot = (labels[..., None] == classes) & (classes != op.ignore_index)
    weights = hot * (weight[0] if weight else np.float32(1))
    losses = -(np.moveaxis(x, 1, -1) * weights).sum(-1)
    if op.reduction == "none":
        return np.asarray(losses)
    divisor = running_sum(weights.ravel()) if op.reduction == "mean" else 1
    return running_sum(losses.ravel()) / divisor


@mutant(*POINTWISE, NllLoss)
def input_in_ten_bits(op: PointwiseLoss | NllLoss, x: Array, *rest: Array) -> Array:
    return op.reference(tf32(x), *rest)


@mutant(*POINTWISE)
def mean_over_the_batch_only(op: PointwiseLoss, *values: Array) -> Array:
    if op.reduction == "mean":
        op = dataclasses.replace(op, reduction="batchmean")
    return op.reference(*values)


@mutant(MseLoss)
def square_expanded(op: MseLoss, x: Array, target: Array) -> Array:
    return op.reduce(x * x - 2 * x * target + target * target)


@honest(HuberLoss)
def quadratic_part_plus_excess(op: HuberLoss, x: Array, target: Array) -> Array:
    distance = np.abs(x - target)
    near = np.minimum(distance, op.delta)
    return reduced(op, 0.5 * near * near + op.delta * (distance - near))


@mutant(HuberLoss)
def taken_for_smooth_l1(op: HuberLoss, *values: Array) -> Array:
    return SmoothL1Loss(op.reduction, op.delta).reference(*values)


@mutant(SmoothL1Loss)
def beta_ignored(op: SmoothL1Loss, *values: Array) -> Array:
    return SmoothL1Loss(op.reduction).reference(*values)


@honest(KlDiv)
def two_products(op: KlDiv, x: Array, target: Array) -> Array:
    t, log_t = op.target_and_log(target)
    return reduced(op, t * log_t - t * x)


@mutant(KlDiv)
def zero_target_unguarded(op: KlDiv, x: Array, target: Array) -> Array:
    return op.reduce(op.losses(x, target) if op.log_target else target * (np.log(target) - x))


@mutant(KlDiv)
def log_target_ignored(op: KlDiv, *values: Array) -> Array:
    return KlDiv(op.reduction).reference(*values)


@honest(BinaryCrossEntropy)
def log_of_a_difference(op: BinaryCrossEntropy, x: Array, t: Array, *weights: Array) -> Array:
    losses = (t - 1) * np.log(1 - x) - t * np.log(x)
    return reduced(op, losses * weights[0] if op.weighted else losses)


@mutant(BinaryCrossEntropy)
def generous_epsilon(op: BinaryCrossEntropy, x: Array, *rest: Array) -> Array:
    return op.reference(np.clip(x, 1e-4, 1 - 1e-4), *rest)


@mutant(*BINARY)
def mean_over_the_weights(op: BinaryLoss, *values: Array) -> Array:
    y = op.reference(*values)
    return np.asarray(y / values[2].mean()) if op.weighted and op.reduction == "mean" else y


@mutant(*BINARY)
def targets_taken_as_hard(op: BinaryLoss, x: Array, target: Array, *weights: Array) -> Array:
    return op.reference(x, np.round(target), *weights)


@honest(BinaryCrossEntropyWithLogits)
def one_softplus(op: BinaryCrossEntropyWithLogits, *values: Array) -> Array:
    (x, t, *_), (w, p) = values, op.factors(values)
    softplus = np.maximum(-x, 0) + np.log(1 + np.exp(-np.abs(x)))
    return reduced(op, w * ((1 - t) * x + (1 + (p - 1) * t) * softplus))


@mutant(BinaryCrossEntropyWithLogits)
def sigmoid_then_log(op: BinaryCrossEntropyWithLogits, *values: Array) -> Array:
    (x, t, *_), (w, p) = values, op.factors(values)
    s = 1 / (1 + np.exp(-x))
    return op.reduce(-w * (p * t * np.log(s) + (1 - t) * np.log(1 - s)))


@mutant(BinaryCrossEntropyWithLogits)
def pos_weight_on_both_terms(op: BinaryCrossEntropyWithLogits, *values: Array) -> Array:
    w, p = op.factors(values)
    return op.reduce(w * p * BinaryCrossEntropyWithLogits("none").losses(*values[:2]))


def nll_sum(op: NllLoss, *values: Array) -> Array:
    return NllLoss("sum", op.ignore_index).reference(*values)


@mutant(NllLoss)
def mean_counts_ignored_samples(op: NllLoss, x: Array, labels: Array, *weight: Array) -> Array:
    if op.reduction != "mean" or weight:
        return op.reference(x, labels, *weight)
    return nll_sum(op, x, labels) / labels.size


@mutant(NllLoss)
def mean_ignores_the_weights(op: NllLoss, x: Array, labels: Array, *weight: Array) -> Array:
    if op.reduction != "mean":
        return op.reference(x, labels, *weight)
    return nll_sum(op, x, labels, *weight) / np.count_nonzero(labels != op.ignore_index)


@mutant(NllLoss)
def only_strays_ignored(op: NllLoss, x: Array, *rest: Array) -> Array:
    is_class = op.ignore_index in range(x.shape[1])
    return (NllLoss(op.reduction) if is_class else op).reference(x, *rest)
