"""Implementations of the operators that take parts of a tensor."""

import numpy as np

from opparity.ops.mutants import mutant, wrong_attributes, wrong_formulas
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.slicing.crop import Crop
from opparity.ops.tensor import Array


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


wrong_attributes(
    Crop,
    first_offset_for_every_axis=lambda op: Crop(op.axis, op.offsets[:1] * len(op.offsets)),
    earlier_axes_cropped_too=lambda op: Crop(0, (0,) * op.axis + op.offsets),
)
wrong_formulas(Split, always_equal_parts=lambda op, x: np.array_split(x, len(op.sizes), op.axis))
wrong_formulas(Select, every_unit_axis_dropped=lambda op, x: op.reference(x).squeeze())
wrong_formulas(Select, index_counted_from_the_end=lambda op, x: op.reference(np.flip(x, op.axis)))
