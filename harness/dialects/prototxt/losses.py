"""Embed, one-hot encoding, and the loss layers."""

import numpy as np

from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.prototxt import maths
from opparity.harness.dialects.prototxt.builder import DIALECT, STATED, Blob, NetBuilder
from opparity.ops.indexing.embed import Embed
from opparity.ops.losses.distance_losses import MseLoss
from opparity.ops.losses.probability_losses import BinaryCrossEntropyWithLogits
from opparity.ops.one_hot import OneHot
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy

LEGACY_NORMALIZE = "normalize"
LARGEST_TABLE = 1024


@DIALECT.lowers(Embed, spellings=(STATED,))
def embed(b: NetBuilder, op: Embed, indices: Blob, table: Blob, *bias: Blob) -> Blob:
    return b.layer(
        "Embed",
        b.indices(indices),
        top=(*indices.shape, table.shape[1]),
        blobs=[table, *bias],
        input_dim=table.shape[0],
        num_output=table.shape[1],
        bias_term=bool(bias),
    )


@DIALECT.lowers(OneHot)
def one_hot(b: NetBuilder, op: OneHot, indices: Blob) -> Blob:
    b.compose()
    # Embed reads out of bounds on an index outside its table.
    if op.outside == "undefined" and op.axis == indices.rank and op.depth <= LARGEST_TABLE:
        table = b.constant(np.where(np.eye(op.depth), op.on, op.off))
        return embed(b, Embed(), indices, table)
    indices = b.indices(indices)
    hot = maths.matches(b, indices, op.axis, range(op.depth))
    if op.outside == "wrap":
        hot = maths.add(b, hot, maths.matches(b, indices, op.axis, range(-op.depth, 0)))
    cold = maths.power(b, hot, scale=-1, shift=1)
    return maths.eltwise(b, "SUM", hot, cold, coeff=(op.on, op.off))


@DIALECT.lowers(SoftmaxCrossEntropy, spellings=(LEGACY_NORMALIZE,))
def softmax_cross_entropy(b: NetBuilder, op: SoftmaxCrossEntropy, x: Blob, labels: Blob) -> Blob:
    if op.labels == "dense" or op.reduction == "none" or op.all_ignored == "nan":
        raise Decompose
    mean = op.reduction == "mean"
    return b.layer(
        "SoftmaxWithLoss",
        x,
        b.indices(labels),
        top=(),
        ignore_label=op.ignore_index,
        normalization=None if mean else "NONE",
        normalize=True if mean and b.spelling == LEGACY_NORMALIZE else None,
        axis=b.axis(1),
    )


@DIALECT.lowers(MseLoss)
def mse_loss(b: NetBuilder, op: MseLoss, x: Blob, target: Blob) -> Blob:
    if op.reduction == "none" or not 1 <= x.rank <= 4:
        raise Decompose
    # EuclideanLoss divides the sum by twice the batch.
    loss = b.layer("EuclideanLoss", x, target, top=())
    return maths.power(b, loss, scale=2 * x.shape[0] / op.divisor(b.case.inputs[0]))


@DIALECT.lowers(BinaryCrossEntropyWithLogits)
def binary_cross_entropy_with_logits(
    b: NetBuilder, op: BinaryCrossEntropyWithLogits, x: Blob, target: Blob, *weights: Blob
) -> Blob:
    if op.reduction == "none" or not x.rank or weights:
        raise Decompose
    normalization = "VALID" if op.reduction == "mean" else "NONE"
    return b.layer("SigmoidCrossEntropyLoss", x, target, top=(), normalization=normalization)
