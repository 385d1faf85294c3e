"""One-hot encoding and the losses. ncnn does not train, so all are composed."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from opparity.harness.dialects.ncnn.axes import chosen, log_softmax, reduced, total
from opparity.harness.dialects.ncnn.builder import Blob, Net
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.ops.distance_losses import HuberLoss, L1Loss, MseLoss, SmoothL1Loss
from opparity.ops.loss import PointwiseLoss
from opparity.ops.nll_loss import NllLoss
from opparity.ops.one_hot import OneHot
from opparity.ops.probability_losses import BinaryCrossEntropy, BinaryCrossEntropyWithLogits, KlDiv
from opparity.ops.rounding import TINY
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy


def differs(whole: Blob, other: Blob | float) -> Blob:
    return abs(whole - other).above(0.5)


def hot(indices: Blob, depth: int, axis: int) -> Blob:
    """1 where the position along a new axis equals the index, else 0."""
    before, after = indices.shape[:axis], indices.shape[axis:]
    classes = indices.net.constant(np.arange(depth)).view(1, 1, depth, 1)
    mask = 1 - differs(indices.view(1, math.prod(before), 1, math.prod(after)), classes)
    return mask.view(*before, depth, *after)


@DIALECT.lowers(OneHot)
def one_hot(net: Net, op: OneHot, indices: Blob) -> Blob:
    indices = net.indices(indices)
    if op.outside == "wrap":
        indices += (1 - indices.above(-0.5)) * op.depth
    mask = hot(indices, op.depth, op.axis)
    return chosen(mask.view(mask.size), op.on, op.off).view(*mask.shape)


def sparse_targets(labels: Blob, classes: int, ignore_index: int | None) -> Blob:
    labels = labels.net.indices(labels)
    targets = hot(labels, classes, 1)
    if ignore_index is None:
        return targets
    return targets * differs(labels, ignore_index).view(labels.shape[0], 1, *labels.shape[1:])


def sample_losses(log_probabilities: Blob, targets: Blob) -> Blob:
    return reduced(log_probabilities * targets, "sum", [1], keepdims=False, coeff=-1)


@DIALECT.lowers(SoftmaxCrossEntropy)
def cross_entropy(net: Net, op: SoftmaxCrossEntropy, logits: Blob, labels: Blob) -> Blob:
    dense = op.labels == "dense"
    targets = labels if dense else sparse_targets(labels, logits.shape[1], op.ignore_index)
    losses = sample_losses(log_softmax(logits, [1]), targets)
    if op.reduction != "mean":
        return losses if op.reduction == "none" else total(losses)
    if dense:
        return total(losses) / losses.size
    count = total(targets)
    return total(losses) / (count.binary("max", 1) if op.all_ignored == "zero" else count)


@DIALECT.lowers(NllLoss)
def nll_loss(net: Net, op: NllLoss, x: Blob, labels: Blob, weight: Blob | None = None) -> Blob:
    targets = sparse_targets(labels, x.shape[1], op.ignore_index)
    if weight:
        targets *= weight.view(weight.size, *[1] * (x.rank - 2))
    losses = sample_losses(x, targets)
    if op.reduction == "none":
        return losses
    return total(losses) / total(targets) if op.reduction == "mean" else total(losses)


def huber(distance: Blob, delta: float) -> Blob:
    near = distance.binary("min", delta)
    return near * (distance - near * 0.5)


def kl_div(op: KlDiv, x: Blob, t: Blob) -> Blob:
    if op.log_target:
        return t.unary("exp") * (t - x)
    return t * (t.binary("max", TINY).unary("log") - x)


def binary_entropy(op: BinaryCrossEntropy, x: Blob, t: Blob, *weight: Blob) -> Blob:
    losses = -chosen(t, x.unary("log"), (1 - x).unary("log"))
    return losses * weight[0] if weight else losses


def logit_entropy(op: BinaryCrossEntropyWithLogits, x: Blob, t: Blob, *weights: Blob) -> Blob:
    positive = (-x).then("BNLL")
    losses = chosen(t, positive * weights[-1] if op.pos_weighted else positive, x.then("BNLL"))
    return losses * weights[0] if op.weighted else losses


POINTWISE: Mapping[type[PointwiseLoss], Callable[..., Blob]] = {
    L1Loss: lambda op, x, t: abs(x - t),
    MseLoss: lambda op, x, t: (x - t).unary("square"),
    SmoothL1Loss: lambda op, x, t: huber(abs(x - t), op.beta) / op.beta if op.beta else abs(x - t),
    HuberLoss: lambda op, x, t: huber(abs(x - t), op.delta),
    KlDiv: kl_div,
    BinaryCrossEntropy: binary_entropy,
    BinaryCrossEntropyWithLogits: logit_entropy,
}


@DIALECT.lowers(*POINTWISE)
def pointwise(net: Net, op: PointwiseLoss, *inputs: Blob) -> Blob:
    losses = POINTWISE[type(op)](op, *inputs)
    return losses if op.reduction == "none" else total(losses) / op.divisor(net.case.inputs[0])
