"""The losses."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.torch.builder import DIALECT, TorchBuilder
from opparity.ops.losses.distance_losses import HuberLoss, L1Loss, MseLoss, SmoothL1Loss
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.losses.pointwise import PointwiseLoss
from opparity.ops.losses.probability_losses import (
    BinaryCrossEntropy,
    BinaryCrossEntropyWithLogits,
    BinaryLoss,
    KlDiv,
)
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


@DIALECT.lowers(L1Loss, MseLoss, SmoothL1Loss, HuberLoss, KlDiv)
def pointwise_loss(b: TorchBuilder, op: PointwiseLoss, x: Symbol, target: Symbol) -> Symbol:
    """These losses bear PyTorch's names, and so do their attributes."""
    return b.name(f"F.{op.name}")(x, target, **op.attributes())


@DIALECT.lowers(BinaryCrossEntropy, BinaryCrossEntropyWithLogits)
def binary_loss(
    b: TorchBuilder, op: BinaryLoss, x: Symbol, target: Symbol, *weights: Symbol
) -> Symbol:
    names = [keyword for flag, keyword in WEIGHTS.items() if op.attributes().get(flag)]
    named = dict(zip(names, weights, strict=True))
    return b.name(f"F.{op.name}")(x, target, reduction=op.reduction, **named)
