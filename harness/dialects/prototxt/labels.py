"""Operators that take indices: Embed, one-hot encoding, and the losses over classes."""

import numpy as np

from opparity.harness.dialects.prototxt import maths, moves
from opparity.harness.dialects.prototxt.builder import DIALECT, STATED, Blob, NetBuilder
from opparity.ops.embed import Embed
from opparity.ops.nll_loss import NllLoss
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


def targets(b: NetBuilder, labels: Blob, classes: int, ignored: int | None) -> Blob:
    """One-hot along axis 1, and all zero for an ignored label."""
    # No label is `classes + 1` unless that is the ignored one, and then no class is replaced.
    matched = [classes + 1 if index == ignored else index for index in range(classes)]
    return maths.matches(b, b.indices(labels), 1, matched)


def weighted_loss(b: NetBuilder, x: Blob, weights: Blob, reduction: str, dense: bool) -> Blob:
    """-sum of weights * x over the classes; a mean is over the samples or over their weights."""
    axes = [1] if reduction == "none" else range(x.rank)
    divisor = x.size // x.shape[1] if reduction == "mean" and dense else 1
    loss = maths.power(b, maths.total(b, maths.multiply(b, weights, x), axes), scale=-1 / divisor)
    if reduction == "mean" and not dense:
        loss = maths.multiply(b, loss, maths.power(b, maths.total(b, weights, axes), -1))
    return moves.reshape(b, loss, b.case.outputs[0].shape)


@DIALECT.lowers(SoftmaxCrossEntropy, spellings=(LEGACY_NORMALIZE,))
def softmax_cross_entropy(b: NetBuilder, op: SoftmaxCrossEntropy, x: Blob, labels: Blob) -> Blob:
    dense = op.labels == "dense"
    if dense or op.reduction == "none" or op.all_ignored == "nan":
        b.compose()
        weights = labels if dense else targets(b, labels, x.shape[1], op.ignore_index)
        return weighted_loss(b, maths.log_softmax(b, x, [1]), weights, op.reduction, dense)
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


@DIALECT.lowers(NllLoss)
def nll_loss(b: NetBuilder, op: NllLoss, x: Blob, labels: Blob, *weight: Blob) -> Blob:
    b.compose()
    hot = targets(b, labels, x.shape[1], op.ignore_index)
    weights = maths.affine(b, hot, 1, weight[0] if weight else None, None)
    return weighted_loss(b, x, weights, op.reduction, dense=False)
