"""What float16 and bfloat16 change in a case's data and bounds; see docs/precision.md."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from opparity.ops.integers import is_whole
from opparity.ops.operator import Operator, as_list
from opparity.ops.rounding import in_force
from opparity.ops.tensor import Array, DType, Tensor, Tensors, held

FLOAT16_DATA = (2.0**-14, 240.0)
"""The magnitudes of float16 data: normal numbers whose squares are finite."""


def retyped(tensors: Tensors, old: DType, new: DType) -> list[Tensor]:
    return [Tensor(t.shape, new) if t.dtype == old else t for t in tensors]


def fit_to_dtype(values: Array, dtype: DType) -> Array:
    """Data that was made for float32, in the dtype. Signs, zeros and the order are kept."""
    if dtype == "float16":
        inside = np.copysign(np.clip(np.abs(values), *FLOAT16_DATA), values)
        values = np.where(np.isfinite(values) & (values != 0), inside, values)
    return held(values, dtype)


def stored_bounds(
    op: Operator,
    dtype: DType,
    values: Sequence[Array],
    outputs: Sequence[Array],
    own: Sequence[Array] | None,
) -> list[Array] | None:
    """The operator's own bounds, and what it costs to store the result and the attributes."""
    moves = moved_by_attributes(op, dtype, values)
    if own is None and moves is None:
        return None
    model, nothing, bounds = in_force(), [np.zeros(())] * len(outputs), []
    for y, error, moved in zip(outputs, own or nothing, moves or nothing, strict=True):
        if is_whole(y):
            bounds.append(np.where(moved > 0, np.inf, error))
            continue
        size = np.abs(y)
        bound = error + moved + np.where(error + moved > 0, model.roundoff * size + model.tiny, 0)
        fits = size + bound <= model.largest
        bounds.append(np.where(fits | (np.isinf(y) & (bound == 0)), bound, np.inf))
    return bounds


def moved_by_attributes(op: Operator, dtype: DType, values: Sequence[Array]) -> list[Array] | None:
    """A runtime may round an attribute to the dtype: a threshold shifts, an epsilon vanishes."""
    floats = {name: value for name, value in op.attributes().items() if isinstance(value, float)}
    rounded = {name: float(held(value, dtype)) for name, value in floats.items()}
    if rounded == floats:
        return None
    other = dataclasses.replace(op, **rounded)
    moves = []
    for y, z in zip(as_list(op.reference(*values)), as_list(other.reference(*values)), strict=True):
        moved = np.nan_to_num(np.abs(1.0 * y - z), nan=np.inf, posinf=np.inf)
        moves.append(np.where((y == z) | (y != y), 0, moved))
    return moves
