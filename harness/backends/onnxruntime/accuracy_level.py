"""What MatMulNBits computes at `accuracy_level` 4.

A bound for the worst case of that loss would hide a fault of a tenth, so the oracle rounds too.
"""

from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from opparity.harness.backend import Allowance, Backend
from opparity.ops.case import Case
from opparity.ops.operator import Errors, Operator, filled
from opparity.ops.quantised.grid import Grid
from opparity.ops.quantised.packed import MatmulNBits
from opparity.ops.rounding import U
from opparity.ops.tensor import Array


class OfInt8Inputs(MatmulNBits):
    """Each block of x is first rounded to 127 steps up to its largest magnitude."""

    jumps = True
    levels = Grid("int8")
    ends = 1
    """How many of the values decide a step."""

    def step(self, x: Array, w: Array) -> Array:
        block, places = self.block(w.shape), np.arange(x.shape[-1])
        return np.maximum.reduceat(np.abs(x), places[::block], -1)[..., places // block] / 127

    def rounded(self, x: Array, w: Array, e: Array | None = None) -> tuple[Array, Array]:
        """The rounded x, and how far that may be off if x is off by e."""
        step, of_step = self.step(x, w), 0.0 if e is None else self.ends * self.step(e, w)
        divisor = np.where(step > 0, step, 1)
        steps, off = x / divisor, 0.0 if e is None else e + np.abs(x / divisor) * of_step
        choice, whole = self.levels.choice(np.abs(steps), off / divisor), np.rint(steps)
        return whole * step, np.where(step > 0, choice * step + np.abs(whole) * of_step, off)

    def reference(self, *values: Array) -> Array:
        return super().reference(self.rounded(*values[:2])[0], *values[1:])

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """A half may go either way, and the zero points come off the finished sums."""
        x, ties = self.rounded(*values[:2])
        own = super().bound([x, *values[1:]], expected) + 4 * U * self.uncentred(values)
        moved = self.product(ties.astype(np.float32), values, sizes=True) if ties.any() else 0
        return np.asarray(own + moved)

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        _, off = self.rounded(values[0], values[1], filled(values[:1], errors[:1])[0])
        return super().inherited(values, [off, *errors[1:]], outputs)


class OfShiftedInputs(OfInt8Inputs):
    """The integers of x have a zero point too, which comes off the finished sum of the blocks."""

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        shift = self.uncentred([128 * self.step(*values[:2]), *values[1:]])
        return np.asarray(super().bound(values, expected) + (values[1].shape[1] + 4) * U * shift)


class OfInt8Rows(OfShiftedInputs):
    """KleidiAI's kernel: each row of x is rounded to 255 steps, and each scale cut to bfloat16."""

    levels = Grid("uint8")
    ends = 2

    def step(self, x: Array, w: Array) -> Array:
        span = x.max(-1, keepdims=True, initial=0) - x.min(-1, keepdims=True, initial=0)
        return np.broadcast_to(span / 255, x.shape)

    def reference(self, *values: Array) -> Array:
        x, w, scale, *bias = values
        cut = (scale.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)
        return super().reference(x, w, cut.astype(scale.dtype), *bias)


def rounds_inputs(case: Case) -> bool:
    """It has no int8 kernel for zero points that are floats, and few for 2 bits."""
    op = case.op
    if not isinstance(op, MatmulNBits) or (op.has_zero and case.inputs[3].is_float):
        return False
    return op.accuracy_level == 4 and (op.bits > 2 or 32 <= op.block(case.inputs[1].shape) <= 128)


ACCURACY_LEVEL_4 = Allowance(
    name="accuracy-level-4",
    reason="With `accuracy_level` 4, MatMulNBits rounds each block of its input to int8, so small "
    "values beside a large one are lost. It is judged as the product of those rounded values. "
    "With level 0 or 1 it keeps float32.",
    applies=rounds_inputs,
    instead=lambda op: OfInt8Inputs(**op.attributes()),
)


def rounds_rows(case: Case) -> bool:
    op = case.op
    if not isinstance(op, MatmulNBits) or (op.accuracy_level, op.bits, op.has_zero) != (
        4,
        4,
        False,
    ):
        return False
    block = op.block(case.inputs[1].shape)
    return block >= 32 and case.inputs[0].shape[-1] % block == 0


IN_ROWS = Allowance(
    name="accuracy-level-4-in-rows",
    reason="On ARM with dot products, MatMulNBits of 4 bits without zero points goes to KleidiAI "
    "at `accuracy_level` 4. That rounds a whole row of the input to int8 with one scale, and cuts "
    "the weights' scales to bfloat16. It is judged as the product of those values.",
    applies=rounds_rows,
    instead=lambda op: OfInt8Rows(**op.attributes()),
)


def _in_blocks(op: Operator) -> Operator:
    """ARM's dot product takes 8-bit weights as unsigned, and so needs an unsigned x."""
    attrs = op.attributes()
    return (OfShiftedInputs if attrs["bits"] == 8 else OfInt8Inputs)(**attrs)


def fitted(record: Backend, features: Container[str]) -> Backend:
    if "asimddp" not in features:
        return record
    in_blocks = replace(
        ACCURACY_LEVEL_4,
        applies=lambda case: rounds_inputs(case) and not rounds_rows(case),
        instead=_in_blocks,
    )
    return replace(record, allowances=(in_blocks, IN_ROWS))
