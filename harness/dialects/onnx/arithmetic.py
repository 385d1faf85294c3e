"""Element-wise operators of several tensors, and matrix products."""

import functools

from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.dialects.onnx.builder import DEFAULTS, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.formats.onnx.names import BINARY
from opparity.ops import binary
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import BiasAdd, Scale
from opparity.ops.linear.matmul import InnerProduct, Matmul, swapped
from opparity.ops.unary.glu import GLU
from opparity.ops.unary.prelu import PReLU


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


DIALECT.says(BiasAdd, lambda b, op, x, bias: b.node("Add", x, aligned(b, x, bias, op.axis)))
