"""Distances of vectors, the losses on them, and the rarer layers with weights."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.torch.builder import DIALECT, TorchBuilder
from opparity.ops.linear.distances import CosineSimilarity, PairwiseDistance, Pdist
from opparity.ops.linear.weighted_sums import Bilinear, ConvTbc, EmbeddingBag
from opparity.ops.losses import margin_losses, sample_losses
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.operator import Operator


@DIALECT.lowers(
    Bilinear,
    ConvTbc,
    EmbeddingBag,
    Pdist,
    margin_losses.CosineEmbeddingLoss,
    margin_losses.HingeEmbeddingLoss,
    margin_losses.MarginRankingLoss,
    margin_losses.TripletMarginLoss,
    sample_losses.MultilabelSoftMarginLoss,
    sample_losses.PoissonNllLoss,
    sample_losses.SoftMarginLoss,
)
def by_name(b: TorchBuilder, op: Operator, *inputs: Symbol) -> Symbol:
    """These operators bear PyTorch's names, and so do their attributes."""
    return b.name(f"F.{op.name}")(*inputs, **op.attributes())


@DIALECT.lowers(margin_losses.MultiMarginLoss, margin_losses.MultilabelMarginLoss)
def with_classes(b: TorchBuilder, op: Operator, x: Symbol, labels: Symbol) -> Symbol:
    return by_name(b, op, x, labels.long())


@DIALECT.lowers(PairwiseDistance)
def pairwise_distance(b: TorchBuilder, op: PairwiseDistance, *inputs: Symbol) -> Symbol:
    return b.F.pairwise_distance(*inputs, op.p, op.epsilon)


@DIALECT.lowers(CosineSimilarity)
def cosine_similarity(b: TorchBuilder, op: CosineSimilarity, *inputs: Symbol) -> Symbol:
    return b.F.cosine_similarity(*inputs, b.axis(op.axis), op.epsilon)


@DIALECT.lowers(CtcLoss)
def ctc_loss(b: TorchBuilder, op: CtcLoss, *inputs: Symbol) -> Symbol:
    return b.F.ctc_loss(*inputs, op.frames, op.lengths, reduction=op.reduction)
