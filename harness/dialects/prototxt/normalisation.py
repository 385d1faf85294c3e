"""BatchNorm, LRN and Softmax. MVN is no instance norm: it adds epsilon to the deviation."""

from typing import Any

from opparity.harness.dialects.dialect import Decompose, Unsupported
from opparity.harness.dialects.prototxt import moves
from opparity.harness.dialects.prototxt.builder import (
    DIALECT,
    IN_PLACE,
    OWN_TOP_NAMES,
    STATED,
    Blob,
    NetBuilder,
    any_computed,
)
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.norms.lrn import Lrn
from opparity.ops.reductions.softmax import Softmax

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
    if b.spelling == OWN_TOP_NAMES and op.bias:
        raise Unsupported("names are no attribute of the case, so one form of Scale tests them")
    if any_computed(*parameters):
        raise Decompose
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
    if op.size % 2 == 0:
        raise Decompose
    image = x if x.rank == 4 else moves.reshape(b, x, (*moves.around(x.shape, 1), 1))
    region = "ACROSS_CHANNELS" if op.region == "across" else "WITHIN_CHANNEL"
    fields: dict[str, Any] = {"local_size": op.size, "alpha": op.alpha, "beta": op.beta, "k": op.k}
    return moves.reshape(b, b.layer("LRN", image, norm_region=region, **fields), x.shape)


@DIALECT.lowers(Softmax)
def softmax(b: NetBuilder, op: Softmax, x: Blob) -> Blob:
    if op.flatten:
        raise Decompose
    return b.layer("Softmax", x, axis=b.axis(op.axis))
