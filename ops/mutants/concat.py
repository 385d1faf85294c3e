"""Implementations of concatenation."""

import numpy as np

from opparity.ops.concat import Concat
from opparity.ops.mutants import honest, mutant, wrong_formulas, wrong_inputs
from opparity.ops.mutants.arithmetic import bfloat16
from opparity.ops.tensor import Array


def copied(op: Concat, values: tuple[Array, ...], starts: list[int]) -> Array:
    shape = list(values[0].shape)
    shape[op.axis] = sum(extents(op, values))
    y = np.zeros(shape, values[0].dtype)
    for start, x in zip(starts, values, strict=True):
        y.swapaxes(0, op.axis)[start : start + x.shape[op.axis]] = x.swapaxes(0, op.axis)
    return y


def extents(op: Concat, values: tuple[Array, ...]) -> list[int]:
    return [x.shape[op.axis] for x in values]


@honest(Concat)
def copied_slice_by_slice(op: Concat, *values: Array) -> Array:
    return copied(op, values, [0, *np.cumsum(extents(op, values)[:-1])])


@mutant(Concat)
def inputs_sorted_by_name(op: Concat, *values: Array) -> Array:
    """Input 10 comes before input 2."""
    return op.reference(*(values[n] for n in sorted(range(len(values)), key=str)))


@mutant(Concat)
def buffers_joined_whole(op: Concat, *values: Array) -> Array:
    return np.concatenate(values, None).reshape(op.reference(*values).shape)


@mutant(Concat)
def only_the_first_image(op: Concat, *values: Array) -> Array:
    y = op.reference(*values)
    return np.broadcast_to(y[:1], y.shape) if op.axis else y


wrong_inputs(
    Concat,
    inputs_reversed=lambda *values: values[::-1],
    only_two_inputs=lambda *values: [*values[:2], *map(np.zeros_like, values[2:])],
    equal_inputs_merged=lambda *values: {(x.shape, x.tobytes()): x for x in values}.values(),
)
wrong_formulas(
    Concat,
    offset_not_accumulated=lambda op, *values: copied(op, values, [0, *extents(op, values)[:-1]]),
    always_the_channel_axis=lambda op, *values: np.concatenate(values, min(1, values[0].ndim - 1)),
    bfloat16_storage=lambda op, *values: bfloat16(op.reference(*values)),
)
