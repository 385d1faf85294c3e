"""Unary functions and activations in Relay."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.unary import Abs, Exp, Log, Neg, Sqrt, Unary
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.glu import GLU
from opparity.ops.unary.piecewise import HardTanh, ReLU, ReLU6, Threshold
from opparity.ops.unary.prelu import PReLU
from opparity.ops.unary.smooth import Sigmoid, Tanh


@DIALECT.lowers(Abs, Neg, Exp, Log, Sqrt, Sigmoid, Tanh)
def function(b: RelayBuilder, op: Unary, x: Symbol) -> Symbol:
    return b.name("relay.negative" if isinstance(op, Neg) else f"relay.{op.name}")(x)


@DIALECT.lowers(ReLU)
def relu(b: RelayBuilder, op: ReLU, x: Symbol) -> Symbol:
    return b.nn.leaky_relu(x, op.negative_slope) if op.negative_slope else b.nn.relu(x)


@DIALECT.lowers(PReLU)
def prelu(b: RelayBuilder, _: PReLU, x: Symbol, slope: Symbol) -> Symbol:
    if b.case.inputs[1].size == 1 < b.shape[1]:
        b.composed = True
        slope = b.relay.broadcast_to(slope, b.shape[1:2])
    return b.nn.prelu(x, slope, axis=1)


@DIALECT.lowers(Threshold)
def threshold(b: RelayBuilder, op: Threshold, x: Symbol) -> Symbol:
    b.composed = True
    return b.relay.where(b.relay.greater(x, b.number(op.threshold)), x, b.number(op.value))


@DIALECT.lowers(GLU)
def glu(b: RelayBuilder, op: GLU, x: Symbol) -> Symbol:
    b.composed = True
    halves = b.relay.split(x, 2, op.axis)
    return halves[0] * b.relay.sigmoid(halves[1])


DIALECT.says(Cast, lambda b, op, x: b.relay.cast(x, op.to))
DIALECT.says(Dropout, lambda b, op, x: b.nn.dropout(x, rate=op.ratio))
DIALECT.says(ReLU6, lambda b, op, x: b.relay.clip(x, 0.0, 6.0))
DIALECT.says(HardTanh, lambda b, op, x: b.relay.clip(x, op.min_value, op.max_value))
