"""ncnn's int8 layers. They have no zero point, and their scales are steps per unit."""

import numpy as np

from opparity.harness.dialects.dialect import Unsupported, only_if
from opparity.harness.dialects.ncnn.builder import Mat, Net
from opparity.harness.dialects.ncnn.int8_weights import product_weights
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.harness.dialects.ncnn.linear import filter_fields
from opparity.harness.formats.ncnn import REQUANTISES
from opparity.ops.integers import WHOLE
from opparity.ops.quantised.integer_products import (
    ConvInteger,
    MatmulInteger,
    QLinearConv,
    QLinearMatmul,
)
from opparity.ops.quantised.quantize import Affine, Dequantize, DynamicQuantize, Quantize
from opparity.ops.tensor import Array

SYMMETRIC = "ncnn's int8 runs from -127 to 127, and has no zero point"
ONE = np.ones(1, np.float32)

DIALECT.cannot_express(DynamicQuantize, QLinearMatmul, reason=SYMMETRIC)


def converted(net: Net, op: Affine, kind: str, x: Mat, factors: Array) -> Mat:
    """The layers take a factor for each index of a Mat's outermost axis."""
    if op.block or (factors.size > 1 and (op.axis != 1 or x.rank < 3)):
        raise Unsupported("ncnn has a scale for the tensor, or one for each channel")
    return x.then(kind, scale_data_size=factors.size, weights=[factors])


@DIALECT.lowers(Quantize)
def quantize(net: Net, op: Quantize, x: Mat, scale: Mat, *zero: Mat) -> Mat:
    if zero or op.to != "int8" or not op.narrow or op.ties == "even":
        raise Unsupported(f"{SYMMETRIC}; it rounds a half away from 0")
    return converted(net, op, "Quantize", x, 1 / scale.stored())


@DIALECT.lowers(Dequantize)
def dequantize(net: Net, op: Dequantize, x: Mat, scale: Mat, *zero: Mat) -> Mat:
    if zero or net.case.inputs[0].dtype != "int32" or x.constant:
        raise Unsupported("ncnn dequantises only blobs of int32, without a zero point")
    net.dtypes.add("int32")
    return converted(net, op, "Dequantize", x, scale.stored())


def convolved(
    net: Net, op: ConvInteger | QLinearConv, x: Mat, w: Mat, bias: list[Array], *scales: Array
) -> Mat:
    """`scales` are those of x, of w, and of an output that is quantised again."""
    only_if(x.rank == 4, "ncnn convolves int8 only over two axes")
    if op.groups not in (1, len(w.known())) and scales[1].size > 1:
        raise Unsupported("ncnn has one scale for all filters of a group")
    shape = net.case.outputs[0].shape
    kind, fields = filter_fields("Convolution", op.real, w, len(bias), shape)
    count = op.groups if op.groups > 1 else shape[1]
    weights = product_weights(w.known(), bias, count, *scales)
    term = 1 + REQUANTISES * (len(scales) == 3)
    return net.layer(kind, [x], shape, weights=weights, int8_scale_term=term, **fields)


@DIALECT.lowers(ConvInteger, MatmulInteger)
def sums(net: Net, op: ConvInteger | MatmulInteger, x: Mat, w: Mat, *zeros: Mat) -> Mat:
    only_if(not zeros and {tensor.dtype for tensor in net.case.inputs} == {"int8"}, SYMMETRIC)
    if net.trial is not net.whole or op.terms(w.shape) * 127**2 > WHOLE:
        raise Unsupported("ncnn gives its sums of int8 only in float32")
    net.dtypes.add("int8")
    if isinstance(op, ConvInteger):
        return convolved(net, op, x, w, [], ONE, ONE)
    only_if(w.rank == 2, "InnerProduct multiplies by one matrix")
    (features, units), rows = w.shape, x.size // w.shape[0]
    return net.layer(
        "InnerProduct",
        [x.view(1, rows, features) if rows > 1 else x.view(1, features)],
        (1, rows, units) if rows > 1 else (1, units),
        weights=product_weights(w.known().T, [], units, ONE, ONE),
        num_output=units,
        weight_data_size=w.size,
        int8_scale_term=1,
    ).view(*net.case.outputs[0].shape)


@DIALECT.lowers(QLinearConv)
def qlinear_conv(net: Net, op: QLinearConv, *inputs: Mat) -> Mat:
    v, zeros = op.named(inputs), [x for role, x in op.named(inputs).items() if "zero" in role]
    if not op.narrow or any(z.dtype != np.int8 or z.any() for z in map(Mat.known, zeros)):
        raise Unsupported(SYMMETRIC)
    net.dtypes.add("int8")
    scales = [v[f"{side}_scale"].stored().reshape(-1) for side in "xwy"]
    bias = [v["bias"].known() * scales[0] * scales[1]] if "bias" in v else []
    return convolved(net, op, v["x"], v["w"], bias, *scales)
