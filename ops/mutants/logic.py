"""Implementations of comparisons, logic, bits and remainders."""

from dataclasses import replace

import numpy as np

from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Where
from opparity.ops.logic.bit_cast import BitCast
from opparity.ops.mutants import (
    honest,
    misread,
    mutant,
    wrong_attributes,
    wrong_formulas,
    wrong_inputs,
)
from opparity.ops.tensor import Array


@mutant(Compare)
def equal_within_a_tolerance(op: Compare, a: Array, b: Array) -> Array:
    return np.isclose(a, b, 1e-6) if op.relation == "equal" else op.reference(a, b)


@mutant(Invert)
def every_bit_of_a_bool_flipped(op: Invert, x: Array) -> Array:
    return np.asarray(~x.view(np.uint8) != 0 if x.dtype == bool else ~x)


@mutant(BitShift)
def sign_not_extended(op: BitShift, a: Array, b: Array) -> Array:
    return op.reference(*(x.view(f"u{x.itemsize}") for x in (a, b))).view(a.dtype)


@honest(Mod)
def by_a_rounded_quotient(op: Mod, a: Array, b: Array) -> Array:
    if a.dtype.kind != "f":
        signs = np.sign(a) * np.sign(b) if op.truncated else None
        return np.asarray(a - (a // b if signs is None else np.abs(a) // np.abs(b) * signs) * b)
    return np.asarray(a - (np.trunc if op.truncated else np.floor)(a / b) * b)


wrong_attributes(Mod, sign_of_the_other_operand=lambda op: replace(op, truncated=not op.truncated))
wrong_inputs(Compare, BitShift, Mod, operands_swapped=lambda a, b: [b, a])
wrong_inputs(
    Compare, integers_compared_as_floats=lambda a, b: [a.astype(np.float32), b.astype(np.float32)]
)
wrong_inputs(
    Bitwise, Invert, integers_taken_for_bools=lambda *values: (value != 0 for value in values)
)
wrong_inputs(Classify, largest_number_is_infinite=lambda x: [x * 2])
wrong_inputs(Where, sides_swapped=lambda holds, a, b: [holds, b, a])
wrong_formulas(Classify, whatever_is_not_finite=lambda op, x: ~np.isfinite(x))
wrong_formulas(Where, sides_blended=lambda op, holds, a, b: b + holds * (a - b))


@honest(BitCast)
def through_bytes(op: BitCast, x: Array) -> Array:
    return np.frombuffer(x.tobytes(), op.to).reshape(x.shape)


wrong_inputs(BitCast, bytes_swapped=lambda x: [x.byteswap()], sign_lost=lambda x: [np.abs(x)])
wrong_attributes(Bitwise, exclusive_or_is_or=misread("operation", "xor", "or"))
