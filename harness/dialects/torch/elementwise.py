"""Activations, arithmetic, logic and casts."""

from opparity.harness.dialects.calls import Symbol, function_name
from opparity.harness.dialects.dialect import Decompose, Unsupported, only_if
from opparity.harness.dialects.torch.builder import DIALECT, INPLACE, TorchBuilder
from opparity.ops import binary, unary
from opparity.ops.binary.scale import Aligned, BiasAdd, Scale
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

DROPOUTS = {
    "alpha_dropout": range(6),
    "feature_alpha_dropout": range(2, 6),
    "dropout2d": (3, 4),
    "dropout3d": (4, 5),
}
"""They differ only in training. Each takes these ranks."""

# Each of these bears PyTorch's name, and has PyTorch's arguments as its attributes, in order.
FUNCTIONS = (unary.Abs, unary.Neg, unary.Exp, unary.Log, unary.Sqrt, smooth.Sigmoid, smooth.Tanh)
ACTIVATIONS = (piecewise.HardShrink, smooth.TanhShrink, smooth.Softsign)
INPLACE_ACTIVATIONS = (
    piecewise.ReLU6,
    piecewise.HardTanh,
    piecewise.Threshold,
    piecewise.HardSwish,
    smooth.ELU,
    smooth.SELU,
    smooth.CELU,
    smooth.SiLU,
)
ARITHMETIC = (binary.Add, binary.Sub, binary.Mul, binary.Div, binary.Pow)
EXTREMES = (binary.Maximum, binary.Minimum)


@DIALECT.lowers(*FUNCTIONS)
def function(b: TorchBuilder, op: unary.Unary, x: Symbol) -> Symbol:
    return b.call(op.name, x)


@DIALECT.lowers(*ACTIVATIONS)
@DIALECT.lowers(*INPLACE_ACTIVATIONS, spellings=[INPLACE])
def activation(b: TorchBuilder, op: unary.Unary, x: Symbol) -> Symbol:
    options = b.in_place() if isinstance(op, INPLACE_ACTIVATIONS) else {}
    return b.name(f"F.{op.name}")(x, *map(b.number_of, op.attributes().values()), **options)


@DIALECT.lowers(piecewise.ReLU, spellings=[INPLACE, "rrelu"])
def relu(b: TorchBuilder, op: piecewise.ReLU, x: Symbol) -> Symbol:
    if b.spelling == "rrelu" and op.negative_slope > 0:
        return b.F.rrelu(x, 0.0, 2 * op.negative_slope, training=False)
    if op.negative_slope:
        return b.F.leaky_relu(x, op.negative_slope, **b.in_place())
    return b.F.relu(x, **b.in_place())


@DIALECT.lowers(piecewise.HardSigmoid, spellings=[INPLACE])
def hardsigmoid(b: TorchBuilder, op: piecewise.HardSigmoid, x: Symbol) -> Symbol:
    if op != piecewise.HardSigmoid():
        raise Decompose
    return b.F.hardsigmoid(x, **b.in_place())


@DIALECT.lowers(smooth.Softplus)
def softplus(b: TorchBuilder, op: smooth.Softplus, x: Symbol) -> Symbol:
    # Past PyTorch's default threshold, the curve and the line are one in float32.
    return b.F.softplus(x, op.beta, *([] if op.threshold is None else [op.threshold]))


@DIALECT.lowers(Dropout, spellings=list(DROPOUTS))
def dropout(b: TorchBuilder, op: Dropout, x: Symbol) -> Symbol:
    name = b.spelling if len(b.shape) in DROPOUTS.get(b.spelling, ()) else "dropout"
    return b.name(f"F.{name}")(x, op.ratio, training=False)


@DIALECT.lowers(Power)
def power(b: TorchBuilder, op: Power, x: Symbol) -> Symbol:
    if (op.scale, op.shift) != (1, 0):
        raise Decompose
    return x.pow(op.power)


@DIALECT.lowers(*ARITHMETIC, *EXTREMES)
def arithmetic(b: TorchBuilder, op: binary.Binary, *inputs: Symbol) -> Symbol:
    operands: list[object] = [*inputs]
    if op.scalar is not None:
        number = b.number_of(op.scalar)
        scalar = inputs[0].new_tensor(number) if isinstance(op, EXTREMES) else number
        operands.insert(0 if op.scalar_first else 1, scalar)
    if len({tensor.dtype for tensor in b.case.inputs}) > 1:
        raise Unsupported("PyTorch promotes a base and an exponent to one dtype")
    if isinstance(op, binary.Div) and not b.case.inputs[0].is_float:
        return b.torch.div(*operands, rounding_mode="trunc")
    if op.scalar_first or isinstance(op, EXTREMES):
        return b.name(f"torch.{op.name}")(*operands)
    return b.call(op.name, inputs[0], operands[1])


@DIALECT.lowers(Scale, BiasAdd)
def aligned(b: TorchBuilder, op: Aligned, x: Symbol, *operands: Symbol) -> Symbol:
    only_if(not b.case.invalid, "PyTorch broadcasts, and has no operand that is aligned to an axis")
    shape = b.case.inputs[1].shape
    first, *bias = (
        v.reshape(shape + (1,) * (len(b.shape) - op.axis - len(shape))) for v in operands
    )
    if isinstance(op, BiasAdd):
        return x + first
    return b.torch.addcmul(bias[0], x, first) if bias else x * first


@DIALECT.lowers(*ELEMENTARY, Erf, Compare, Bitwise, Invert, BitShift, Mod, Classify, Where)
def by_name(b: TorchBuilder, op: Operator, *operands: Symbol) -> Symbol:
    name = function_name(op)
    return b.name("torch.eq" if name == "equal" else f"torch.{name}")(*operands)


DIALECT.says(PReLU, lambda b, op, x, slope: b.F.prelu(x, slope))
DIALECT.says(GLU, lambda b, op, x: b.F.glu(x, b.axis(op.axis)))
DIALECT.says(Cast, lambda b, op, x: x.to(b.name(f"torch.{op.to}")))
DIALECT.says(GELU, lambda b, op, x: b.F.gelu(x, approximate=op.approximate))
