"""Functions of one input: Caffe's neuron layers, and what can be made of them."""

from collections.abc import Callable
from typing import Any

from opparity.harness.dialects.prototxt import maths, moves
from opparity.harness.dialects.prototxt.builder import DIALECT, IN_PLACE, STATED, Blob, NetBuilder
from opparity.ops import piecewise, smooth, unary
from opparity.ops.cast import Cast
from opparity.ops.dropout import Dropout
from opparity.ops.glu import GLU
from opparity.ops.operator import Operator
from opparity.ops.power import Power
from opparity.ops.prelu import PReLU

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
    shared = slope.size == 1
    blobs = [slope.viewed() if shared else slope]
    return b.layer("PReLU", x, blobs=blobs, in_place=b.spelling == IN_PLACE, channel_shared=shared)


@DIALECT.lowers(Cast)
def cast(b: NetBuilder, op: Cast, x: Blob) -> Blob:
    """The builder lets only float32 in and out."""
    return x


@DIALECT.lowers(piecewise.ReLU6)
def relu6(b: NetBuilder, op: piecewise.ReLU6, x: Blob) -> Blob:
    return maths.clamp(b, x, 0, 6)


@DIALECT.lowers(piecewise.HardTanh)
def hardtanh(b: NetBuilder, op: piecewise.HardTanh, x: Blob) -> Blob:
    return maths.clamp(b, x, op.min_value, op.max_value)


@DIALECT.lowers(piecewise.Threshold)
def threshold(b: NetBuilder, op: piecewise.Threshold, x: Blob) -> Blob:
    """Caffe's Threshold gives only the mask."""
    above = b.layer("Threshold", x, threshold=op.threshold)
    return maths.choose(b, above, x, b.constant(op.value, x.shape))


@DIALECT.lowers(piecewise.HardShrink)
def hardshrink(b: NetBuilder, op: piecewise.HardShrink, x: Blob) -> Blob:
    return maths.multiply(b, x, b.layer("Threshold", maths.absolute(b, x), threshold=op.lambd))


@DIALECT.lowers(piecewise.HardSigmoid)
def hardsigmoid(b: NetBuilder, op: piecewise.HardSigmoid, x: Blob) -> Blob:
    return maths.clamp(b, maths.power(b, x, scale=op.alpha, shift=op.beta), 0, 1)


@DIALECT.lowers(piecewise.HardSwish)
def hardswish(b: NetBuilder, op: piecewise.HardSwish, x: Blob) -> Blob:
    return maths.multiply(b, x, hardsigmoid(b, piecewise.HardSigmoid(1 / 6, 0.5), x))


@DIALECT.lowers(smooth.SELU)
def selu(b: NetBuilder, op: smooth.SELU, x: Blob) -> Blob:
    return maths.power(b, b.layer("ELU", x, alpha=smooth.SELU_ALPHA), scale=smooth.SELU_SCALE)


@DIALECT.lowers(smooth.CELU)
def celu(b: NetBuilder, op: smooth.CELU, x: Blob) -> Blob:
    return maths.power(b, b.layer("ELU", maths.power(b, x, scale=1 / op.alpha)), scale=op.alpha)


@DIALECT.lowers(smooth.TanhShrink)
def tanhshrink(b: NetBuilder, op: smooth.TanhShrink, x: Blob) -> Blob:
    return maths.subtract(b, x, b.layer("TanH", x))


@DIALECT.lowers(smooth.SiLU)
def silu(b: NetBuilder, op: smooth.SiLU, x: Blob) -> Blob:
    return maths.multiply(b, x, b.layer("Sigmoid", x))


@DIALECT.lowers(smooth.Softsign)
def softsign(b: NetBuilder, op: smooth.Softsign, x: Blob) -> Blob:
    return maths.multiply(b, x, maths.power(b, maths.absolute(b, x), -1, shift=1))


@DIALECT.lowers(smooth.Softplus)
def softplus(b: NetBuilder, op: smooth.Softplus, x: Blob) -> Blob:
    scaled = maths.power(b, x, scale=op.beta)
    curve = maths.power(b, b.layer("BNLL", scaled), scale=1 / op.beta)
    if op.threshold is None:
        return curve
    return maths.choose(b, b.layer("Threshold", scaled, threshold=op.threshold), x, curve)


@DIALECT.lowers(GLU)
def glu(b: NetBuilder, op: GLU, x: Blob) -> Blob:
    half = b.compose()[op.axis]
    values, gates = moves.cut(b, x, op.axis, [half, half])
    return maths.multiply(b, values, b.layer("Sigmoid", gates))
