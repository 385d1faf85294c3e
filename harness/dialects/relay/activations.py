"""Unary functions and activations in Relay."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.cast import Cast
from opparity.ops.dropout import Dropout
from opparity.ops.glu import GLU
from opparity.ops.piecewise import (
    HardShrink,
    HardSigmoid,
    HardSwish,
    HardTanh,
    ReLU,
    ReLU6,
    Threshold,
)
from opparity.ops.power import Power
from opparity.ops.prelu import PReLU
from opparity.ops.smooth import (
    CELU,
    ELU,
    SELU,
    SELU_ALPHA,
    SELU_SCALE,
    Sigmoid,
    SiLU,
    Softplus,
    Softsign,
    Tanh,
    TanhShrink,
)
from opparity.ops.unary import Abs, Exp, Log, Neg, Sqrt, Unary

FUNCTIONS: dict[type[Unary], str] = {
    Abs: "abs",
    Neg: "negative",
    Exp: "exp",
    Log: "log",
    Sqrt: "sqrt",
    Sigmoid: "sigmoid",
    Tanh: "tanh",
}


@DIALECT.lowers(*FUNCTIONS)
def function(b: RelayBuilder, op: Unary, x: Symbol) -> Symbol:
    y: Symbol = getattr(b.relay, FUNCTIONS[type(op)])(x)
    return y


@DIALECT.lowers(Cast)
def cast(b: RelayBuilder, op: Cast, x: Symbol) -> Symbol:
    return b.relay.cast(x, op.to)


@DIALECT.lowers(Dropout)
def dropout(b: RelayBuilder, op: Dropout, x: Symbol) -> Symbol:
    return b.nn.dropout(x, rate=op.ratio)


@DIALECT.lowers(ReLU)
def relu(b: RelayBuilder, op: ReLU, x: Symbol) -> Symbol:
    return b.nn.leaky_relu(x, op.negative_slope) if op.negative_slope else b.nn.relu(x)


@DIALECT.lowers(PReLU)
def prelu(b: RelayBuilder, _: PReLU, x: Symbol, slope: Symbol) -> Symbol:
    if b.case.inputs[1].size == 1 < b.shape[1]:
        b.composed = True
        slope = b.relay.broadcast_to(slope, b.shape[1:2])
    return b.nn.prelu(x, slope, axis=1)


@DIALECT.lowers(ReLU6)
def relu6(b: RelayBuilder, _: ReLU6, x: Symbol) -> Symbol:
    return b.relay.clip(x, 0.0, 6.0)


@DIALECT.lowers(HardTanh)
def hardtanh(b: RelayBuilder, op: HardTanh, x: Symbol) -> Symbol:
    return b.relay.clip(x, op.min_value, op.max_value)


@DIALECT.lowers(Threshold)
def threshold(b: RelayBuilder, op: Threshold, x: Symbol) -> Symbol:
    b.composed = True
    return b.relay.where(b.relay.greater(x, b.number(op.threshold)), x, b.number(op.value))


@DIALECT.lowers(HardShrink)
def hardshrink(b: RelayBuilder, op: HardShrink, x: Symbol) -> Symbol:
    b.composed = True
    return b.relay.where(b.relay.greater(b.relay.abs(x), b.number(op.lambd)), x, b.number(0))


@DIALECT.lowers(HardSigmoid)
def hardsigmoid(b: RelayBuilder, op: HardSigmoid, x: Symbol) -> Symbol:
    b.composed = True
    return b.relay.clip(x * b.number(op.alpha) + b.number(op.beta), 0.0, 1.0)


@DIALECT.lowers(HardSwish)
def hardswish(b: RelayBuilder, _: HardSwish, x: Symbol) -> Symbol:
    return x * hardsigmoid(b, HardSigmoid(), x)


def exponential_unit(b: RelayBuilder, x: Symbol, exponent: Symbol, alpha: float) -> Symbol:
    b.composed = True
    below = (b.relay.exp(exponent) - b.number(1)) * b.number(alpha)
    return b.relay.where(b.relay.greater(x, b.number(0)), x, below)


@DIALECT.lowers(ELU)
def elu(b: RelayBuilder, op: ELU, x: Symbol) -> Symbol:
    return exponential_unit(b, x, x, op.alpha)


@DIALECT.lowers(SELU)
def selu(b: RelayBuilder, _: SELU, x: Symbol) -> Symbol:
    return exponential_unit(b, x, x, SELU_ALPHA) * b.number(SELU_SCALE)


@DIALECT.lowers(CELU)
def celu(b: RelayBuilder, op: CELU, x: Symbol) -> Symbol:
    return exponential_unit(b, x, x / b.number(op.alpha), op.alpha)


@DIALECT.lowers(TanhShrink)
def tanhshrink(b: RelayBuilder, _: TanhShrink, x: Symbol) -> Symbol:
    b.composed = True
    return x - b.relay.tanh(x)


@DIALECT.lowers(SiLU)
def silu(b: RelayBuilder, _: SiLU, x: Symbol) -> Symbol:
    b.composed = True
    return x * b.relay.sigmoid(x)


@DIALECT.lowers(Softsign)
def softsign(b: RelayBuilder, _: Softsign, x: Symbol) -> Symbol:
    b.composed = True
    return x / (b.relay.abs(x) + b.number(1))


def log_one_plus_exp(b: RelayBuilder, x: Symbol) -> Symbol:
    """In the form that cannot overflow."""
    small = b.relay.exp(b.relay.negative(b.relay.abs(x)))
    return b.nn.relu(x) + b.relay.log(small + b.number(1))


@DIALECT.lowers(Softplus)
def softplus(b: RelayBuilder, op: Softplus, x: Symbol) -> Symbol:
    b.composed = True
    scaled = x * b.number(op.beta)
    y = log_one_plus_exp(b, scaled) / b.number(op.beta)
    if op.threshold is None:
        return y
    return b.relay.where(b.relay.greater(scaled, b.number(op.threshold)), x, y)


@DIALECT.lowers(Power)
def power(b: RelayBuilder, op: Power, x: Symbol) -> Symbol:
    b.composed = True
    return b.relay.power(x * b.number(op.scale) + b.number(op.shift), b.number(op.power))


@DIALECT.lowers(GLU)
def glu(b: RelayBuilder, op: GLU, x: Symbol) -> Symbol:
    b.composed = True
    halves = b.relay.split(x, 2, op.axis)
    return halves[0] * b.relay.sigmoid(halves[1])
