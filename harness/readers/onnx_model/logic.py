"""Comparisons, logic, bits and remainders."""

import functools
from typing import Any

from opparity.harness.formats.onnx.names import RELATIONS
from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.node import CONVERTERS, Reading, View, converts
from opparity.harness.readers.onnx_model.values import dtype_of
from opparity.ops.binary import Add
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Where
from opparity.ops.logic.bit_cast import BitCast

COMPARISONS = {op_type: relation for relation, op_type in RELATIONS.items()}


@converts(*COMPARISONS)
def compare(n: View) -> Reading:
    return Reading(Compare(COMPARISONS[n.type]), [0, 1])


@converts("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(n: View) -> Reading:
    operation: Any = n.type.removeprefix("Bitwise").lower()
    return Reading(Bitwise(operation), [0, 1])


@converts("BitShift")
def bit_shift(n: View) -> Reading:
    need(n.get("direction") in ("LEFT", "RIGHT"), "its direction is neither LEFT nor RIGHT")
    return Reading(BitShift(n.get("direction").lower()), [0, 1])


@converts("Mod")
def mod(n: View) -> Reading:
    is_defined = n.get("fmod") or n.opset >= 28 or not n.value(0).tensor.is_float
    need(is_defined, "before opset 28, floats need fmod")
    return Reading(Mod(bool(n.get("fmod"))), [0, 1])


@converts("IsInf")
def is_inf(n: View) -> Reading:
    positive, negative = n.get("detect_positive"), n.get("detect_negative")
    need(positive or negative, "it detects neither infinity")
    return Reading(Classify("inf" if positive and negative else "posinf" if positive else "neginf"))


@converts("ai.onnx.ml.Binarizer")
def binarizer(n: View) -> Reading:
    c, x = Composition(n), n.value(0).tensor
    need(x.is_float, "its threshold is a float, and its input is not")
    above = c.operand(0).then(Compare("greater"), c.sketch.constant(n.get("threshold"), x.dtype))
    return c.reading(above.cast(x.dtype))


@converts("Mean")
def mean(n: View) -> Reading:
    c = Composition(n)
    total = functools.reduce(lambda a, b: a.binary(Add, b), map(c.operand, n.present))
    return c.reading(total / len(n.present))


CONVERTERS.update(
    BitCast=lambda n: Reading(BitCast(dtype_of(n.get("to")))),
    Not=lambda n: Reading(Invert()),
    BitwiseNot=lambda n: Reading(Invert()),
    IsNaN=lambda n: Reading(Classify("nan")),
    Where=lambda n: Reading(Where(), [0, 1, 2]),
)
