"""Functions of one input: Caffe's neuron layers."""

from collections.abc import Callable
from typing import Any

from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.prototxt import maths
from opparity.harness.dialects.prototxt.builder import (
    DIALECT,
    IN_PLACE,
    STATED,
    Blob,
    NetBuilder,
    any_computed,
)
from opparity.ops import unary
from opparity.ops.operator import Operator
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.power import Power
from opparity.ops.unary.prelu import PReLU

LAYERS: dict[type[Operator], tuple[str, Callable[[Any], dict[str, Any]]]] = {
    unary.Abs: ("AbsVal", lambda op: {}),
    unary.Neg: ("Power", lambda op: {"scale": -1}),
    unary.Exp: ("Exp", lambda op: {}),
    unary.Log: ("Log", lambda op: {}),
    unary.Sqrt: ("Power", lambda op: {"power": 0.5}),
    piecewise.ReLU: ("ReLU", lambda op: {"negative_slope": op.negative_slope}),
    smooth.ELU: ("ELU", lambda op: {"alpha": op.alpha}),
    smooth.Sigmoid: ("Sigmoid", lambda op: {}),
    smooth.Tanh: ("TanH", lambda op: {}),
    Dropout: ("Dropout", lambda op: {"dropout_ratio": op.ratio}),
    Power: ("Power", lambda op: {"power": op.power, "scale": op.scale, "shift": op.shift}),
}


@DIALECT.lowers(*LAYERS, spellings=(IN_PLACE, STATED))
def neuron(b: NetBuilder, op: Operator, x: Blob) -> Blob:
    layer_type, fields = LAYERS[type(op)]
    in_place = b.spelling == IN_PLACE and layer_type != "AbsVal"  # which Caffe forbids
    return b.layer(layer_type, x, in_place=in_place, **fields(op))


@DIALECT.lowers(PReLU, spellings=(IN_PLACE,))
def prelu(b: NetBuilder, op: PReLU, x: Blob, slope: Blob) -> Blob:
    if any_computed(slope):
        raise Decompose
    shared = slope.size == 1
    blobs = [slope.viewed() if shared else slope]
    return b.layer("PReLU", x, blobs=blobs, in_place=b.spelling == IN_PLACE, channel_shared=shared)


@DIALECT.lowers(Cast)
def cast(b: NetBuilder, op: Cast, x: Blob) -> Blob:
    """The builder lets only float32 in and out."""
    return x


@DIALECT.lowers(piecewise.Threshold)
def threshold(b: NetBuilder, op: piecewise.Threshold, x: Blob) -> Blob:
    """Caffe's Threshold gives only the mask."""
    above = b.layer("Threshold", x, threshold=op.threshold)
    elsewhere = maths.power(b, maths.power(b, above, scale=-1, shift=1), scale=op.value)
    return maths.add(b, maths.multiply(b, above, x), elsewhere)


@DIALECT.lowers(smooth.Softplus)
def softplus(b: NetBuilder, op: smooth.Softplus, x: Blob) -> Blob:
    if op != smooth.Softplus():
        raise Decompose
    return b.layer("BNLL", x)
