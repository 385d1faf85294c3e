"""Comparisons, logic, bits and remainders."""

from opparity.harness.dialects.onnx.builder import DEFAULTS, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.formats.onnx.names import RELATIONS, element_type
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Relation, Where
from opparity.ops.logic.bit_cast import BitCast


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
