"""Implementations of the operators that reshape, pad and repeat."""

from dataclasses import replace

import numpy as np

from opparity.ops.mutants import misread, mutant, wrong_attributes, wrong_formulas, wrong_inputs
from opparity.ops.mutants.arithmetic import tf32
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.slicing.crop import Crop
from opparity.ops.spatial.pixel_shuffle import PixelShuffle, PixelUnshuffle
from opparity.ops.tensor import Array


@mutant(Reshape, Flatten)
def in_channels_last_order(op: Reshape | Flatten, x: Array) -> Array:
    shape = op.reference(x).shape
    return (np.moveaxis(x, 1, -1) if x.ndim > 2 else x).reshape(shape)


@mutant(Unsqueeze)
def last_axis_counted_on_the_input(op: Unsqueeze, x: Array) -> Array:
    return np.expand_dims(x, min(op.axis, x.ndim - 1))


@mutant(Pad)
def reflection_repeats_the_edge(op: Pad, x: Array) -> Array:
    return np.pad(x, op.pairs, "symmetric") if op.mode == "reflect" else op.reference(x)


wrong_attributes(Pad, value_ignored=lambda op: replace(op, value=0.0))
MOVING = (Reshape, Flatten, Unsqueeze, Permute, Split, Slice, Select, Crop, Repeat, Pad)
wrong_inputs(
    *MOVING, PixelShuffle, PixelUnshuffle, stored_in_ten_bits=lambda x, *rest: [tf32(x), *rest]
)
wrong_attributes(Pad, circular_taken_for_replicate=misread("mode", "circular", "replicate"))
wrong_formulas(Flatten, end_axis_ignored=lambda op, x: x.reshape(*x.shape[: op.axis], -1))
wrong_formulas(
    Permute,
    inverse_order=lambda op, x: x.transpose(np.argsort(op.order)),
    shape_changed_but_no_data_moved=lambda op, x: x.reshape(op.reference(x).shape),
)
wrong_formulas(Repeat, each_element_repeated=lambda op, x: np.kron(x, np.ones(op.repeats, x.dtype)))
wrong_formulas(Pad, sides_swapped=lambda op, x: np.flip(op.reference(np.flip(x))))
