"""Activations, casts and arithmetic."""

import dataclasses
import functools
import math

import numpy as np

from opparity.harness.formats.onnx.names import BINARY, FUNCTIONS
from opparity.harness.formats.onnx.written import LARGEST
from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.node import CONVERTERS, CaseInput, Reading, View, converts
from opparity.harness.readers.onnx_model.values import ValueInfo, dtype_of
from opparity.ops import binary
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.integers import is_attribute
from opparity.ops.tensor import Tensor
from opparity.ops.unary import Unary, piecewise, smooth
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.prelu import PReLU

UNARY: dict[str, type[Unary]] = {op_type: op for op, op_type in FUNCTIONS.items()} | {
    "Celu": smooth.CELU,
    "HardSwish": piecewise.HardSwish,
}
ARITHMETIC = {op_type: op for op, op_type in BINARY.items()} | {"Sum": binary.Add}


@converts("Selu")
def selu(n: View) -> Reading:
    alpha, gamma = n.get("alpha"), n.get("gamma")
    usual = zip((alpha, gamma), (smooth.SELU_ALPHA, smooth.SELU_SCALE), strict=True)
    if all(math.isclose(*pair, rel_tol=1e-7) for pair in usual):
        return Reading(smooth.SELU())
    c = Composition(n)
    return c.reading(c.operand(0).then(smooth.ELU(alpha)) * gamma)


@converts("Swish")
def swish(n: View) -> Reading:
    if n.get("alpha") == 1:
        return Reading(smooth.SiLU())
    c = Composition(n)
    return c.reading(c.operand(0) * (c.operand(0) * n.get("alpha")).then(smooth.Sigmoid()))


@converts("Shrink")
def shrink(n: View) -> Reading:
    lambd, bias = n.get("lambd"), n.get("bias")
    if not bias:
        return Reading(piecewise.HardShrink(lambd))
    need(lambd >= 0, "its lambd is negative")
    c = Composition(n)
    x, beyond = c.operand(0), piecewise.Threshold(lambd, bias)
    return c.reading(x.then(beyond) - (-x).then(beyond))


@converts(*UNARY.keys() - CONVERTERS.keys())
def function(n: View) -> Reading:
    op = UNARY[n.type]
    return Reading(op(**{field.name: n.get(field.name) for field in dataclasses.fields(op)}))


def is_scalar(value: ValueInfo) -> bool:
    """Whether it is a stored number that an attribute can stand for."""
    if value.array is None or value.array.size != 1 or value.computed:
        return False
    return is_attribute(value.array.item(), value.tensor.dtype)


@converts("Clip")
def clip(n: View) -> Reading:
    if len(n.present) == 1 and not n.value(0).tensor.is_float:
        return n.unchanged()
    if not all(is_scalar(n.value(index)) for index in n.present[1:]):
        c = Composition(n)
        y = c.operand(0)
        for index in n.present[1:]:
            need(not n.shape(index), "its limits are not scalars")
            y = y.binary(binary.Maximum if index == 1 else binary.Minimum, c.operand(index))
        return c.reading(y)
    low, high = float(n.number("min", -LARGEST)), float(n.number("max", LARGEST))
    if low >= high:
        c = Composition(n)
        return c.reading(c.operand(0).binary(binary.Maximum, low).binary(binary.Minimum, high))
    if high >= LARGEST:
        return Reading(binary.Maximum(max(low, -LARGEST)))
    if low <= -LARGEST:
        return Reading(binary.Minimum(high))
    return Reading(piecewise.ReLU6() if (low, high) == (0, 6) else piecewise.HardTanh(low, high))


@converts("Dropout")
def dropout(n: View) -> Reading:
    n.ignore("seed")
    ratio = float(n.number("ratio", 0.5))
    need(not (ratio and n.number("training_mode", 0)), "in training mode its output is random")
    if not n.uses(1):
        return Reading(Dropout(ratio))
    n.leaves_open(n.opset < 12, "before opset 12, ONNX does not say what the mask is at inference")
    c = Composition(n)
    y, positive = c.operand(0).then(Dropout(ratio)), c.operand(0).binary(binary.Maximum, 1)
    return c.reading(y, positive.then(Cast("bool" if n.opset >= 10 else "float32")))


@converts("Cast", "CastLike")
def cast(n: View) -> Reading:
    n.ignore("round_mode")  # it concerns only float8e8m0, which opparity does not have
    to = n.value(1).tensor.dtype if n.type == "CastLike" else dtype_of(n.get("to"))
    return Reading(Cast(to, bool(n.get("saturate", 1)) or "float8" not in to))


@converts(*ARITHMETIC)
def arithmetic(n: View) -> Reading:
    op = ARITHMETIC[n.type]
    if len(n.values) == 1:
        return n.unchanged()
    if n.type == "Pow" and not n.value(0).tensor.is_float and (b := n.value(1).array) is not None:
        is_odd = not np.isfinite(b).all() or (b % 1 != 0).any() or (b < 0).any()
        n.leaves_open(is_odd, "ONNX does not say how a power that is no integer is rounded")
    if len(n.values) > 2:
        alike = {n.value(index).tensor for index in n.present} == {Tensor(n.shape())}
        if alike and n.type != "Min":
            return Reading(Eltwise("sum" if n.type == "Sum" else "max"), n.present)
        c = Composition(n)
        return c.reading(functools.reduce(lambda a, b: a.binary(op, b), map(c.operand, n.present)))
    for index, other in ((1, 0), (0, 1)):
        array = n.value(index).array
        if array is None or not is_scalar(n.value(index)) or not math.isfinite(array.item()):
            continue
        # Pow has the dtype of its base, whatever that of its exponent.
        dtype = n.value(other).tensor.dtype
        fits = n.value(0).tensor.dtype == dtype and is_attribute(array.item(), dtype)
        if fits and array.ndim <= len(n.shape(other)):
            return Reading(op(float(array.item()), scalar_first=index == 0), [other])
    return Reading(op(), [0, 1])


@converts("PRelu")
def prelu(n: View) -> Reading:
    slope, count = n.shape(1), math.prod(n.shape(1))
    per_channel = (1, count, *[1] * (n.rank - 2))
    if len(slope) <= n.rank and (1,) * (n.rank - len(slope)) + slope == per_channel:
        return Reading(PReLU(), [0, CaseInput(1, (count,))])
    c = Composition(n)
    x = c.operand(0)
    y = x.binary(binary.Maximum, 0) + x.binary(binary.Minimum, 0) * c.operand(1)
    need(y.shape == x.shape, "its slope does not broadcast to its input")
    return c.reading(y)


CONVERTERS.update(
    Relu=lambda n: Reading(piecewise.ReLU(n.get("alpha", 0.0))),
    LeakyRelu=lambda n: Reading(piecewise.ReLU(n.get("alpha", 0.0))),
    ThresholdedRelu=lambda n: Reading(piecewise.Threshold(n.get("alpha"), 0.0)),
    Softplus=lambda n: Reading(smooth.Softplus()),
    Reciprocal=lambda n: Reading(binary.Div(1.0, scalar_first=True)),
)
