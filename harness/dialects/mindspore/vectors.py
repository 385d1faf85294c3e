"""Distances of vectors, the losses on them, and the bilinear form."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.mindspore.builder import DIALECT, MindSporeBuilder
from opparity.ops.linear.distances import CosineSimilarity, Pdist
from opparity.ops.linear.weighted_sums import Bilinear
from opparity.ops.losses import margin_losses, sample_losses
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.operator import Operator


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
