"""Losses. ONNX has the two with class labels; the others are written as exporters write them."""

from opparity.harness.dialects.onnx.builder import DEFAULTS, EXPANDED, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.ops.distance_losses import HuberLoss, L1Loss, MseLoss, SmoothL1Loss
from opparity.ops.loss import PointwiseLoss
from opparity.ops.nll_loss import NllLoss
from opparity.ops.probability_losses import BinaryCrossEntropy, BinaryCrossEntropyWithLogits, KlDiv
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy


def reduced(b: OnnxBuilder, losses: str, reduction: str) -> str:
    if reduction == "none":
        return losses
    return b.node({"sum": "ReduceSum", "mean": "ReduceMean"}[reduction], losses, keepdims=0)


def counted(b: OnnxBuilder, labels: str, ignore_index: int) -> str:
    """True for each sample that is not ignored."""
    ignored = b.node("Equal", labels, b.constant(ignore_index, b.case.inputs[1].dtype))
    return b.node("Not", ignored)


def at_labels(b: OnnxBuilder, scores: str, labels: str, ignore_index: int | None) -> str:
    """Each sample's score for its own class, or 0 if it is ignored."""
    kept = None if ignore_index is None else counted(b, labels, ignore_index)
    if kept:
        labels = b.node("Where", kept, labels, b.constant(0, b.case.inputs[1].dtype))
    picked = b.node("GatherElements", scores, b.with_axes("Unsqueeze", labels, [1]), axis=1)
    picked = b.with_axes("Squeeze", picked, [1])
    return b.node("Where", kept, picked, b.constant(0)) if kept else picked


@DIALECT.lowers(SoftmaxCrossEntropy, spellings=[DEFAULTS, EXPANDED])
def softmax_cross_entropy(b: OnnxBuilder, op: SoftmaxCrossEntropy, x: str, labels: str) -> str:
    if op.labels == "dense":
        b.composed = True
        terms = b.node("Mul", labels, b.node("LogSoftmax", x, axis=1))
        losses = b.node("Neg", b.with_axes("ReduceSum", terms, [1], keepdims=0))
        return reduced(b, losses, op.reduction)
    expanded = b.expands()
    divides = op.reduction == "mean" and op.ignore_index is not None
    divides &= expanded or op.all_ignored == "zero"
    reduction = "sum" if divides else op.reduction
    if expanded:
        scores = at_labels(b, b.node("LogSoftmax", x, axis=1), labels, op.ignore_index)
        loss = reduced(b, b.node("Neg", scores), reduction)
    else:
        loss = b.node(
            "SoftmaxCrossEntropyLoss", x, labels, reduction=reduction, ignore_index=op.ignore_index
        )
    if not divides or op.ignore_index is None:
        return loss
    b.composed = True
    count = reduced(b, b.cast(counted(b, labels, op.ignore_index), "float32"), "sum")
    if op.all_ignored == "zero":
        count = b.node("Max", count, b.constant(1))
    return b.node("Div", loss, count)


@DIALECT.lowers(NllLoss, spellings=[DEFAULTS, EXPANDED])
def nll_loss(b: OnnxBuilder, op: NllLoss, x: str, labels: str, *weight: str) -> str:
    if not b.expands():
        attributes = {"reduction": op.reduction, "ignore_index": op.ignore_index}
        return b.node("NegativeLogLikelihoodLoss", x, labels, *weight, **attributes)
    shape = b.shape(x)
    per_class = b.reshape(weight[0], [-1, *[1] * (len(shape) - 2)]) if weight else b.constant(1)
    weights = at_labels(b, b.node("Expand", per_class, b.integers(shape)), labels, op.ignore_index)
    losses = b.node("Mul", weights, b.node("Neg", at_labels(b, x, labels, op.ignore_index)))
    if op.reduction != "mean":
        return reduced(b, losses, op.reduction)
    return b.node("Div", reduced(b, losses, "sum"), reduced(b, weights, "sum"))


def pointwise(b: OnnxBuilder, op: PointwiseLoss, losses: str) -> str:
    b.composed = True
    if op.reduction == "batchmean":
        return b.apply("Div", reduced(b, losses, "sum"), op.divisor(b.case.inputs[0]))
    return reduced(b, losses, op.reduction)


@DIALECT.lowers(L1Loss)
def l1_loss(b: OnnxBuilder, op: L1Loss, x: str, target: str) -> str:
    return pointwise(b, op, b.node("Abs", b.node("Sub", x, target)))


@DIALECT.lowers(MseLoss)
def mse_loss(b: OnnxBuilder, op: MseLoss, x: str, target: str) -> str:
    difference = b.node("Sub", x, target)
    return pointwise(b, op, b.node("Mul", difference, difference))


@DIALECT.lowers(SmoothL1Loss, HuberLoss)
def huber_loss(b: OnnxBuilder, op: SmoothL1Loss | HuberLoss, x: str, target: str) -> str:
    knee = op.delta if isinstance(op, HuberLoss) else op.beta
    distance = b.node("Abs", b.node("Sub", x, target))
    if not knee:
        return pointwise(b, op, distance)
    square = b.apply("Div", b.node("Mul", distance, distance), 2 * knee)
    near = b.apply("Less", distance, knee)
    losses = b.node("Where", near, square, b.apply("Sub", distance, knee / 2))
    return pointwise(b, op, b.apply("Mul", losses, knee) if isinstance(op, HuberLoss) else losses)


@DIALECT.lowers(KlDiv)
def kl_div(b: OnnxBuilder, op: KlDiv, x: str, target: str) -> str:
    if op.log_target:
        t, log_t = b.node("Exp", target), target
    else:
        positive = b.node("Where", b.apply("Greater", target, 0), target, b.constant(1))
        t, log_t = target, b.node("Log", positive)
    return pointwise(b, op, b.node("Mul", t, b.node("Sub", log_t, x)))


def complement(b: OnnxBuilder, probability: str) -> str:
    return b.node("Sub", b.constant(1), probability)


def mixed(b: OnnxBuilder, target: str, if_one: str, if_zero: str) -> str:
    return b.node(
        "Add", b.node("Mul", target, if_one), b.node("Mul", complement(b, target), if_zero)
    )


@DIALECT.lowers(BinaryCrossEntropy)
def binary_cross_entropy(
    b: OnnxBuilder, op: BinaryCrossEntropy, x: str, target: str, *weight: str
) -> str:
    losses = b.node("Neg", mixed(b, target, b.node("Log", x), b.node("Log", complement(b, x))))
    return pointwise(b, op, b.node("Mul", losses, *weight) if weight else losses)


@DIALECT.lowers(BinaryCrossEntropyWithLogits)
def binary_cross_entropy_with_logits(
    b: OnnxBuilder, op: BinaryCrossEntropyWithLogits, x: str, target: str, *weights: str
) -> str:
    if_one = b.node("Softplus", b.node("Neg", x))
    if op.pos_weighted:
        if_one = b.node("Mul", if_one, weights[-1])
    losses = mixed(b, target, if_one, b.node("Softplus", x))
    return pointwise(b, op, b.node("Mul", losses, weights[0]) if op.weighted else losses)
