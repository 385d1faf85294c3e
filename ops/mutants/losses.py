"""Implementations of the losses."""

import itertools
from dataclasses import replace

import numpy as np

from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.losses.distance_losses import HuberLoss, L1Loss, MseLoss, SmoothL1Loss
from opparity.ops.losses.margin_losses import (
    CosineEmbeddingLoss,
    HingeEmbeddingLoss,
    MarginRankingLoss,
    MultilabelMarginLoss,
    MultiMarginLoss,
    TripletMarginLoss,
)
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.losses.pointwise import PointwiseLoss
from opparity.ops.losses.probability_losses import (
    BinaryCrossEntropy,
    BinaryCrossEntropyWithLogits,
    BinaryLoss,
    KlDiv,
)
from opparity.ops.losses.sample_losses import (
    MultilabelSoftMarginLoss,
    PoissonNllLoss,
    SampleLoss,
    SoftMarginLoss,
)
from opparity.ops.mutants import honest, misread, mutant, wrong_attributes, wrong_inputs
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


@mutant(MseLoss)
def square_expanded(op: MseLoss, x: Array, target: Array) -> Array:
    return op.reduce(x * x - 2 * x * target + target * target)


@honest(HuberLoss)
def quadratic_part_plus_excess(op: HuberLoss, x: Array, target: Array) -> Array:
    distance = np.abs(x - target)
    near = np.minimum(distance, op.delta)
    return reduced(op, 0.5 * near * near + op.delta * (distance - near))


@honest(KlDiv)
def two_products(op: KlDiv, x: Array, target: Array) -> Array:
    t, log_t = op.target_and_log(target)
    return reduced(op, t * log_t - t * x)


@mutant(KlDiv)
def zero_target_unguarded(op: KlDiv, x: Array, target: Array) -> Array:
    return op.reduce(op.losses(x, target) if op.log_target else target * (np.log(target) - x))


@honest(BinaryCrossEntropy)
def log_of_a_difference(op: BinaryCrossEntropy, x: Array, t: Array, *weights: Array) -> Array:
    losses = (t - 1) * np.log(1 - x) - t * np.log(x)
    return reduced(op, losses * weights[0] if op.weighted else losses)


@mutant(*BINARY)
def mean_over_the_weights(op: BinaryLoss, *values: Array) -> Array:
    y = op.reference(*values)
    return np.asarray(y / values[2].mean()) if op.weighted and op.reduction == "mean" else y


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


@mutant(NllLoss)
def mean_counts_ignored_samples(op: NllLoss, x: Array, labels: Array, *weight: Array) -> Array:
    if op.reduction != "mean" or weight:
        return op.reference(x, labels, *weight)
    return replace(op, reduction="sum").reference(x, labels) / labels.size


@mutant(NllLoss)
def mean_ignores_the_weights(op: NllLoss, x: Array, labels: Array, *weight: Array) -> Array:
    if op.reduction != "mean":
        return op.reference(x, labels, *weight)
    count = np.count_nonzero(labels != op.ignore_index)
    return replace(op, reduction="sum").reference(x, labels, *weight) / count


@mutant(NllLoss)
def only_strays_ignored(op: NllLoss, x: Array, *rest: Array) -> Array:
    is_class = op.ignore_index in range(x.shape[1])
    return (NllLoss(op.reduction) if is_class else op).reference(x, *rest)


MARGINS = (
    CosineEmbeddingLoss,
    HingeEmbeddingLoss,
    MarginRankingLoss,
    MultiMarginLoss,
    TripletMarginLoss,
)


OTHERS = (CtcLoss, MultilabelMarginLoss, MultilabelSoftMarginLoss, PoissonNllLoss, SoftMarginLoss)


def reduced_by_numpy(op: SampleLoss, losses: Array) -> Array:
    return np.asarray(losses if op.reduction == "none" else getattr(np, op.reduction)(losses))


@honest(SoftMarginLoss)
def by_logaddexp(op: SoftMarginLoss, x: Array, t: Array) -> Array:
    return reduced_by_numpy(op, np.logaddexp(0, -t * x))


@mutant(SoftMarginLoss)
def overflowing(op: SoftMarginLoss, x: Array, t: Array) -> Array:
    return reduced_by_numpy(op, np.log1p(np.exp(-t * x)))


@honest(MultilabelSoftMarginLoss)
def with_one_softplus(op: MultilabelSoftMarginLoss, x: Array, t: Array) -> Array:
    return reduced_by_numpy(op, (np.logaddexp(0, x) - t * x).mean(1))


@mutant(MultilabelSoftMarginLoss)
def misses_left_out(op: MultilabelSoftMarginLoss, x: Array, t: Array) -> Array:
    return reduced_by_numpy(op, (t * np.logaddexp(0, -x)).mean(1))


@honest(PoissonNllLoss)
def with_one_log(op: PoissonNllLoss, x: Array, t: Array) -> Array:
    stirling = (t + 0.5) * np.log(t) - t + 0.9189385
    return reduced_by_numpy(op, np.exp(x) - t * x + np.where(op.full & (t > 1), stirling, 0))


