"""Operators that map each element of one tensor."""

from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.onnx.builder import DEFAULTS, EXPANDED, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.formats.onnx.names import FUNCTIONS
from opparity.ops import unary
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.power import Power


@DIALECT.lowers(*FUNCTIONS, spellings=[DEFAULTS])
def function(b: OnnxBuilder, op: unary.Unary, x: str) -> str:
    return b.node(FUNCTIONS[type(op)], x, **vars(op))


@DIALECT.lowers(piecewise.ReLU, spellings=[DEFAULTS])
def relu(b: OnnxBuilder, op: piecewise.ReLU, x: str) -> str:
    slope = op.negative_slope
    return b.node("LeakyRelu", x, alpha=slope) if slope else b.node("Relu", x)


@DIALECT.lowers(piecewise.ReLU6, piecewise.HardTanh, spellings=["opset10"])
def clip(b: OnnxBuilder, op: piecewise.ReLU6 | piecewise.HardTanh, x: str) -> str:
    low, high = (op.min_value, op.max_value) if isinstance(op, piecewise.HardTanh) else (0.0, 6.0)
    if b.opset < 11:
        return b.node("Clip", x, min=low, max=high)
    return b.node("Clip", x, b.scalar(low), b.scalar(high))


@DIALECT.lowers(piecewise.Threshold, spellings=[DEFAULTS])
def threshold(b: OnnxBuilder, op: piecewise.Threshold, x: str) -> str:
    if op.value == 0:
        return b.node("ThresholdedRelu", x, alpha=op.threshold)
    b.composed = True
    return b.node("Where", b.apply("Greater", x, op.threshold), x, b.constant(op.value))


@DIALECT.lowers(piecewise.HardSwish, spellings=[EXPANDED])
def hardswish(b: OnnxBuilder, op: piecewise.HardSwish, x: str) -> str:
    if b.expands():
        raise Decompose
    return b.node("HardSwish", x)


@DIALECT.lowers(smooth.CELU, spellings=[DEFAULTS, EXPANDED])
def celu(b: OnnxBuilder, op: smooth.CELU, x: str) -> str:
    if b.expands():
        raise Decompose
    return b.node("Celu", x, alpha=op.alpha)


@DIALECT.lowers(smooth.Softplus)
def softplus(b: OnnxBuilder, op: smooth.Softplus, x: str) -> str:
    """As exporters write it, around the runtime's own kernel."""
    b.composed = op != smooth.Softplus()
    scaled = x if op.beta == 1 else b.apply("Mul", x, op.beta)
    curve = b.node("Softplus", scaled)
    curve = curve if op.beta == 1 else b.apply("Div", curve, op.beta)
    if op.threshold is None:
        return curve
    return b.node("Where", b.apply("Greater", scaled, op.threshold), x, curve)


@DIALECT.lowers(Power)
def power(b: OnnxBuilder, op: Power, x: str) -> str:
    if (op.scale, op.shift) != (1, 0):
        raise Decompose
    return b.apply("Pow", x, op.power)


@DIALECT.lowers(Dropout, spellings=["opset10"])
def dropout(b: OnnxBuilder, op: Dropout, x: str) -> str:
    return b.node("Dropout", x, ratio=op.ratio) if b.opset < 12 else b.apply("Dropout", x, op.ratio)


DIALECT.says(Cast, lambda b, op, x: b.cast(x, op.to, op.saturate))
