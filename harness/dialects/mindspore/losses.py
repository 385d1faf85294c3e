"""Losses, distances of vectors, and the bilinear form in MindSpore."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.mindspore.builder import DIALECT, FUNCTION, MindSporeBuilder
from opparity.ops.linear.distances import CosineSimilarity, Pdist
from opparity.ops.linear.weighted_sums import Bilinear
from opparity.ops.losses import margin_losses, sample_losses
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.losses.distance_losses import HuberLoss, L1Loss, MseLoss, SmoothL1Loss
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.losses.pointwise import PointwiseLoss
from opparity.ops.losses.probability_losses import (
    BinaryCrossEntropy,
    BinaryCrossEntropyWithLogits,
    KlDiv,
)
from opparity.ops.operator import Operator
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy

NEVER_A_LABEL = -100


def ignored(op: SoftmaxCrossEntropy | NllLoss) -> int:
    return NEVER_A_LABEL if op.ignore_index is None else op.ignore_index


@DIALECT.lowers(SoftmaxCrossEntropy, spellings=[FUNCTION])
def softmax_cross_entropy(
    b: MindSporeBuilder, op: SoftmaxCrossEntropy, logits: Symbol, labels: Symbol
) -> Symbol:
    if op.guards_count:
        raise Decompose
    if b.spelling == FUNCTION or len(b.shape) > 2 or op.ignore_index is not None:
        return b.ops.cross_entropy(logits, labels, None, ignored(op), op.reduction)
    # The primitives that nn.SoftmaxCrossEntropyWithLogits runs.
    if op.labels == "sparse":
        if op.reduction == "mean":
            return b.ops.SparseSoftmaxCrossEntropyWithLogits()(logits, labels)
        labels = b.ops.OneHot(-1)(labels, b.shape[1], b.scalar(1.0), b.scalar(0.0))
    losses = b.ops.SoftmaxCrossEntropyWithLogits()(logits, labels)[0]
    if op.reduction == "none":
        return losses
    return (b.ops.ReduceSum if op.reduction == "sum" else b.ops.ReduceMean)()(losses)


@DIALECT.lowers(NllLoss, spellings=[FUNCTION])
def nll_loss(
    b: MindSporeBuilder, op: NllLoss, x: Symbol, labels: Symbol, *weight: Symbol
) -> Symbol:
    if b.spelling == FUNCTION or len(b.shape) > 2:
        return b.ops.nll_loss(x, labels, weight[0] if weight else None, ignored(op), op.reduction)
    weights = weight[0] if weight else b.filled(b.shape[1:], 1.0)
    return b.ops.NLLLoss(op.reduction, ignored(op))(x, labels, weights)[0]


@DIALECT.lowers(L1Loss, MseLoss, SmoothL1Loss, HuberLoss)
def distance_loss(b: MindSporeBuilder, op: PointwiseLoss, x: Symbol, target: Symbol) -> Symbol:
    return b.name(f"ops.{op.name}")(x, target, **op.attributes())


@DIALECT.lowers(KlDiv, spellings=["primitive"])
def kl_div(b: MindSporeBuilder, op: KlDiv, x: Symbol, target: Symbol) -> Symbol:
    if op.log_target:
        b.composed, target = True, b.ops.Exp()(target)
    if b.spelling == "primitive":
        return b.ops.KLDivLoss(op.reduction)(x, target)
    return b.ops.kl_div(x, target, op.reduction)


@DIALECT.lowers(BinaryCrossEntropy)
def binary_cross_entropy(b: MindSporeBuilder, op: BinaryCrossEntropy, *inputs: Symbol) -> Symbol:
    if op.weighted and b.case.inputs[2].shape != b.shape:
        # The kernel accepts a smaller weight, and reads past its end.
        b.composed, inputs = True, (*inputs[:2], b.ops.BroadcastTo(b.shape)(inputs[2]))
    return b.ops.binary_cross_entropy(*inputs, reduction=op.reduction)


@DIALECT.lowers(BinaryCrossEntropyWithLogits)
def with_logits(
    b: MindSporeBuilder, op: BinaryCrossEntropyWithLogits, x: Symbol, target: Symbol, *rest: Symbol
) -> Symbol:
    weight = rest[0] if op.weighted else None
    pos_weight = rest[-1] if op.pos_weighted else None
    return b.ops.binary_cross_entropy_with_logits(x, target, weight, pos_weight, op.reduction)


@DIALECT.lowers(
    Pdist,
    margin_losses.CosineEmbeddingLoss,
    margin_losses.MarginRankingLoss,
    sample_losses.MultilabelSoftMarginLoss,
)
def by_name(b: MindSporeBuilder, op: Operator, *inputs: Symbol) -> Symbol:
    """Its soft, triplet and multilabel margin losses have no kernel for a CPU."""
    return b.name(f"ops.{op.name}")(*inputs, **op.attributes())


@DIALECT.lowers(margin_losses.MultiMarginLoss)
def multi_margin_loss(
    b: MindSporeBuilder, op: margin_losses.MultiMarginLoss, *inputs: Symbol
) -> Symbol:
    """The primitive, since the function takes only a whole margin."""
    return b.ops.MultiMarginLoss(**op.attributes())(*inputs, None)


@DIALECT.lowers(margin_losses.HingeEmbeddingLoss)
def hinge_embedding_loss(b: MindSporeBuilder, op: Operator, x: Symbol, labels: Symbol) -> Symbol:
    return by_name(b, op, x, labels.astype(b.dtype(b.case.precision)))


@DIALECT.lowers(sample_losses.PoissonNllLoss)
def poisson_nll_loss(b: MindSporeBuilder, op: Operator, *inputs: Symbol) -> Symbol:
    return b.nn.PoissonNLLLoss(**op.attributes())(*inputs)


@DIALECT.lowers(CosineSimilarity)
def cosine_similarity(b: MindSporeBuilder, op: CosineSimilarity, *inputs: Symbol) -> Symbol:
    return b.ops.cosine_similarity(*inputs, b.axis(op.axis), op.epsilon)


@DIALECT.lowers(CtcLoss)
def ctc_loss(b: MindSporeBuilder, op: CtcLoss, x: Symbol, labels: Symbol) -> Symbol:
    dtype = b.dtype(b.case.inputs[1].dtype)
    counts = [b.ms.Tensor(each, dtype) for each in (op.frames, op.lengths)]
    return b.ops.ctc_loss(x, labels, *counts, reduction=op.reduction)[0]


DIALECT.says(Bilinear, lambda b, op, *inputs: b.ops.bidense(*inputs))
