"""Arithmetic on several tensors in Relay."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose, Unsupported
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.binary import Add, Binary, Div, Maximum, Minimum, Mul, Pow, Sub
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import BiasAdd, Scale

FUNCTIONS: dict[type[Binary], str] = {
    Add: "add",
    Sub: "subtract",
    Mul: "multiply",
    Div: "divide",
    Pow: "power",
    Maximum: "maximum",
    Minimum: "minimum",
}
ELTWISE = {"prod": "multiply", "sum": "add", "max": "maximum"}


@DIALECT.lowers(*FUNCTIONS)
def binary(b: RelayBuilder, op: Binary, *operands: Symbol) -> Symbol:
    if len({tensor.dtype for tensor in b.case.inputs}) > 1:
        raise Unsupported("Relay's power takes a base and an exponent of one dtype")
    if op.scalar is not None:
        scalar = b.scalar(op.scalar)
        operands = (scalar, *operands) if op.scalar_first else (*operands, scalar)
    return b.name(f"relay.{FUNCTIONS[type(op)]}")(*operands)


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
