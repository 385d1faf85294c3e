"""Eltwise, Scale and Bias, and arithmetic with scalars and broadcasting."""

from collections.abc import Callable

from opparity.harness.dialects.dialect import Decompose, Unsupported
from opparity.harness.dialects.prototxt import maths
from opparity.harness.dialects.prototxt.builder import (
    DIALECT,
    IN_PLACE,
    STATED,
    Blob,
    NetBuilder,
    any_computed,
)
from opparity.ops import binary
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import Aligned, BiasAdd, Scale

TO_THE_LAST_AXIS = "num_axes_to_the_last"

WITH_TENSOR: dict[type[binary.Binary], Callable[[NetBuilder, Blob, Blob], Blob]] = {
    binary.Add: maths.add,
    binary.Sub: maths.subtract,
    binary.Mul: maths.multiply,
    binary.Div: lambda b, x, y: maths.multiply(b, x, maths.power(b, y, -1)),
    binary.Maximum: maths.maximum,
}

WithScalar = Callable[[NetBuilder, Blob, float], Blob]
SCALAR_SECOND: dict[type[binary.Binary], WithScalar] = {
    binary.Add: lambda b, x, s: b.layer("Power", x, shift=s),
    binary.Sub: lambda b, x, s: b.layer("Power", x, shift=-s),
    binary.Mul: lambda b, x, s: b.layer("Power", x, scale=s),
    binary.Div: lambda b, x, s: b.layer("Power", x, scale=1 / s),
    binary.Pow: lambda b, x, s: b.layer("Power", x, power=s),
    binary.Maximum: lambda b, x, s: maths.maximum(b, x, b.constant(s, x.shape)),
}
SCALAR_FIRST: dict[type[binary.Binary], WithScalar] = {
    **SCALAR_SECOND,
    binary.Sub: lambda b, x, s: b.layer("Power", x, scale=-1, shift=s),
    binary.Div: lambda b, x, s: maths.power(b, maths.power(b, x, -1), scale=s),
    binary.Pow: lambda b, x, s: b.layer("Exp", x, base=s),
}


@DIALECT.lowers(*SCALAR_SECOND)
def arithmetic(b: NetBuilder, op: binary.Binary, x: Blob, *others: Blob) -> Blob:
    if op.scalar is not None:
        return (SCALAR_FIRST if op.scalar_first else SCALAR_SECOND)[type(op)](b, x, op.scalar)
    if isinstance(op, binary.Pow):
        raise Unsupported("Power takes no tensor of exponents, and Log no negative base")
    if b.case.invalid:
        return b.layer("Eltwise", x, *others)
    return WITH_TENSOR[type(op)](b, x, *others)


@DIALECT.lowers(Eltwise, spellings=(STATED,))
def eltwise(b: NetBuilder, op: Eltwise, *parts: Blob) -> Blob:
    states_ones = b.spelling == STATED and op.operation != "prod"
    coeff = op.coefficients or (1.0,) * len(parts) * states_ones
    # For the other operations, Caffe clears the top before it reads the bottoms.
    in_place = b.spelling == IN_PLACE and op.operation == "prod"
    return b.layer(
        "Eltwise", *parts, in_place=in_place, operation=op.operation.upper(), coeff=coeff
    )


@DIALECT.lowers(Scale, BiasAdd, spellings=(TO_THE_LAST_AXIS, IN_PLACE))
def aligned(b: NetBuilder, op: Aligned, x: Blob, operand: Blob, *bias: Blob) -> Blob:
    layer_type = "Scale" if isinstance(op, Scale) else "Bias"
    axis = b.axis(op.axis)
    flags = {"bias_term": bool(bias)} if isinstance(op, Scale) else {}
    bottoms, blobs = ([x], [operand, *bias]) if op.stored else ([x, operand], [*bias])
    if any_computed(*blobs):
        raise Decompose
    to_the_last = b.spelling == TO_THE_LAST_AXIS and op.axis + operand.rank == x.rank
    num_axes = (-1 if to_the_last else operand.rank) if op.stored else None
    fields = b.blocks(layer_type, axis=axis, num_axes=num_axes, **flags)
    return b.add(layer_type, bottoms, [x.shape], fields, blobs, b.spelling == IN_PLACE)[0]
