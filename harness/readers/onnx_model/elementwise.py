"""Activations, casts and arithmetic."""

import dataclasses
import math

from opparity.harness.formats.onnx.names import BINARY, FUNCTIONS
from opparity.harness.formats.onnx.written import LARGEST
from opparity.harness.readers.onnx_model.node import Operand, Reading, View, converts, require
from opparity.harness.readers.onnx_model.values import Value
from opparity.ops import binary, piecewise, smooth
from opparity.ops.cast import Cast
from opparity.ops.dropout import Dropout
from opparity.ops.eltwise import Eltwise
from opparity.ops.prelu import PReLU
from opparity.ops.unary import Unary

UNARY: dict[str, type[Unary]] = {op_type: op for op, op_type in FUNCTIONS.items()} | {
    "Celu": smooth.CELU,
    "HardSwish": piecewise.HardSwish,
    "Swish": smooth.SiLU,
}
FIXED = {
    "Selu": {"alpha": smooth.SELU_ALPHA, "gamma": smooth.SELU_SCALE},
    "Shrink": {"bias": 0.0},
    "Swish": {"alpha": 1.0},
}
"""Attributes of the node that the operator has only one value for."""
ARITHMETIC = {op_type: op for op, op_type in BINARY.items()} | {"Sum": binary.Add}


@converts(*UNARY)
def function(n: View) -> Reading:
    for name, value in FIXED.get(n.type, {}).items():
        require(math.isclose(n.get(name), value, rel_tol=1e-7), f"its {name} is not {value:.8g}")
    op = UNARY[n.type]
    return Reading(op(**{field.name: n.get(field.name) for field in dataclasses.fields(op)}))


@converts("Relu", "LeakyRelu")
def relu(n: View) -> Reading:
    return Reading(piecewise.ReLU(n.get("alpha", 0.0)))


@converts("ThresholdedRelu")
def thresholded_relu(n: View) -> Reading:
    return Reading(piecewise.Threshold(n.get("alpha"), 0.0))


@converts("Softplus")
def softplus(n: View) -> Reading:
    return Reading(smooth.Softplus())


@converts("Reciprocal")
def reciprocal(n: View) -> Reading:
    return Reading(binary.Div(1.0, scalar_first=True))


@converts("Clip")
def clip(n: View) -> Reading:
    low, high = float(n.number("min", -LARGEST)), float(n.number("max", LARGEST))
    if high >= LARGEST:
        return Reading(binary.Maximum(max(low, -LARGEST)))
    if low <= -LARGEST:
        return Reading(binary.Minimum(high))
    return Reading(piecewise.ReLU6() if (low, high) == (0, 6) else piecewise.HardTanh(low, high))


@converts("Dropout")
def dropout(n: View) -> Reading:
    require(not n.number("training_mode", 0), "in training mode its output is random")
    return Reading(Dropout(float(n.number("ratio", 0.5))))


@converts("Cast", "CastLike")
def cast(n: View) -> Reading:
    like = n.value(1) if n.type == "CastLike" else Value(n.get("to"), ())
    return Reading(Cast(like.tensor.dtype))


@converts(*ARITHMETIC)
def arithmetic(n: View) -> Reading:
    if len(n.values) != 2:
        alike = len({n.shape(index) for index in n.present}) == 1
        require(alike and n.type != "Min", f"opparity has no {n.type} of these operands")
        return Reading(Eltwise("sum" if n.type == "Sum" else "max"), n.present)
    op = ARITHMETIC[n.type]
    for index, other in ((1, 0), (0, 1)):
        array = n.value(index).array
        if array is not None and array.size == 1 and array.ndim <= len(n.shape(other)):
            return Reading(op(float(array.item()), scalar_first=index == 0), [other])
    return Reading(op(), [0, 1])


@converts("PRelu")
def prelu(n: View) -> Reading:
    slope, count = n.shape(1), math.prod(n.shape(1))
    per_channel = (1, count, *[1] * (n.rank - 2))
    require(
        len(slope) <= n.rank and (1,) * (n.rank - len(slope)) + slope == per_channel,
        "its slope varies along another axis than the channels",
    )
    return Reading(PReLU(), [0, Operand(1, (count,))])
