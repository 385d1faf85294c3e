"""The losses, distances of vectors, and the rarer layers that bear PyTorch's names."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.torch.builder import DIALECT, TorchBuilder
from opparity.ops.linear.distances import CosineSimilarity, PairwiseDistance, Pdist
from opparity.ops.linear.weighted_sums import Bilinear, ConvTbc, EmbeddingBag
from opparity.ops.losses import margin_losses, probability_losses, sample_losses
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.losses.distance_losses import HuberLoss, L1Loss, MseLoss, SmoothL1Loss
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.losses.pointwise import PointwiseLoss
from opparity.ops.operator import Operator
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy

WEIGHTS = {"weighted": "weight", "pos_weighted": "pos_weight"}


def ignoring(index: int | None) -> dict[str, int]:
    return {} if index is None else {"ignore_index": index}


@DIALECT.lowers(SoftmaxCrossEntropy)
def cross_entropy(b: TorchBuilder, op: SoftmaxCrossEntropy, x: Symbol, labels: Symbol) -> Symbol:
    if op.guards_count:
        raise Decompose
    labels = labels.long() if op.labels == "sparse" else labels
    return b.F.cross_entropy(x, labels, reduction=op.reduction, **ignoring(op.ignore_index))


@DIALECT.lowers(NllLoss)
def nll_loss(b: TorchBuilder, op: NllLoss, x: Symbol, labels: Symbol, *weight: Symbol) -> Symbol:
    ignored = ignoring(op.ignore_index)
    return b.F.nll_loss(x, labels.long(), *weight, reduction=op.reduction, **ignored)


@DIALECT.lowers(L1Loss, MseLoss, SmoothL1Loss, HuberLoss, probability_losses.KlDiv)
def pointwise_loss(b: TorchBuilder, op: PointwiseLoss, x: Symbol, target: Symbol) -> Symbol:
    """These losses bear PyTorch's names, and so do their attributes."""
    return b.name(f"F.{op.name}")(x, target, **op.attributes())


@DIALECT.lowers(
    probability_losses.BinaryCrossEntropy, probability_losses.BinaryCrossEntropyWithLogits
)
def binary_loss(
    b: TorchBuilder, op: probability_losses.BinaryLoss, x: Symbol, target: Symbol, *weights: Symbol
) -> Symbol:
    names = [keyword for flag, keyword in WEIGHTS.items() if op.attributes().get(flag)]
    named = dict(zip(names, weights, strict=True))
    return b.name(f"F.{op.name}")(x, target, reduction=op.reduction, **named)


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
