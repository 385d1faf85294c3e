"""Losses that compare two tensors element by element."""

from opparity.harness.dialects.prototxt import maths, moves
from opparity.harness.dialects.prototxt.builder import DIALECT, Blob, NetBuilder
from opparity.ops.distance_losses import HuberLoss, L1Loss, MseLoss, SmoothL1Loss
from opparity.ops.loss import PointwiseLoss
from opparity.ops.probability_losses import BinaryCrossEntropy, BinaryCrossEntropyWithLogits, KlDiv
from opparity.ops.rounding import TINY


def reduced(b: NetBuilder, op: PointwiseLoss, losses: Blob) -> Blob:
    if op.reduction == "none":
        return losses
    coeff = 1 / op.divisor(b.case.inputs[0])
    return b.layer("Reduction", moves.reshape(b, losses, (losses.size,)), top=(), coeff=coeff)


def complement(b: NetBuilder, x: Blob) -> Blob:
    return maths.power(b, x, scale=-1, shift=1)


@DIALECT.lowers(L1Loss, SmoothL1Loss, HuberLoss)
def distance_loss(b: NetBuilder, op: PointwiseLoss, x: Blob, target: Blob) -> Blob:
    b.compose()
    distance = maths.absolute(b, maths.subtract(b, x, target))
    if isinstance(op, HuberLoss):
        bend, slope = op.delta, op.delta
    elif isinstance(op, SmoothL1Loss) and op.beta:
        bend, slope = op.beta, 1.0
    else:
        return reduced(b, op, distance)
    near = maths.clamp(b, distance, None, bend)
    parts = maths.multiply(b, near, near), maths.subtract(b, distance, near)
    return reduced(b, op, maths.eltwise(b, "SUM", *parts, coeff=(slope / bend / 2, slope)))


@DIALECT.lowers(MseLoss)
def mse_loss(b: NetBuilder, op: MseLoss, x: Blob, target: Blob) -> Blob:
    if op.reduction != "none" and 1 <= x.rank <= 4:
        # EuclideanLoss divides the sum by twice the batch.
        loss = b.layer("EuclideanLoss", x, target, top=())
        return maths.power(b, loss, scale=2 * x.shape[0] / op.divisor(b.case.inputs[0]))
    b.compose()
    difference = maths.subtract(b, x, target)
    return reduced(b, op, maths.multiply(b, difference, difference))


@DIALECT.lowers(KlDiv)
def kl_div(b: NetBuilder, op: KlDiv, x: Blob, target: Blob) -> Blob:
    b.compose()
    if op.log_target:
        target, logarithm = b.layer("Exp", target), target
    else:
        logarithm = b.layer("Log", maths.clamp(b, target, TINY, None))
    return reduced(b, op, maths.multiply(b, target, maths.subtract(b, logarithm, x)))


@DIALECT.lowers(BinaryCrossEntropy)
def binary_cross_entropy(
    b: NetBuilder, op: BinaryCrossEntropy, x: Blob, target: Blob, *weight: Blob
) -> Blob:
    b.compose()
    hit = maths.multiply(b, target, b.layer("Log", x))
    miss = maths.multiply(b, complement(b, target), b.layer("Log", complement(b, x)))
    losses = maths.eltwise(b, "SUM", hit, miss, coeff=(-1, -1))
    return reduced(b, op, maths.multiply(b, losses, *weight) if weight else losses)


@DIALECT.lowers(BinaryCrossEntropyWithLogits)
def binary_cross_entropy_with_logits(
    b: NetBuilder, op: BinaryCrossEntropyWithLogits, x: Blob, target: Blob, *weights: Blob
) -> Blob:
    if op.reduction != "none" and x.rank and not weights:
        normalization = "VALID" if op.reduction == "mean" else "NONE"
        return b.layer("SigmoidCrossEntropyLoss", x, target, top=(), normalization=normalization)
    b.compose()
    positive = weights[-1:] if op.pos_weighted else ()
    hit = maths.multiply(b, target, b.layer("BNLL", maths.negate(b, x)), *positive)
    losses = maths.add(b, hit, maths.multiply(b, complement(b, target), b.layer("BNLL", x)))
    return reduced(b, op, maths.multiply(b, losses, weights[0]) if op.weighted else losses)
