"""Implementations of the operators that move data."""

import dataclasses

import numpy as np

from opparity.ops.indexing.embed import Embed
from opparity.ops.movement import Movement
from opparity.ops.mutants import honest, mutant
from opparity.ops.mutants.arithmetic import tf32
from opparity.ops.operator import Arrays
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.slicing.crop import Crop
from opparity.ops.spatial.pixel_shuffle import PixelBlocks, PixelShuffle, PixelUnshuffle
from opparity.ops.tensor import Array


@mutant(Reshape, Flatten, Unsqueeze, Permute, Split, Slice, Select, Crop, Repeat, Pad)
@mutant(PixelShuffle, PixelUnshuffle)
def stored_in_ten_bits(op: Movement, x: Array, *rest: Array) -> Arrays:
    return op.reference(tf32(x), *rest)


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


@mutant(Split)
def always_equal_parts(op: Split, x: Array) -> list[Array]:
    return np.array_split(x, len(op.sizes), op.axis)


@mutant(Split)
def offsets_not_accumulated(op: Split, x: Array) -> list[Array]:
    parts = zip((0, *op.sizes), op.sizes, strict=False)
    return [x.take(np.arange(start, start + size), op.axis) for start, size in parts]


@mutant(Slice)
def count_rounded_down(op: Slice, x: Array) -> Array:
    for axis, cut in enumerate(op.cuts(x.ndim)):
        start, end, step = cut.indices(x.shape[axis])
        x = x.take(start + step * np.arange((end - start) // step), axis)
    return x


@mutant(Slice)
def backward_slice_read_forward(op: Slice, x: Array) -> Array:
    backward = [axis for axis, step in zip(op.axes, op.steps, strict=True) if step < 0]
    return np.flip(op.reference(x), tuple(backward))


@mutant(Select)
def every_unit_axis_dropped(op: Select, x: Array) -> Array:
    return op.reference(x).squeeze()


@mutant(Select)
def index_counted_from_the_end(op: Select, x: Array) -> Array:
    return op.reference(np.flip(x, op.axis))


@mutant(Crop)
def first_offset_for_every_axis(op: Crop, x: Array, reference: Array) -> Array:
    return Crop(op.axis, op.offsets[:1] * len(op.offsets)).reference(x, reference)


@mutant(Crop)
def earlier_axes_cropped_too(op: Crop, x: Array, reference: Array) -> Array:
    return Crop(0, (0,) * op.axis + op.offsets).reference(x, reference)


@mutant(Repeat)
def each_element_repeated(op: Repeat, x: Array) -> Array:
    return np.kron(x, np.ones(op.repeats, x.dtype))


@mutant(Pad)
def sides_swapped(op: Pad, x: Array) -> Array:
    return np.flip(op.reference(np.flip(x)))


@mutant(Pad)
def value_ignored(op: Pad, x: Array) -> Array:
    return dataclasses.replace(op, value=0.0).reference(x)


@mutant(Pad)
def reflection_repeats_the_edge(op: Pad, x: Array) -> Array:
    return np.pad(x, op.pairs, "symmetric") if op.mode == "reflect" else op.reference(x)


@mutant(Pad)
def circular_taken_for_replicate(op: Pad, x: Array) -> Array:
    return (Pad(op.pads, "replicate") if op.mode == "circular" else op).reference(x)


@mutant(PixelShuffle, PixelUnshuffle)
def mode_ignored(op: PixelBlocks, x: Array) -> Arrays:
    return dataclasses.replace(op, mode="DCR").reference(x)


@mutant(PixelShuffle, PixelUnshuffle)
def blocks_transposed(op: PixelBlocks, x: Array) -> Array:
    return np.asarray(op.reference(x.swapaxes(2, 3))).swapaxes(2, 3)


@honest(Embed)
def product_with_one_hot_rows(_: Embed, indices: Array, table: Array, *bias: Array) -> Array:
    hot = (indices[..., None] == np.arange(len(table))).astype(table.dtype)
    return np.asarray(sum(bias, hot @ table))


@mutant(Embed)
def bias_dropped(op: Embed, indices: Array, table: Array, *_: Array) -> Array:
    return op.reference(indices, table)


@mutant(Embed)
def last_row_out_of_reach(op: Embed, indices: Array, table: Array, *bias: Array) -> Array:
    return op.reference(np.minimum(indices, len(table) - 2), table, *bias)


@mutant(Embed)
def table_in_ten_bits(op: Embed, indices: Array, table: Array, *bias: Array) -> Array:
    return op.reference(indices, tf32(table), *bias)
