"""ONNX Runtime's own quantised nodes, which its quantiser writes in the operator form.

Each is a float operator between steps that dequantise and quantise.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import onnx
from onnx.defs import OpSchema

from opparity.harness.formats.onnx import CONTRIBUTED
from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model import windows
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.node import CaseInput, Reading, View, converts
from opparity.ops.binary import Add, Mul
from opparity.ops.concat import Concat
from opparity.ops.graphs.sketch import Value
from opparity.ops.linear.matmul import Matmul
from opparity.ops.operator import Operator
from opparity.ops.quantised.packed import GatherQuantised, MatmulNBits
from opparity.ops.quantised.quantize import Dequantize, Quantize
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool
from opparity.ops.unary.piecewise import ReLU
from opparity.ops.unary.smooth import Sigmoid

ATTRIBUTES: dict[str, dict[str, Any]] = {
    "QLinearAdd": {},
    "QLinearMul": {},
    "QLinearSigmoid": {},
    "QLinearLeakyRelu": {"alpha": 0.01},
    "QLinearSoftmax": {"axis": -1, "opset": 13},
    "QLinearGlobalAveragePool": {"channels_last": 0},
    "QLinearAveragePool": {"auto_pad": "NOTSET"}
    | dict.fromkeys(("kernel_shape", "strides", "pads"), list)
    | dict.fromkeys(("ceil_mode", "count_include_pad", "channels_last"), 0),
    "QLinearConcat": {"axis": 0},
    "QGemm": {"alpha": 1.0, "transA": 0, "transB": 0},
    "GatherBlockQuantized": {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1},
    "MatMulNBits": {"bits": 4}
    | dict.fromkeys(("K", "N", "block_size", "accuracy_level", "weight_prepacked"), 0),
}
KINDS = {int: OpSchema.AttrType.INT, float: OpSchema.AttrType.FLOAT, list: OpSchema.AttrType.INTS}


def declare(kind: str, defaults: Mapping[str, Any]) -> None:
    """Tell ONNX's checker of the node's attributes. The converters look at its operands.

    An attribute without a default has its type in that place.
    """
    several = OpSchema.FormalParameterOption.Variadic
    operands = [OpSchema.FormalParameter("operand", "T", param_option=several)]
    attributes = [
        OpSchema.Attribute(name, KINDS[default], required=name == "kernel_shape")
        if isinstance(default, type)
        else OpSchema.Attribute(name, onnx.helper.make_attribute(name, default))
        for name, default in defaults.items()
    ]
    schema = OpSchema(
        kind, CONTRIBUTED, 1, inputs=operands, outputs=operands, attributes=attributes,
        type_constraints=[("T", ["tensor(uint8)"], "")],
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


def quantised(c: Composition, y: Value, at: int) -> Reading:
    to: Any = c.view.value(at + 1 if at + 1 in c.view.present else 0).tensor.dtype
    return c.reading(y.then(Quantize(to=to, ties="either"), *grid(c, at)))


@converts("QLinearAdd", "QLinearMul")
def arithmetic(n: View) -> Reading:
    c, op = Composition(n), Add() if n.type == "QLinearAdd" else Mul()
    return quantised(c, real(c, 0).then(op, real(c, 3)), 6)


@converts(*(f"QLinear{kind}" for kind in ("Sigmoid", "LeakyRelu", "Softmax")))
@converts("QLinearAveragePool", "QLinearGlobalAveragePool")
def function(n: View) -> Reading:
    need(not n.get("channels_last"), "opparity does not pool with the channels last")
    ops: dict[str, Callable[[], Operator]] = {
        "QLinearSigmoid": Sigmoid,
        "QLinearLeakyRelu": lambda: ReLU(n.get("alpha")),
        "QLinearSoftmax": lambda: Softmax(n.axis(n.get("axis")), flatten=n.get("opset") < 13),
        "QLinearAveragePool": lambda: windows.pool(n).op,
        "QLinearGlobalAveragePool": lambda: AdaptiveAvgPool((1,) * (n.rank - 2)),
    }
    c = Composition(n)
    return quantised(c, real(c, 0).then(ops[n.type]()), 3)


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
    y = y if n.get("alpha") == 1 else y * n.get("alpha")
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
    axes, bits = (n.axis(n.get(name)) for name in ("gather_axis", "quantize_axis")), n.get("bits")
    is_packed = n.value(0).tensor.dtype == "uint8"
    return Reading(GatherQuantised(*axes, n.get("block_size"), bits * is_packed), n.present)
