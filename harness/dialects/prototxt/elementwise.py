"""Caffe's neuron layers; Eltwise, Scale and Bias; and arithmetic with scalars and broadcasting."""

from collections.abc import Callable
from typing import Any

from opparity.harness.dialects.dialect import Decompose, Unsupported
from opparity.harness.dialects.prototxt import maths
from opparity.harness.dialects.prototxt.builder import (
    DIALECT,
    IN_PLACE,
    STATED,
    Blob,
    NetBuilder,
    any_computed,
)
from opparity.ops import binary, unary
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import Aligned, BiasAdd, Scale
from opparity.ops.operator import Operator
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.power import Power
from opparity.ops.unary.prelu import PReLU

TO_THE_LAST_AXIS = "num_axes_to_the_last"

WITH_TENSOR: dict[type[binary.Binary], Callable[[NetBuilder, Blob, Blob], Blob]] = {
    binary.Add: maths.add,
    binary.Sub: maths.subtract,
    binary.Mul: maths.multiply,
    binary.Div: lambda b, x, y: maths.multiply(b, x, maths.power(b, y, -1)),
    binary.Maximum: maths.maximum,
}

WithScalar = Callable[[NetBuilder, Blob, float], Blob]
SCALAR_SECOND: dict[type[binary.Binary], WithScalar] = {
    binary.Add: lambda b, x, s: b.layer("Power", x, shift=s),
    binary.Sub: lambda b, x, s: b.layer("Power", x, shift=-s),
    binary.Mul: lambda b, x, s: b.layer("Power", x, scale=s),
    binary.Div: lambda b, x, s: b.layer("Power", x, scale=1 / s),
    binary.Pow: lambda b, x, s: b.layer("Power", x, power=s),
    binary.Maximum: lambda b, x, s: maths.maximum(b, x, b.constant(s, x.shape)),
}
SCALAR_FIRST: dict[type[binary.Binary], WithScalar] = {
    **SCALAR_SECOND,
    binary.Sub: lambda b, x, s: b.layer("Power", x, scale=-1, shift=s),
    binary.Div: lambda b, x, s: maths.power(b, maths.power(b, x, -1), scale=s),
    binary.Pow: lambda b, x, s: b.layer("Exp", x, base=s),
}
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


@DIALECT.lowers(*SCALAR_SECOND)
def arithmetic(b: NetBuilder, op: binary.Binary, x: Blob, *others: Blob) -> Blob:
    if op.scalar is not None:
        return (SCALAR_FIRST if op.scalar_first else SCALAR_SECOND)[type(op)](b, x, op.scalar)
    if isinstance(op, binary.Pow):
        raise Unsupported("Power takes no tensor of exponents, and Log no negative base")
    if b.case.invalid:
        return b.layer("Eltwise", x, *others)
    return WITH_TENSOR[type(op)](b, x, *others)


@DIALECT.lowers(Eltwise, spellings=(STATED,))
def eltwise(b: NetBuilder, op: Eltwise, *parts: Blob) -> Blob:
    states_ones = b.spelling == STATED and op.operation != "prod"
    coeff = op.coefficients or (1.0,) * len(parts) * states_ones
    # For the other operations, Caffe clears the top before it reads the bottoms.
    in_place = b.spelling == IN_PLACE and op.operation == "prod"
    return b.layer(
        "Eltwise", *parts, in_place=in_place, operation=op.operation.upper(), coeff=coeff
    )


@DIALECT.lowers(Scale, BiasAdd, spellings=(TO_THE_LAST_AXIS, IN_PLACE))
def aligned(b: NetBuilder, op: Aligned, x: Blob, operand: Blob, *bias: Blob) -> Blob:
    layer_type = "Scale" if isinstance(op, Scale) else "Bias"
    axis = b.axis(op.axis)
    flags = {"bias_term": bool(bias)} if isinstance(op, Scale) else {}
    bottoms, blobs = ([x], [operand, *bias]) if op.stored else ([x, operand], [*bias])
    if any_computed(*blobs):
        raise Decompose
    to_the_last = b.spelling == TO_THE_LAST_AXIS and op.axis + operand.rank == x.rank
    num_axes = (-1 if to_the_last else operand.rank) if op.stored else None
    fields = b.blocks(layer_type, axis=axis, num_axes=num_axes, **flags)
    return b.add(layer_type, bottoms, [x.shape], fields, blobs, b.spelling == IN_PLACE)[0]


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
