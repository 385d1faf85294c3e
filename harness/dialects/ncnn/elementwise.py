"""Activations, arithmetic and casts, and what ncnn lacks for want of integer and bool blobs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opparity.harness.dialects.dialect import Decompose, Unsupported
from opparity.harness.dialects.ncnn.axes import along, chosen
from opparity.harness.dialects.ncnn.builder import Mat, Net, any_computed
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.harness.formats.ncnn import BINARY_OPS, UNSET
from opparity.ops import logic, unary
from opparity.ops.binary import Add, Binary, Div, Maximum, Minimum, Mul, Pow, Sub
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import BiasAdd, Scale
from opparity.ops.indexing import gather, ranking, scatter
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.reductions.cumulative import CumProd, LogCumSumExp
from opparity.ops.tensor import with_extent
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.elementary import ELEMENTARY
from opparity.ops.unary.gaussian import GELU, Erf
from opparity.ops.unary.glu import GLU
from opparity.ops.unary.power import Power
from opparity.ops.unary.prelu import PReLU

OWN_LAYERS: Mapping[type[unary.Unary], str] = {
    unary.Abs: "AbsVal",
    unary.Exp: "Exp",
    unary.Log: "Log",
    smooth.Tanh: "TanH",
}
ACTIVATIONS: Mapping[type[unary.Unary], Callable[[Any, Mat], Mat]] = {
    piecewise.ReLU: lambda op, x: x.then("ReLU", slope=op.negative_slope),
    piecewise.ReLU6: lambda op, x: x.then("Clip", min=0.0, max=6.0),
    piecewise.HardTanh: lambda op, x: x.then("Clip", min=op.min_value, max=op.max_value),
    piecewise.Threshold: lambda op, x: chosen(x.above(op.threshold), x, op.value),
    piecewise.HardShrink: lambda op, x: x.then("Shrink", lambd=op.lambd),
    piecewise.HardSigmoid: lambda op, x: x.then("HardSigmoid", alpha=op.alpha, beta=op.beta),
    piecewise.HardSwish: lambda op, x: x.then("HardSwish", alpha=1 / 6, beta=0.5),
    smooth.ELU: lambda op, x: x.then("ELU", alpha=op.alpha),
    smooth.SELU: lambda op, x: x.then("SELU"),
    smooth.CELU: lambda op, x: x.then("CELU", alpha=op.alpha),
    smooth.Sigmoid: lambda op, x: x.then("Sigmoid"),
    smooth.SiLU: lambda op, x: x.then("Swish"),
    Power: lambda op, x: x.then("Power", power=op.power, scale=op.scale, shift=op.shift),
    Dropout: lambda op, x: x.then("Dropout"),
}
SHORT_NAMES = {"maximum": "max", "minimum": "min"}
CAST_TYPES = {"float32": 1, "float16": 2, "int8": 3}
UNNOTICEABLE_THRESHOLD = 20
"""Past it, softplus and the identity are the same float32."""
DIALECT.cannot_express(
    *(logic.Compare, logic.Bitwise, logic.Invert, logic.BitShift, logic.Classify, logic.Where),
    *(ranking.TopK, ranking.ArgMax),
    reason="ncnn has no blobs of bools or integers",
)
DIALECT.cannot_express(
    *(gather.Gather, gather.GatherElements, gather.GatherND),
    *(scatter.ScatterElements, scatter.ScatterND),
    reason="no ncnn layer but Embed takes indices",
)
DIALECT.cannot_express(CumProd, LogCumSumExp, Trilu, reason="ncnn has no such layer")


@DIALECT.lowers(*ELEMENTARY)
@DIALECT.lowers(unary.Neg, unary.Sqrt, *OWN_LAYERS, spellings=["own_layer"])
def function(net: Net, op: unary.Unary, x: Mat) -> Mat:
    if net.spelling == "own_layer" and type(op) in OWN_LAYERS:
        return x.then(OWN_LAYERS[type(op)])
    return x.unary(op.name)


@DIALECT.lowers(*ACTIVATIONS)
def activation(net: Net, op: unary.Unary, x: Mat) -> Mat:
    return ACTIVATIONS[type(op)](op, x)


@DIALECT.lowers(smooth.Softplus, spellings=["bnll"])
def softplus(net: Net, op: smooth.Softplus, x: Mat) -> Mat:
    if op.beta != 1 or (op.threshold is not None and op.threshold < UNNOTICEABLE_THRESHOLD):
        raise Decompose
    return x.then("BNLL" if net.spelling == "bnll" else "Softplus")


@DIALECT.lowers(Add, Sub, Mul, Div, Pow, Maximum, Minimum, spellings=["reversed", "short_operand"])
def arithmetic(net: Net, op: Binary, a: Mat, b: Mat | None = None) -> Mat:
    name = SHORT_NAMES.get(op.name, op.name)
    swapped = f"r{name}" if f"r{name}" in BINARY_OPS else name
    if b is None:
        assert op.scalar is not None
        return a.binary(swapped if op.scalar_first else name, op.scalar)
    if net.spelling == "reversed":
        return b.binary(swapped, a)
    if net.spelling != "short_operand":
        return a.binary(name, b)
    # Unlike NumPy, ncnn lines up a Mat of fewer axes with the other's outer ones.
    shape = np.broadcast_shapes(a.shape, b.shape)
    a, b = a.lifted(len(shape)), b.lifted(len(shape))
    while b.rank > 2 and b.shape[-1] == 1:
        b = b.view(*b.shape[:-1])
    if b.rank == 2 < a.rank and b.shape[1] not in (1, a.shape[1]):
        raise Unsupported("a vector that fits no outer axis is taken for a row")
    return net.layer("BinaryOp", [a, b], shape, op_type=BINARY_OPS.index(name))


@DIALECT.lowers(Eltwise)
def eltwise(net: Net, op: Eltwise, *inputs: Mat) -> Mat:
    fields = {"coeffs": list(op.coefficients)} if op.coefficients else {}
    op_type = ("prod", "sum", "max").index(op.operation)
    return net.layer("Eltwise", inputs, inputs[0].shape, op_type=op_type, **fields)


@DIALECT.lowers(Scale)
def scale(net: Net, op: Scale, x: Mat, factor: Mat, *bias: Mat) -> Mat:
    if (op.axis, factor.rank) != (1, 1) or (bias and not factor.constant) or any_computed(*bias):
        raise Decompose
    if not factor.constant:
        return net.layer("Scale", [x, factor], x.shape, scale_data_size=UNSET)
    weights = [blob.stored() for blob in (factor, *bias)]
    return x.then("Scale", scale_data_size=factor.size, bias_term=len(bias), weights=weights)


@DIALECT.lowers(BiasAdd)
def bias_add(net: Net, op: BiasAdd, x: Mat, bias: Mat) -> Mat:
    # To the Bias layer, a Mat of one or two axes is a single channel.
    if (op.axis, bias.rank) == (1, 1) and x.rank >= 4 and bias.constant:
        return x.then("Bias", bias_data_size=bias.size, weights=[bias.stored()])
    return x + bias.view(*bias.shape, *[1] * (x.rank - op.axis - bias.rank))


@DIALECT.lowers(PReLU)
def prelu(net: Net, op: PReLU, x: Mat, slope: Mat) -> Mat:
    if any_computed(slope):
        raise Decompose
    return x.then("PReLU", num_slope=slope.size, weights=[slope.stored()])


@DIALECT.lowers(GLU)
def glu(net: Net, op: GLU, x: Mat) -> Mat:
    view, place = along(x, op.axis)
    half = x.shape[op.axis] // 2
    axis = net.mat_axis(place, view.rank)
    y = net.layer("GLU", [view], with_extent(view.shape, place, half), axis=axis)
    return y.view(*with_extent(x.shape, op.axis, half))


@DIALECT.lowers(Cast)
def cast(net: Net, op: Cast, x: Mat) -> Mat:
    source = net.case.inputs[0].dtype
    net.dtypes.add(source)
    if (source, op.to) == ("int32", "float32"):
        return x.then("Dequantize", weights=[np.ones(1, np.float32)])
    if (source, op.to) == ("float32", "float16") or (source in CAST_TYPES and op.to == "float32"):
        return x.then("Cast", type_from=CAST_TYPES[source], type_to=CAST_TYPES[op.to])
    raise Unsupported(f"no ncnn layer converts {source} to {op.to}")


@DIALECT.lowers(logic.Mod)
def mod(net: Net, op: logic.Mod, x: Mat, divisor: Mat) -> Mat:
    return x.binary("fmod" if op.truncated else "remainder", divisor)


DIALECT.says(Erf, lambda net, op, x: x.then("Erf"))
DIALECT.says(GELU, lambda net, op, x: x.then("GELU", fast_gelu=op.approximate == "tanh"))
