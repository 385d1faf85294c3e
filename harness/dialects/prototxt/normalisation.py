"""BatchNorm and LRN, and the normalisations and softmaxes that are composed."""

import math
from typing import Any

from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.dialects.prototxt import maths, moves
from opparity.harness.dialects.prototxt.builder import (
    DIALECT,
    IN_PLACE,
    OWN_TOP_NAMES,
    STATED,
    Blob,
    NetBuilder,
)
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.lrn import Lrn
from opparity.ops.norms import GroupNorm, InstanceNorm, LayerNorm, Normalize, SampleNorm
from opparity.ops.softmax import LogSoftmax, Softmax, SoftmaxFamily, Softmin

BY_PHASE = "by_phase"
AVERAGED = "moving_average_factor"

FACTOR = 1024.0
"""Training leaves about 1000. A power of two scales the statistics without rounding them."""


def statistics(b: NetBuilder, channels: int, given: list[Blob], factor: float) -> list[Blob]:
    """BatchNorm's blobs: the mean and the variance, each times the third."""
    stored = given or [b.constant(0, (channels,)), b.constant(1, (channels,))]
    scaled = [Blob(s.name, s.shape, s.stored() * factor) for s in stored]
    return [*scaled, b.constant([factor])]


@DIALECT.lowers(BatchNorm, spellings=(BY_PHASE, AVERAGED, IN_PLACE, OWN_TOP_NAMES))
def batch_norm(b: NetBuilder, op: BatchNorm, x: Blob, *parameters: Blob) -> Blob:
    if b.spelling == OWN_TOP_NAMES and (op.bias or not op.scale):
        raise Unsupported("names are no attribute of the case, so one form of Scale tests them")
    named = dict(zip(op.parameters, parameters, strict=True))
    stored = [] if op.training else [named["mean"], named["variance"]]
    factor = FACTOR if b.spelling == AVERAGED and stored else 1.0
    if b.spelling == BY_PHASE:
        phase = "TRAIN" if op.training else None
        fields = {"phase": phase, **b.blocks("BatchNorm", eps=op.epsilon)}
    else:
        fields = b.blocks("BatchNorm", use_global_stats=not op.training, eps=op.epsilon)
    blobs, in_place = statistics(b, x.shape[1], stored, factor), b.spelling == IN_PLACE
    [y] = b.add("BatchNorm", [x], [x.shape], fields, blobs, in_place)
    if not (op.scale or op.bias):
        return y
    b.own_layers = 2  # BatchNorm and Scale are together Caffe's batch normalisation
    blobs = [named.get("scale") or b.constant(1, x.shape[1:2]), *filter(None, [named.get("bias")])]
    return b.layer("Scale", y, blobs=blobs, in_place=in_place, bias_term=op.bias)


@DIALECT.lowers(Lrn, spellings=(STATED,))
def lrn(b: NetBuilder, op: Lrn, x: Blob) -> Blob:
    if op.size % 2:
        image = x if x.rank == 4 else moves.reshape(b, x, (*moves.around(x.shape, 1), 1))
        region = "ACROSS_CHANNELS" if op.region == "across" else "WITHIN_CHANNEL"
        fields: dict[str, Any] = {
            "local_size": op.size,
            "alpha": op.alpha,
            "beta": op.beta,
            "k": op.k,
        }
        return moves.reshape(b, b.layer("LRN", image, norm_region=region, **fields), x.shape)
    # Caffe's layer defines no even window.
    window = op.window(x.rank)
    means = moves.pad(b, maths.multiply(b, x, x), window.pad_pairs)
    for axis, size in enumerate(window.kernel, 1):
        means = moves.slide(b, means, axis, "AVE", size, 1)
    return maths.multiply(b, x, maths.power(b, means, -op.beta, op.alpha, op.k))


@DIALECT.lowers(InstanceNorm, LayerNorm, GroupNorm)
def sample_norm(b: NetBuilder, op: SampleNorm, x: Blob, *parameters: Blob) -> Blob:
    """MVN will not do: it adds epsilon to the deviation, not to the variance."""
    b.compose()
    named = dict(zip(op.parameters, parameters, strict=True))
    size = math.prod(op.grouped(x.shape)[2:])
    rows = moves.reshape(b, x, (x.size // size, size))
    centred = maths.subtract(b, rows, maths.mean(b, rows, [1]))
    variance = maths.mean(b, maths.multiply(b, centred, centred), [1])
    y = maths.multiply(b, centred, maths.power(b, variance, -0.5, shift=op.epsilon))
    axis = op.axis if isinstance(op, LayerNorm) else 1
    y = moves.reshape(b, y, x.shape)
    return maths.affine(b, y, axis, named.get("scale"), named.get("bias"))


@DIALECT.lowers(Normalize)
def normalize(b: NetBuilder, op: Normalize, x: Blob) -> Blob:
    b.compose()
    total = maths.total(b, maths.power(b, maths.absolute(b, x), op.p), op.axes)
    if op.guard == "add":
        return maths.multiply(b, x, maths.power(b, total, -1 / op.p, shift=op.epsilon))
    norm = maths.clamp(b, maths.power(b, total, 1 / op.p), op.epsilon, None)
    return maths.multiply(b, x, maths.power(b, norm, -1))


@DIALECT.lowers(Softmax, Softmin)
def softmax(b: NetBuilder, op: SoftmaxFamily, x: Blob) -> Blob:
    x = maths.negate(b, x) if isinstance(op, Softmin) else x
    if not op.flatten:
        return b.layer("Softmax", x, axis=b.axis(op.axis))
    shape = b.compose()
    rows = moves.reshape(b, x, moves.around(shape, op.axis, x.rank)[:2])
    return moves.reshape(b, b.layer("Softmax", rows), shape)


@DIALECT.lowers(LogSoftmax)
def log_softmax(b: NetBuilder, op: LogSoftmax, x: Blob) -> Blob:
    b.compose()
    return maths.log_softmax(b, x, op.group_axes(x.rank))
