"""Losses. ONNX has only the two with class labels."""

from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.onnx.builder import DEFAULTS, EXPANDED, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.ops.losses.distance_losses import HuberLoss, L1Loss, MseLoss, SmoothL1Loss
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.losses.pointwise import PointwiseLoss
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy


@DIALECT.lowers(SoftmaxCrossEntropy, spellings=[DEFAULTS, EXPANDED])
def softmax_cross_entropy(b: OnnxBuilder, op: SoftmaxCrossEntropy, x: str, labels: str) -> str:
    if op.labels == "dense" or op.guards_count or b.expands():
        raise Decompose
    attributes = {"reduction": op.reduction, "ignore_index": op.ignore_index}
    return b.node("SoftmaxCrossEntropyLoss", x, labels, **attributes)


@DIALECT.lowers(NllLoss, spellings=[DEFAULTS, EXPANDED])
def nll_loss(b: OnnxBuilder, op: NllLoss, *inputs: str) -> str:
    if b.expands():
        raise Decompose
    attributes = {"reduction": op.reduction, "ignore_index": op.ignore_index}
    return b.node("NegativeLogLikelihoodLoss", *inputs, **attributes)


@DIALECT.lowers(L1Loss, MseLoss, SmoothL1Loss, HuberLoss)
def distance_loss(b: OnnxBuilder, op: PointwiseLoss, x: str, target: str) -> str:
    """Only the loss's first step, which must refuse a target that does not fit."""
    if not b.case.invalid:
        raise Decompose
    b.composed = True
    return b.node("Sub", x, target)
