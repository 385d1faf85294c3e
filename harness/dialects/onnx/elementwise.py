"""Activations, arithmetic and logic."""

import functools

from opparity.harness.dialects.dialect import Decompose, Unsupported
from opparity.harness.dialects.onnx.builder import DEFAULTS, EXPANDED, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.formats.onnx.names import BINARY, FUNCTIONS, RELATIONS, element_type
from opparity.ops import binary, unary
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import BiasAdd, Scale
from opparity.ops.linear.matmul import InnerProduct, Matmul, swapped
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Relation, Where
from opparity.ops.logic.bit_cast import BitCast
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.glu import GLU
from opparity.ops.unary.power import Power
from opparity.ops.unary.prelu import PReLU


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


@DIALECT.lowers(*BINARY, spellings=["integer_exponent"])
def arithmetic(b: OnnxBuilder, op: binary.Binary, *operands: str) -> str:
    if op.scalar is not None:
        whole_exponent = isinstance(op, binary.Pow) and not op.scalar_first and op.scalar % 1 == 0
        as_integer = whole_exponent and b.spelling == "integer_exponent"
        scalar = b.constant(op.scalar, "int64") if as_integer else b.scalar(op.scalar)
        operands = (scalar, *operands) if op.scalar_first else (*operands, scalar)
    return b.binary(BINARY[type(op)], *operands)


@DIALECT.lowers(Eltwise)
def eltwise(b: OnnxBuilder, op: Eltwise, *terms: str) -> str:
    b.require_refusable(*terms)
    if op.coefficients:
        b.composed = True
        terms = tuple(map(functools.partial(b.apply, "Mul"), terms, op.coefficients))
    if op.operation != "prod":
        return b.node(op.operation.title(), *terms)
    b.composed |= len(terms) > 2
    return functools.reduce(functools.partial(b.node, "Mul"), terms)


def aligned(b: OnnxBuilder, x: str, operand: str, axis: int) -> str:
    """ONNX aligns trailing axes, so the operand is stored with ones after its own."""
    shape = b.shape(operand)
    trailing = len(b.shape(x)) - axis - len(shape) if shape else 0
    operand = b.laid_out(operand, shape + (1,) * trailing)
    b.require_refusable(x, operand)
    return operand


@DIALECT.lowers(Scale)
def scale(b: OnnxBuilder, op: Scale, x: str, factor: str, *bias: str) -> str:
    y = b.node("Mul", x, aligned(b, x, factor, op.axis))
    b.composed = bool(bias)
    return b.node("Add", y, aligned(b, x, bias[0], op.axis)) if bias else y


@DIALECT.lowers(PReLU)
def prelu(b: OnnxBuilder, op: PReLU, x: str, slope: str) -> str:
    return b.node("PRelu", x, slope if b.shape(slope) == (1,) else aligned(b, x, slope, 1))


@DIALECT.lowers(GLU)
def glu(b: OnnxBuilder, op: GLU, x: str) -> str:
    # The last opset in which Split, given no sizes, must refuse parts that differ.
    b.prefer_opset(17)
    b.composed = True
    count = 2 if b.opset >= 18 else None
    value, gate = b.node_of(2, "Split", x, axis=b.axis(op.axis), num_outputs=count)
    return b.node("Mul", value, b.node("Sigmoid", gate))


@DIALECT.lowers(InnerProduct, spellings=[DEFAULTS, "matmul"])
def inner_product(b: OnnxBuilder, op: InnerProduct, x: str, weight: str, *bias: str) -> str:
    shape = b.shape(x)
    if b.case.invalid and (op.axis >= len(shape) or any(b.shape(v) == (1,) for v in bias)):
        raise Unsupported("ONNX flattens at the rank and broadcasts a bias, so the case is valid")
    # Exporters write a product along the last of several axes as MatMul. Old Gemm needs a bias.
    as_exported = not b.is_alone and op.axis == len(shape) - 1 > 1
    if b.spelling == "matmul" or as_exported or (b.opset < 11 and not bias):
        b.composed = True
        rows = x if op.axis == len(shape) - 1 else b.reshape(x, [*shape[: op.axis], -1])
        columns = swapped(b.shape(weight), not op.transpose)
        y = b.node("MatMul", rows, b.laid_out(weight, columns, transposed=not op.transpose))
        return b.node("Add", y, *bias) if bias else y
    b.composed = (len(shape), op.axis) != (2, 1)
    rows = b.node("Flatten", x, axis=b.axis(op.axis)) if b.composed else x
    y = b.node("Gemm", rows, weight, *bias, alpha=1.0, beta=1.0, transB=int(not op.transpose))
    return y if op.axis == 1 else b.reshape(y, [*shape[: op.axis], -1])


@DIALECT.lowers(Matmul, spellings=["gemm"])
def matmul(b: OnnxBuilder, op: Matmul, left: str, right: str) -> str:
    if b.spelling == "gemm" and len(b.shape(left)) == len(b.shape(right)) == 2:
        return b.node("Gemm", left, right, transA=int(op.transpose_a), transB=int(op.transpose_b))

    def operand(x: str, transposed: bool) -> str:
        order = swapped(tuple(range(len(b.shape(x)))), transposed)
        return b.node("Transpose", x, perm=order) if transposed else x

    b.composed = op.transpose_a or op.transpose_b
    return b.node("MatMul", operand(left, op.transpose_a), operand(right, op.transpose_b))


@DIALECT.lowers(Compare)
def compare(b: OnnxBuilder, op: Compare, left: str, right: str) -> str:
    opposite: dict[Relation, Relation] = {"not_equal": "equal"}
    if b.opset < 12:
        opposite |= {"less_equal": "greater", "greater_equal": "less"}
    if op.relation not in opposite:
        return b.node(RELATIONS[op.relation], left, right)
    b.composed = True
    return b.node("Not", b.node(RELATIONS[opposite[op.relation]], left, right))


@DIALECT.lowers(Bitwise, Invert)
def bitwise(b: OnnxBuilder, op: Bitwise | Invert, *operands: str) -> str:
    name = op.operation.title() if isinstance(op, Bitwise) else "Not"
    return b.node(name if b.case.inputs[0].dtype == "bool" else f"Bitwise{name}", *operands)


@DIALECT.lowers(BitShift)
def bit_shift(b: OnnxBuilder, op: BitShift, x: str, bits: str) -> str:
    return b.node("BitShift", x, bits, direction=op.direction.upper())


@DIALECT.lowers(Mod, spellings=[DEFAULTS])
def mod(b: OnnxBuilder, op: Mod, x: str, divisor: str) -> str:
    if b.case.inputs[0].is_float and not op.truncated:
        b.require_opset(28, "the floored remainder of floats")
    return b.node("Mod", x, divisor, fmod=int(op.truncated))


@DIALECT.lowers(Classify, spellings=[DEFAULTS])
def classify(b: OnnxBuilder, op: Classify, x: str) -> str:
    if op.kind == "nan":
        return b.node("IsNaN", x)
    positive, negative = int(op.kind != "neginf"), int(op.kind != "posinf")
    return b.node("IsInf", x, detect_positive=positive, detect_negative=negative)


DIALECT.says(Where, lambda b, op, *operands: b.node("Where", *operands))


@DIALECT.lowers(BitCast, rare=True)
def bit_cast(b: OnnxBuilder, op: BitCast, x: str) -> str:
    return b.node("BitCast", x, to=element_type(op.to))


DIALECT.says(Cast, lambda b, op, x: b.cast(x, op.to, op.saturate))
DIALECT.says(BiasAdd, lambda b, op, x, bias: b.node("Add", x, aligned(b, x, bias, op.axis)))
