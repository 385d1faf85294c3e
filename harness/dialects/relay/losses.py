"""Losses in Relay, which has only `nll_loss` and a dense cross-entropy of its own."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.losses.distance_losses import HuberLoss, L1Loss, MseLoss, SmoothL1Loss
from opparity.ops.losses.nll_loss import NllLoss, samples
from opparity.ops.losses.pointwise import PointwiseLoss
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
        raise Decompose  # the kernel reads an ignored label's element too
    return b.nn.nll_loss(x, labels, weights, op.reduction, ignored)


@DIALECT.lowers(SoftmaxCrossEntropy)
def softmax_cross_entropy(
    b: RelayBuilder, op: SoftmaxCrossEntropy, logits: Symbol, labels: Symbol
) -> Symbol:
    if (op.labels, op.reduction, len(b.shape)) != ("dense", "mean", 2):
        raise Decompose
    b.composed = True
    # Despite its name, this operator takes log-probabilities.
    return b.nn.cross_entropy_with_logits(b.nn.log_softmax(logits, axis=1), labels)


@DIALECT.lowers(L1Loss, MseLoss, SmoothL1Loss, HuberLoss)
def distance_loss(b: RelayBuilder, op: PointwiseLoss, x: Symbol, target: Symbol) -> Symbol:
    """Only the loss's first step, which must refuse a target that does not fit."""
    if not b.case.invalid:
        raise Decompose
    b.composed = True
    return x - target
