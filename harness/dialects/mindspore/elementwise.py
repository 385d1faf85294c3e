"""Activations, arithmetic, logic and casts in MindSpore."""

import dataclasses
import operator

from opparity.harness.dialects.calls import Symbol, function_name
from opparity.harness.dialects.dialect import Decompose, only_if
from opparity.harness.dialects.mindspore.builder import DIALECT, FUNCTION, MindSporeBuilder
from opparity.ops import unary
from opparity.ops.binary import Add, Binary, Div, Maximum, Minimum, Mul, Pow, Sub
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import BiasAdd
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Where
from opparity.ops.operator import Operator
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.elementary import ELEMENTARY
from opparity.ops.unary.gaussian import GELU, Erf
from opparity.ops.unary.glu import GLU
from opparity.ops.unary.power import Power
from opparity.ops.unary.prelu import PReLU

PRIMITIVES: dict[type[Operator], str] = {
    **{op: op.__name__ for op in (unary.Abs, unary.Neg, unary.Exp, unary.Log, unary.Sqrt, PReLU)},
    **{op: op.__name__ for op in (piecewise.ReLU6, smooth.Sigmoid, smooth.Tanh, smooth.Softsign)},
    piecewise.HardShrink: "HShrink",
    piecewise.HardSwish: "HSwish",
    smooth.SELU: "SeLU",
    smooth.CELU: "CeLU",
}
"""Each is made with the operator's attributes, in their order."""

FUNCTIONS = (piecewise.HardTanh, piecewise.Threshold, smooth.TanhShrink, smooth.SiLU)
"""Each has a function of its own name, which takes its attributes after x."""

INFIX = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


@DIALECT.lowers(*PRIMITIVES)
def primitive(b: MindSporeBuilder, op: Operator, *inputs: Symbol) -> Symbol:
    return b.name(f"ops.{PRIMITIVES[type(op)]}")(*dataclasses.astuple(op))(*inputs)


@DIALECT.lowers(*FUNCTIONS)
def function(b: MindSporeBuilder, op: Operator, x: Symbol) -> Symbol:
    return b.name(f"ops.{op.name}")(x, *map(b.number_of, dataclasses.astuple(op)))


@DIALECT.lowers(piecewise.ReLU)
def relu(b: MindSporeBuilder, op: piecewise.ReLU, x: Symbol) -> Symbol:
    return b.ops.leaky_relu(x, op.negative_slope) if op.negative_slope else b.ops.ReLU()(x)


@DIALECT.lowers(piecewise.HardSigmoid)
def hard_sigmoid(b: MindSporeBuilder, op: piecewise.HardSigmoid, x: Symbol) -> Symbol:
    if op != piecewise.HardSigmoid():
        raise Decompose
    return b.ops.HSigmoid()(x)


@DIALECT.lowers(smooth.ELU)
def elu(b: MindSporeBuilder, op: smooth.ELU, x: Symbol) -> Symbol:
    if op.alpha != 1:
        raise Decompose  # Elu is documented to take no other
    return b.ops.Elu()(x)


@DIALECT.lowers(smooth.Softplus)
def softplus(b: MindSporeBuilder, op: smooth.Softplus, x: Symbol) -> Symbol:
    if op.threshold is not None:
        return b.ops.softplus(x, op.beta, op.threshold)
    if op.beta != 1:
        raise Decompose
    return b.ops.Softplus()(x)


@DIALECT.lowers(Power)
def power(b: MindSporeBuilder, op: Power, x: Symbol) -> Symbol:
    b.composed = (op.scale, op.shift) != (1, 0)
    return b.ops.Pow()(x * op.scale + op.shift if b.composed else x, op.power)


@DIALECT.lowers(GLU, spellings=[FUNCTION])
def glu(b: MindSporeBuilder, op: GLU, x: Symbol) -> Symbol:
    return b.ops.glu(x, op.axis) if b.spelling == FUNCTION else b.ops.GLU(b.axis(op.axis))(x)


@DIALECT.lowers(Add, Sub, Mul, Div, Pow, Maximum, Minimum, spellings=["infix"])
def two_operands(b: MindSporeBuilder, op: Binary, *inputs: Symbol) -> Symbol:
    operands = inputs if op.scalar is None else (*inputs, b.number_of(op.scalar))
    one_dtype = len({tensor.dtype for tensor in b.case.inputs}) == 1
    only_if(one_dtype, "MindSpore promotes a base and an exponent to one dtype")
    if isinstance(op, Div) and not b.case.inputs[0].is_float:
        return b.ops.TruncateDiv()(*operands[:: -1 if op.scalar_first else 1])
    if b.spelling != "infix":
        return b.name(f"ops.{op.name.capitalize()}")()(*operands[:: -1 if op.scalar_first else 1])
    only_if(op.name in INFIX and not op.scalar_first)
    y: Symbol = INFIX[op.name](*operands)
    return y


@DIALECT.lowers(Eltwise)
def eltwise(b: MindSporeBuilder, op: Eltwise, *inputs: Symbol) -> Symbol:
    if op.operation == "sum" and not op.coefficients:
        return b.ops.AddN()(inputs)
    if op.operation == "sum" or len(inputs) > 2 or b.case.invalid:
        raise Decompose
    return (b.ops.Mul if op.operation == "prod" else b.ops.Maximum)()(*inputs)


@DIALECT.lowers(BiasAdd)
def bias_add(b: MindSporeBuilder, op: BiasAdd, x: Symbol, bias: Symbol) -> Symbol:
    if op.axis == b.case.inputs[1].rank == 1 and 2 <= len(b.shape) <= 5:
        return b.ops.BiasAdd()(x, bias)
    raise Decompose


@DIALECT.lowers(*ELEMENTARY, Erf, Compare, Bitwise, Invert, BitShift, Classify, Where)
def by_name(b: MindSporeBuilder, op: Operator, *operands: Symbol) -> Symbol:
    name = function_name(op, logical=b.case.inputs[0].dtype == "bool")
    return b.name("ops.invert" if name == "bitwise_not" else f"ops.{name}")(*operands)


@DIALECT.lowers(Mod)
def mod(b: MindSporeBuilder, op: Mod, x: Symbol, divisor: Symbol) -> Symbol:
    return (b.ops.Mod if op.truncated else b.ops.FloorMod)()(x, divisor)


DIALECT.says(Dropout, lambda b, op, x: b.ops.dropout(x, op.ratio, training=False))
DIALECT.says(Cast, lambda b, op, x: b.ops.Cast()(x, b.dtype(op.to)))
DIALECT.says(GELU, lambda b, op, x: b.ops.gelu(x, op.approximate))
