"""Implementations of the operators that reshape, pad and repeat."""

from dataclasses import replace

import numpy as np

from opparity.ops.mutants import mutant, wrong_attributes, wrong_inputs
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


@mutant(Flatten)
def end_axis_ignored(op: Flatten, x: Array) -> Array:
    return x.reshape(*x.shape[: op.axis], -1)


@mutant(Unsqueeze)
def last_axis_counted_on_the_input(op: Unsqueeze, x: Array) -> Array:
    return np.expand_dims(x, min(op.axis, x.ndim - 1))


@mutant(Permute)
def inverse_order(op: Permute, x: Array) -> Array:
    return x.transpose(np.argsort(op.order))


@mutant(Permute)
def shape_changed_but_no_data_moved(op: Permute, x: Array) -> Array:
    return x.reshape(op.reference(x).shape)


@mutant(Repeat)
def each_element_repeated(op: Repeat, x: Array) -> Array:
    return np.kron(x, np.ones(op.repeats, x.dtype))


@mutant(Pad)
def sides_swapped(op: Pad, x: Array) -> Array:
    return np.flip(op.reference(np.flip(x)))


@mutant(Pad)
def reflection_repeats_the_edge(op: Pad, x: Array) -> Array:
    return np.pad(x, op.pairs, "symmetric") if op.mode == "reflect" else op.reference(x)


@mutant(Pad)
def circular_taken_for_replicate(op: Pad, x: Array) -> Array:
    return (Pad(op.pads, "replicate") if op.mode == "circular" else op).reference(x)


wrong_attributes(Pad, value_ignored=lambda op: replace(op, value=0.0))
MOVING = (Reshape, Flatten, Unsqueeze, Permute, Split, Slice, Select, Crop, Repeat, Pad)
wrong_inputs(
    *MOVING, PixelShuffle, PixelUnshuffle, stored_in_ten_bits=lambda x, *rest: [tf32(x), *rest]
)
