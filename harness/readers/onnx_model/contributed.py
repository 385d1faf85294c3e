"""ONNX Runtime's own quantised nodes, which its quantisers and its optimiser write.

Most are a float operator between steps that dequantise and quantise.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import onnx.reference  # it fails to load once `declare` has given two domains a name in common
from onnx.defs import OpSchema

from opparity.harness.formats.onnx import CONTRIBUTED
from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model import windows
from opparity.harness.readers.onnx_model.alone import Alone
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.node import CaseInput, Reading, View, converts, schema_name
from opparity.harness.readers.onnx_model.quantised import is_symmetric, product
from opparity.ops.binary import Add, Mul
from opparity.ops.concat import Concat
from opparity.ops.graphs.sketch import Value
from opparity.ops.linear.matmul import Matmul
from opparity.ops.logic import Where
from opparity.ops.operator import Operator
from opparity.ops.quantised.integer_products import MatmulInteger
from opparity.ops.quantised.packed import GatherQuantised, MatmulNBits
from opparity.ops.quantised.quantize import Dequantize, DynamicQuantize, Quantize
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.reshaping import Permute
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.piecewise import ReLU
from opparity.ops.unary.smooth import Sigmoid

WINDOW: dict[str, Any] = {"auto_pad": "NOTSET", "kernel_shape": list, "strides": list, "pads": list}
ATTRIBUTES: dict[str, dict[str, Any]] = {
    **{f"QLinear{kind}": {} for kind in ("Add", "Mul", "Sigmoid", "Where")},
    **{f"{kind}Linear": {"axis": 1} for kind in ("Quantize", "Dequantize")},
    "DynamicQuantizeMatMul": {},
    "MatMulIntegerToFloat": {},
    "QLinearLeakyRelu": {"alpha": 0.01},
    "QLinearSoftmax": {"axis": -1, "opset": 13},
    "QLinearGlobalAveragePool": {"channels_last": 0},
    "QLinearAveragePool": WINDOW | {"ceil_mode": 0, "count_include_pad": 0, "channels_last": 0},
    "QLinearConv": WINDOW | {"dilations": list, "group": 1, "channels_last": 0},
    "NhwcMaxPool": WINDOW | {"dilations": list, "ceil_mode": 0},
    "QLinearConcat": {"axis": 0},
    "QGemm": {"alpha": 1.0, "transA": 0, "transB": 0},
    "GatherBlockQuantized": {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1},
    "MatMulNBits": {"bits": 4}
    | dict.fromkeys(("K", "N", "block_size", "accuracy_level", "weight_prepacked"), 0),
}
KINDS = {int: "INT", float: "FLOAT", str: "STRING", list: "INTS", tuple: "FLOATS"}


def declare(kind: str, defaults: Mapping[str, Any]) -> None:
    """Tell ONNX's checker of the node's attributes. The converters look at its operands.

    An attribute without a default has its type in that place.
    """
    kind, several = schema_name(kind), OpSchema.FormalParameterOption.Variadic
    operands = [
        OpSchema.FormalParameter("operand", "T", param_option=several, is_homogeneous=False)
    ]
    attributes = [
        OpSchema.Attribute(name, getattr(OpSchema.AttrType, KINDS[default]), required=False)
        if isinstance(default, type)
        else OpSchema.Attribute(name, onnx.helper.make_attribute(name, default))
        for name, default in defaults.items()
    ]
    [any_tensor] = onnx.defs.get_schema("Reshape").type_constraints
    schema = OpSchema(
        kind, CONTRIBUTED, 1, inputs=operands, outputs=operands, attributes=attributes,
        type_constraints=[("T", any_tensor.allowed_type_strs, "")],
    )  # fmt: skip
    if not onnx.defs.has(kind, CONTRIBUTED):
        onnx.defs.register_schema(schema)


for _kind, _defaults in ATTRIBUTES.items():
    declare(_kind, _defaults)


def grid(c: Composition, at: int) -> list[Value]:
    """The scale at this position, and any zero point after it."""
    return [c.literal(index) for index in (at, at + 1) if index == at or index in c.view.present]


def real(c: Composition, at: int, axis: int = 1) -> Value:
    return c.operand(at).then(Dequantize(axis, reduced=c.view.value(at).reduced), *grid(c, at + 1))


def quantised(c: Composition, y: Value, at: int, like: int = 0) -> Reading:
    to: Any = c.view.value(at + 1 if at + 1 in c.view.present else like).tensor.dtype
    return c.reading(y.then(Quantize(to=to, ties="either"), *grid(c, at)))


@converts("QLinearAdd", "QLinearMul")
def arithmetic(n: View) -> Reading:
    c, op = Composition(n), Add() if n.type == "QLinearAdd" else Mul()
    return quantised(c, real(c, 0).then(op, real(c, 3)), 6)


def applied(n: View, x: Value, read: Callable[[View], Operator], *others: Value) -> Value:
    """The operator that `read` gives for the node, which may have its channels last."""
    if not n.get("channels_last", n.type.startswith("Nhwc")):
        return x.then(read(n), *others)
    need(x.rank > 2, "it has no spatial axis")
    x = x.then(Permute((0, x.rank - 1)))
    values = {**n.alone.values, n.proto.input[0]: dataclasses.replace(n.value(0), axes=x.shape)}
    op = read(dataclasses.replace(n, alone=Alone(n.alone.placed, values)))
    return x.then(op, *others).then(Permute((0, *range(2, x.rank), 1)))


FUNCTIONS: dict[str, Callable[[View], Operator]] = {
    "QLinearSigmoid": lambda n: Sigmoid(),
    "QLinearLeakyRelu": lambda n: ReLU(n.get("alpha")),
    "QLinearSoftmax": lambda n: Softmax(n.axis(n.get("axis")), flatten=n.get("opset") < 13),
    "QLinearAveragePool": lambda n: windows.pool(n).op,
    "QLinearGlobalAveragePool": lambda n: AdaptiveAvgPool((1,) * (n.rank - 2)),
}


@converts(*FUNCTIONS)
def function(n: View) -> Reading:
    c = Composition(n)
    return quantised(c, applied(n, real(c, 0), FUNCTIONS[n.type]), 3)


@converts(f"{CONTRIBUTED}.QLinearConv")
def conv(n: View) -> Reading:
    c = Composition(n)
    x, *others = map(c.operand, range(len(n.present)))
    return c.reading(applied(n, x, lambda view: product(view).op, *others))


@converts("NhwcMaxPool")
def max_pool(n: View) -> Reading:
    c = Composition(n)
    y = applied(n, c.operand(0).then(Cast("float32")), lambda view: windows.pool(view).op)
    return c.reading(y.then(Cast(n.value(0).tensor.dtype)))


@converts("QLinearWhere")
def where(n: View) -> Reading:
    c = Composition(n)
    return quantised(c, c.operand(0).then(Where(), real(c, 1), real(c, 4)), 7, like=1)


def scaled_product(c: Composition, x: Sequence[Value], w: int, w_scale: int, w_zero: int) -> Value:
    """x, as integers, scale and zero point, times the weights that stand at these positions."""
    n, (integers, scale, zero) = c.view, x
    zeros = [c.literal(w_zero)] if w_zero in n.present else []
    op = MatmulInteger(bool(zeros) and is_symmetric(n.value(w_zero)), n.value(w).reduced)
    sums = integers.then(op, c.operand(w), zero, *zeros)
    return sums.then(Cast("float32")) * (scale * c.literal(w_scale))


def with_grid(c: Composition, scale: int, zero: int) -> list[Value]:
    """The first operand, with a scale and a zero point that the model may compute."""
    x, has_zero = c.operand(0), zero in c.view.present
    origin = c.literal(zero) if has_zero else c.sketch.constant(0, x.tensor.dtype)
    return [x, c.literal(scale), origin]


@converts("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def dynamic_matmul(n: View) -> Reading:
    c, is_dynamic = Composition(n), n.type == "DynamicQuantizeMatMul"
    x = c.sketch.step(DynamicQuantize(), c.operand(0)) if is_dynamic else with_grid(c, 2, 4)
    scale, zero, bias = (2, 3, 4) if is_dynamic else (3, 5, 6)
    y = scaled_product(c, x, 1, scale, zero)
    return c.reading(y + c.operand(bias) if bias in n.present else y)


@converts("QLinearConcat")
def concat(n: View) -> Reading:
    c = Composition(n)
    need(len(n.values) > 2, "it joins nothing")
    first, *others = (real(c, at) for at in range(2, len(n.values), 3))
    return quantised(c, first.then(Concat(n.get("axis")), *others), 0)


@converts("QGemm")
def gemm(n: View) -> Reading:
    c, op = Composition(n), Matmul(bool(n.get("transA")), bool(n.get("transB")))
    y = real(c, 0).then(op, real(c, 3, axis=1 - op.transpose_b))
    if 6 in n.present:
        y = y + c.operand(6).then(Dequantize(-1), c.literal(1) * c.literal(4))
    y = y.scaled(n.get("alpha"))
    return quantised(c, y, 7) if 7 in n.present else c.reading(y)


@converts("MatMulNBits")
def matmul_nbits(n: View) -> Reading:
    need(4 not in n.present, "opparity does not read its input g_idx")
    need(not n.get("weight_prepacked"), "opparity does not read its attribute weight_prepacked")
    op = MatmulNBits(n.get("bits"), 3 in n.present, n.get("accuracy_level"))
    is_sound = min(n.get("N"), n.get("block_size")) > 0 and n.shape()[-1:] == (n.get("K"),)
    need(is_sound, "its K, N or block_size does not fit its input")
    zero = n.value(3).tensor.dtype if op.has_zero else "uint8"
    _, tensors = op.on(n.shape(), n.get("N"), n.get("block_size"), zero, 5 in n.present)
    # Older quantisers wrote the scales and the zero points flat.
    fits = [math.prod(n.shape(at)) for at in n.present] == [tensor.size for tensor in tensors]
    need(fits, "its operands do not fit its K, N, bits and block_size")
    return Reading(op, [CaseInput(at, t.shape) for at, t in zip(n.present, tensors, strict=True)])


@converts("GatherBlockQuantized")
def gather(n: View) -> Reading:
    axis, block_axis = (n.axis(n.get(name)) for name in ("gather_axis", "quantize_axis"))
    bits = n.get("bits") * (n.value(0).tensor.dtype == "uint8")
    return Reading(GatherQuantised(axis, block_axis, n.get("block_size"), bits), n.present)