@honest(MarginRankingLoss)
def expanded(op: MarginRankingLoss, a: Array, b: Array, t: Array) -> Array:
    return reduced_by_numpy(op, np.maximum(t * b + op.margin - t * a, 0))


@honest(HingeEmbeddingLoss)
def by_where(op: HingeEmbeddingLoss, x: Array, labels: Array) -> Array:
    return reduced_by_numpy(op, np.where(labels > 0, x, np.maximum(op.margin - x, 0)))


@honest(CosineEmbeddingLoss)
def without_a_guard(op: CosineEmbeddingLoss, a: Array, b: Array, labels: Array) -> Array:
    cosine = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return reduced_by_numpy(op, np.where(labels > 0, 1 - cosine, np.maximum(cosine - op.margin, 0)))


@honest(TripletMarginLoss)
def by_norms(op: TripletMarginLoss, *values: Array) -> Array:
    pairs = itertools.combinations(values, 2)
    near, far, other = (np.linalg.norm(a - b + 1e-6, op.p, 1) for a, b in pairs)
    return reduced_by_numpy(
        op, np.maximum(op.margin + near - np.minimum(far, other if op.swap else far), 0)
    )


@honest(MultiMarginLoss)
def row_by_row(op: MultiMarginLoss, x: Array, labels: Array) -> Array:
    gaps = [np.delete(row, at) - row[at] + op.margin for row, at in zip(x, labels, strict=True)]
    return reduced_by_numpy(op, (np.maximum(gaps, 0) ** op.p).sum(1) / x.shape[1])


@honest(MultilabelMarginLoss)
def pair_by_pair(op: MultilabelMarginLoss, x: Array, labels: Array) -> Array:
    losses = np.zeros(len(x), np.float32)
    for n, row in enumerate(x):
        own = list(itertools.takewhile(lambda label: label >= 0, labels[n]))
        for j, i in itertools.product(own, set(range(len(row))).difference(own)):
            losses[n] += max(0, row[i] - row[j] + 1)
    return reduced_by_numpy(op, losses / x.shape[1])


def backwards(op: CtcLoss, x: Array, labels: Array, skips_any_blank: bool) -> Array:
    losses = []
    for n, (frames, length) in enumerate(zip(op.frames, op.lengths, strict=True)):
        states = [0, *(state for label in labels[n, :length] for state in (label, 0))]
        ahead = np.full(len(states) + 2, -np.inf, np.float32)
        ahead[len(states) - 1] = 0
        for frame in x[frames - 1 :: -1, n]:
            for at, state in enumerate(states):
                skips = state and (skips_any_blank or states[at + 2 : at + 3] != [state])
                ahead[at] = frame[state] + np.logaddexp.reduce(ahead[at : at + 2 + bool(skips)])
        losses.append(-np.logaddexp(*ahead[:2]) / (length if op.reduction == "mean" else 1))
    return reduced_by_numpy(op, np.array(losses))


@honest(CtcLoss)
def from_the_last_frame(op: CtcLoss, x: Array, labels: Array) -> Array:
    return backwards(op, x, labels, skips_any_blank=False)


@mutant(CtcLoss)
def repeats_need_no_blank(op: CtcLoss, x: Array, labels: Array) -> Array:
    return backwards(op, x, labels, skips_any_blank=True)


wrong_attributes(HuberLoss, taken_for_smooth_l1=lambda op: SmoothL1Loss(op.reduction, op.delta))
wrong_attributes(SmoothL1Loss, beta_ignored=lambda op: SmoothL1Loss(op.reduction))
wrong_attributes(KlDiv, log_target_ignored=lambda op: KlDiv(op.reduction))
wrong_attributes(*MARGINS, *OTHERS, summed_for_a_mean=misread("reduction", "mean", "sum"))
wrong_attributes(*MARGINS, margin_ignored=lambda op: replace(op, margin=1.0))
wrong_attributes(TripletMarginLoss, never_swapped=lambda op: replace(op, swap=False))
wrong_inputs(*POINTWISE, NllLoss, input_in_ten_bits=lambda x, *rest: [tf32(x), *rest])
wrong_inputs(
    BinaryCrossEntropy, generous_epsilon=lambda x, *rest: [np.clip(x, 1e-4, 1 - 1e-4), *rest]
)
wrong_inputs(
    *BINARY, targets_taken_as_hard=lambda x, target, *weights: [x, np.round(target), *weights]
)
wrong_inputs(
    PoissonNllLoss, stirling_from_one_on=lambda x, t: [x, np.where(t == 1, np.nextafter(t, 2), t)]
)
wrong_inputs(
    MultilabelMarginLoss, reads_past_the_end=lambda x, labels: [x, np.sort(labels)[:, ::-1]]
)
wrong_attributes(*POINTWISE, mean_over_the_batch_only=misread("reduction", "mean", "batchmean"))
