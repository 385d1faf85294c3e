"""Activations, arithmetic, logic and casts in Relay."""

from opparity.harness.dialects.calls import Symbol, function_name
from opparity.harness.dialects.dialect import Decompose, Unsupported
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.binary import Add, Binary, Div, Maximum, Minimum, Mul, Pow, Sub
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import BiasAdd, Scale
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Where
from opparity.ops.operator import Operator
from opparity.ops.unary import Abs, Exp, Log, Neg, Sqrt
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.elementary import NEAR_ZERO, ROUNDINGS, TRIGONOMETRY
from opparity.ops.unary.gaussian import Erf
from opparity.ops.unary.glu import GLU
from opparity.ops.unary.piecewise import HardTanh, ReLU, ReLU6, Threshold
from opparity.ops.unary.prelu import PReLU
from opparity.ops.unary.smooth import Sigmoid, Tanh

ELTWISE = {"prod": "multiply", "sum": "add", "max": "maximum"}
DIALECT.cannot_express(*NEAR_ZERO, reason="Relay has only exp and log, which lose these digits")


NAMES = {
    **{f"bitwise_{side}_shift": f"{side}_shift" for side in ("left", "right")},
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "pow": "power",
    "neg": "negative",
    "fmod": "mod",
    "remainder": "floor_mod",
}
"""Where Relay's are not the usual ones."""


@DIALECT.lowers(Add, Sub, Mul, Div, Pow, Maximum, Minimum)
def binary(b: RelayBuilder, op: Binary, *operands: Symbol) -> Symbol:
    if len({tensor.dtype for tensor in b.case.inputs}) > 1:
        raise Unsupported("Relay's power takes a base and an exponent of one dtype")
    if op.scalar is not None:
        scalar = b.scalar(op.scalar)
        operands = (scalar, *operands) if op.scalar_first else (*operands, scalar)
    return function(b, op, *operands)


@DIALECT.lowers(Eltwise)
def eltwise(b: RelayBuilder, op: Eltwise, *terms: Symbol) -> Symbol:
    b.cannot_state_broadcast(*(tensor.shape for tensor in b.case.inputs))
    if len(terms) > 2 or op.coefficients:
        raise Decompose
    return b.name(f"relay.{ELTWISE[op.operation]}")(*terms)


@DIALECT.lowers(Scale)
def scale(b: RelayBuilder, op: Scale, x: Symbol, *operands: Symbol) -> Symbol:
    b.composed = True
    tensors = b.case.inputs[1:]
    shapes = [t.shape + (1,) * (len(b.shape) - op.axis - t.rank) for t in tensors]
    b.cannot_state_broadcast(b.shape, *shapes)
    factor, *bias = (
        operand if tensor.shape in (shape, ()) else b.relay.reshape(operand, shape)
        for operand, tensor, shape in zip(operands, tensors, shapes, strict=True)
    )
    return x * factor + bias[0] if bias else x * factor


@DIALECT.lowers(BiasAdd)
def bias_add(b: RelayBuilder, op: BiasAdd, x: Symbol, bias: Symbol) -> Symbol:
    if b.case.inputs[1].rank != 1:
        raise Decompose
    return b.nn.bias_add(x, bias, axis=b.axis(op.axis))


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


@DIALECT.lowers(Abs, Neg, Exp, Log, Sqrt, Sigmoid, Tanh)
@DIALECT.lowers(*TRIGONOMETRY, *ROUNDINGS, Erf, Compare, Bitwise, Invert, BitShift, Mod, Where)
def function(b: RelayBuilder, op: Operator, *operands: Symbol) -> Symbol:
    name = function_name(op, logical=b.case.inputs[0].dtype == "bool")
    return b.name(f"relay.{NAMES.get(name, name)}")(*operands)


@DIALECT.lowers(Classify)
def classify(b: RelayBuilder, op: Classify, x: Symbol) -> Symbol:
    if op.kind in ("nan", "inf"):
        return b.name(f"relay.is{op.kind}")(x)
    b.composed = True
    beyond = b.relay.greater if op.kind == "posinf" else b.relay.less
    return b.relay.logical_and(b.relay.isinf(x), beyond(x, b.scalar(0)))


DIALECT.says(Cast, lambda b, op, x: b.relay.cast(x, op.to))
DIALECT.says(Dropout, lambda b, op, x: b.nn.dropout(x, rate=op.ratio))
DIALECT.says(ReLU6, lambda b, op, x: b.relay.clip(x, 0.0, 6.0))
DIALECT.says(HardTanh, lambda b, op, x: b.relay.clip(x, op.min_value, op.max_value))
