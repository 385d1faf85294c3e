"""Losses in Relay, which has only `nll_loss` and a dense cross-entropy of its own."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.relay.activations import log_one_plus_exp
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.distance_losses import HuberLoss, L1Loss, MseLoss, SmoothL1Loss
from opparity.ops.loss import PointwiseLoss
from opparity.ops.nll_loss import NllLoss, samples
from opparity.ops.probability_losses import BinaryCrossEntropy, BinaryCrossEntropyWithLogits, KlDiv
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy


@DIALECT.lowers(NllLoss)
def nll_loss(b: RelayBuilder, op: NllLoss, x: Symbol, labels: Symbol, *weight: Symbol) -> Symbol:
    classes, ignored = b.shape[1], op.ignore_index
    extents = zip(b.case.inputs[1].shape, samples(b.shape), strict=False)
    b.spare_bad_read(reads=any(given > known for given, known in extents), what="the labels' shape")
    weights = weight[0] if weight else b.filled(1, (classes,))
    if ignored is None:
        return b.nn.nll_loss(x, labels, weights, op.reduction)
    if not 0 <= ignored < classes:
        # The kernel reads an ignored label's element too, so that label needs a class of its own.
        b.composed = True
        dtype = b.case.inputs[1].dtype
        is_ignored = b.relay.equal(labels, b.number(ignored, dtype))
        labels = b.relay.where(is_ignored, b.number(classes, dtype), labels)
        x = b.nn.pad(x, [(0, int(axis == 1)) for axis in range(len(b.shape))], 1.0)
        weights, ignored = b.nn.pad(weights, [(0, 1)], 1.0), classes
    return b.nn.nll_loss(x, labels, weights, op.reduction, ignored)


@DIALECT.lowers(SoftmaxCrossEntropy)
def softmax_cross_entropy(
    b: RelayBuilder, op: SoftmaxCrossEntropy, logits: Symbol, labels: Symbol
) -> Symbol:
    b.composed = True
    logs = b.nn.log_softmax(logits, axis=1)
    if op.labels == "dense":
        if op.reduction == "mean" and len(b.shape) == 2:
            # Despite its name, this operator takes log-probabilities.
            return b.nn.cross_entropy_with_logits(logs, labels)
        b.cannot_state_broadcast(b.shape, b.case.inputs[1].shape)
        losses = b.relay.negative(b.relay.sum(logs * labels, axis=1))
        return losses if op.reduction == "none" else getattr(b.relay, op.reduction)(losses)
    if op.reduction != "mean" or op.all_ignored != "zero" or op.ignore_index is None:
        return nll_loss(b, NllLoss(op.reduction, op.ignore_index), logs, labels)
    counts = b.relay.not_equal(labels, b.number(op.ignore_index, b.case.inputs[1].dtype))
    count = b.relay.maximum(b.relay.sum(b.relay.cast(counts, "float32")), b.number(1))
    return nll_loss(b, NllLoss("sum", op.ignore_index), logs, labels) / count


def reduced(b: RelayBuilder, op: PointwiseLoss, losses: Symbol) -> Symbol:
    b.composed = True
    b.cannot_state_broadcast(*(tensor.shape for tensor in b.case.inputs))
    if op.reduction == "batchmean":
        return b.relay.sum(losses) / b.number(op.divisor(b.case.inputs[0]))
    return losses if op.reduction == "none" else getattr(b.relay, op.reduction)(losses)


@DIALECT.lowers(L1Loss)
def l1_loss(b: RelayBuilder, op: L1Loss, x: Symbol, target: Symbol) -> Symbol:
    return reduced(b, op, b.relay.abs(x - target))


@DIALECT.lowers(MseLoss)
def mse_loss(b: RelayBuilder, op: MseLoss, x: Symbol, target: Symbol) -> Symbol:
    difference = x - target
    return reduced(b, op, difference * difference)


def huber(b: RelayBuilder, distance: Symbol, delta: float) -> Symbol:
    near = b.relay.minimum(distance, b.number(delta))
    return near * (distance - near * b.number(0.5))


@DIALECT.lowers(HuberLoss)
def huber_loss(b: RelayBuilder, op: HuberLoss, x: Symbol, target: Symbol) -> Symbol:
    return reduced(b, op, huber(b, b.relay.abs(x - target), op.delta))


@DIALECT.lowers(SmoothL1Loss)
def smooth_l1_loss(b: RelayBuilder, op: SmoothL1Loss, x: Symbol, target: Symbol) -> Symbol:
    distance = b.relay.abs(x - target)
    return reduced(b, op, huber(b, distance, op.beta) / b.number(op.beta) if op.beta else distance)


@DIALECT.lowers(KlDiv)
def kl_div(b: RelayBuilder, op: KlDiv, x: Symbol, target: Symbol) -> Symbol:
    if op.log_target:
        return reduced(b, op, b.relay.exp(target) * (target - x))
    zero = b.number(0)
    losses = b.relay.where(b.relay.greater(target, zero), target * (b.relay.log(target) - x), zero)
    return reduced(b, op, losses)


@DIALECT.lowers(BinaryCrossEntropy)
def binary_cross_entropy(
    b: RelayBuilder, op: BinaryCrossEntropy, x: Symbol, target: Symbol, *weights: Symbol
) -> Symbol:
    one = b.number(1)
    losses = (target - one) * b.relay.log(one - x) - target * b.relay.log(x)
    return reduced(b, op, losses * weights[0] if op.weighted else losses)


@DIALECT.lowers(BinaryCrossEntropyWithLogits)
def binary_cross_entropy_with_logits(
    b: RelayBuilder, op: BinaryCrossEntropyWithLogits, x: Symbol, target: Symbol, *weights: Symbol
) -> Symbol:
    positive = target * log_one_plus_exp(b, b.relay.negative(x))
    if op.pos_weighted:
        positive *= weights[-1]
    losses = positive + (b.number(1) - target) * log_one_plus_exp(b, x)
    return reduced(b, op, losses * weights[0] if op.weighted else losses)
