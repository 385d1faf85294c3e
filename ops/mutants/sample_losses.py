"""Implementations of the losses that are written as formulas."""

import itertools
from dataclasses import replace

import numpy as np

from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.losses.margin_losses import (
    CosineEmbeddingLoss,
    HingeEmbeddingLoss,
    MarginLoss,
    MarginRankingLoss,
    MultilabelMarginLoss,
    MultiMarginLoss,
    TripletMarginLoss,
)
from opparity.ops.losses.sample_losses import (
    MultilabelSoftMarginLoss,
    PoissonNllLoss,
    SampleLoss,
    SoftMarginLoss,
)
from opparity.ops.mutants import honest, mutant
from opparity.ops.operator import Arrays
from opparity.ops.tensor import Array

MARGINS = (
    CosineEmbeddingLoss,
    HingeEmbeddingLoss,
    MarginRankingLoss,
    MultiMarginLoss,
    TripletMarginLoss,
)
OTHERS = (CtcLoss, MultilabelMarginLoss, MultilabelSoftMarginLoss, PoissonNllLoss, SoftMarginLoss)


def reduced(op: SampleLoss, losses: Array) -> Array:
    return np.asarray(losses if op.reduction == "none" else getattr(np, op.reduction)(losses))


@mutant(*MARGINS, *OTHERS)
def summed_for_a_mean(op: SampleLoss, *values: Array) -> Arrays:
    return (replace(op, reduction="sum") if op.reduction == "mean" else op).reference(*values)


@mutant(*MARGINS)
def margin_ignored(op: MarginLoss, *values: Array) -> Arrays:
    return replace(op, margin=1.0).reference(*values)


@honest(SoftMarginLoss)
def by_logaddexp(op: SoftMarginLoss, x: Array, t: Array) -> Array:
    return reduced(op, np.logaddexp(0, -t * x))


@mutant(SoftMarginLoss)
def overflowing(op: SoftMarginLoss, x: Array, t: Array) -> Array:
    return reduced(op, np.log1p(np.exp(-t * x)))


@honest(MultilabelSoftMarginLoss)
def with_one_softplus(op: MultilabelSoftMarginLoss, x: Array, t: Array) -> Array:
    return reduced(op, (np.logaddexp(0, x) - t * x).mean(1))


@mutant(MultilabelSoftMarginLoss)
def misses_left_out(op: MultilabelSoftMarginLoss, x: Array, t: Array) -> Array:
    return reduced(op, (t * np.logaddexp(0, -x)).mean(1))


@honest(PoissonNllLoss)
def with_one_log(op: PoissonNllLoss, x: Array, t: Array) -> Array:
    stirling = (t + 0.5) * np.log(t) - t + 0.9189385
    return reduced(op, np.exp(x) - t * x + np.where(op.full & (t > 1), stirling, 0))


@mutant(PoissonNllLoss)
def stirling_from_one_on(op: PoissonNllLoss, x: Array, t: Array) -> Arrays:
    return op.reference(x, np.where(t == 1, np.nextafter(t, 2), t))


@honest(MarginRankingLoss)
def expanded(op: MarginRankingLoss, a: Array, b: Array, t: Array) -> Array:
    return reduced(op, np.maximum(t * b + op.margin - t * a, 0))


@honest(HingeEmbeddingLoss)
def by_where(op: HingeEmbeddingLoss, x: Array, labels: Array) -> Array:
    return reduced(op, np.where(labels > 0, x, np.maximum(op.margin - x, 0)))


@honest(CosineEmbeddingLoss)
def without_a_guard(op: CosineEmbeddingLoss, a: Array, b: Array, labels: Array) -> Array:
    cosine = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return reduced(op, np.where(labels > 0, 1 - cosine, np.maximum(cosine - op.margin, 0)))


@honest(TripletMarginLoss)
def by_norms(op: TripletMarginLoss, *values: Array) -> Array:
    pairs = itertools.combinations(values, 2)
    near, far, other = (np.linalg.norm(a - b + 1e-6, op.p, 1) for a, b in pairs)
    return reduced(op, np.maximum(op.margin + near - np.minimum(far, other if op.swap else far), 0))


@mutant(TripletMarginLoss)
def never_swapped(op: TripletMarginLoss, *values: Array) -> Arrays:
    return replace(op, swap=False).reference(*values)


@honest(MultiMarginLoss)
def row_by_row(op: MultiMarginLoss, x: Array, labels: Array) -> Array:
    gaps = [np.delete(row, at) - row[at] + op.margin for row, at in zip(x, labels, strict=True)]
    return reduced(op, (np.maximum(gaps, 0) ** op.p).sum(1) / x.shape[1])


@honest(MultilabelMarginLoss)
def pair_by_pair(op: MultilabelMarginLoss, x: Array, labels: Array) -> Array:
    losses = np.zeros(len(x), np.float32)
    for n, row in enumerate(x):
        own = list(itertools.takewhile(lambda label: label >= 0, labels[n]))
        for j, i in itertools.product(own, set(range(len(row))).difference(own)):
            losses[n] += max(0, row[i] - row[j] + 1)
    return reduced(op, losses / x.shape[1])


@mutant(MultilabelMarginLoss)
def reads_past_the_end(op: MultilabelMarginLoss, x: Array, labels: Array) -> Arrays:
    return op.reference(x, np.sort(labels)[:, ::-1])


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
    return reduced(op, np.array(losses))


@honest(CtcLoss)
def from_the_last_frame(op: CtcLoss, x: Array, labels: Array) -> Array:
    return backwards(op, x, labels, skips_any_blank=False)


@mutant(CtcLoss)
def repeats_need_no_blank(op: CtcLoss, x: Array, labels: Array) -> Array:
    return backwards(op, x, labels, skips_any_blank=True)
