"""Implementations of one-hot encoding."""

from dataclasses import replace

import numpy as np

from opparity.ops.mutants import honest, mutant, wrong_attributes, wrong_inputs
from opparity.ops.one_hot import OneHot
from opparity.ops.tensor import Array


@honest(OneHot)
def rows_of_a_table(op: OneHot, indices: Array) -> Array:
    table = np.where(np.eye(op.depth + 1, op.depth), np.float32(op.on), np.float32(op.off))
    lowest = -op.depth if op.outside == "wrap" else 0
    rows = np.where((lowest <= indices) & (indices < op.depth), indices % op.depth, op.depth)
    return np.moveaxis(table[rows], -1, op.axis)


@mutant(OneHot)
def reshaped_but_not_transposed(op: OneHot, indices: Array) -> Array:
    return replace(op, axis=-1).reference(indices).reshape(op.reference(indices).shape)


@mutant(OneHot)
def axis_swapped_instead_of_moved(op: OneHot, indices: Array) -> Array:
    return replace(op, axis=-1).reference(indices).swapaxes(-1, op.axis)


@mutant(OneHot)
def large_indices_clamped(op: OneHot, indices: Array) -> Array:
    return op.reference(np.minimum(indices, op.depth - 1))


@mutant(OneHot)
def wrapped_more_than_once(op: OneHot, indices: Array) -> Array:
    return op.reference(indices % op.depth if op.outside == "wrap" else indices)


wrong_attributes(
    OneHot,
    on_and_off_swapped=lambda op: replace(op, on=op.off, off=op.on),
    off_ignored=lambda op: replace(op, off=0.0),
    on_added_to_off=lambda op: replace(op, on=op.on + op.off),
    negative_indices_always_wrap=lambda op: replace(op, outside="wrap"),
    negative_indices_never_wrap=lambda op: replace(op, outside="off"),
)
wrong_inputs(
    OneHot, indices_kept_in_a_byte=lambda indices: [np.where(indices < 0, indices, indices % 256)]
)
