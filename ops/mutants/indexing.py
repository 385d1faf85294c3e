"""Implementations of the operators that read, write or give indices."""

from dataclasses import replace

import numpy as np

from opparity.ops.indexing.arange import Range
from opparity.ops.indexing.assign import Assign
from opparity.ops.indexing.embed import Embed
from opparity.ops.indexing.gather import Gather, GatherElements, GatherND, flat_places
from opparity.ops.indexing.ranking import ArgMax, Hardmax, TopK
from opparity.ops.indexing.scatter import ScatterElements, Scattering, ScatterND
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.mutants import honest, mutant, wrong_attributes, wrong_formulas, wrong_inputs
from opparity.ops.mutants.arithmetic import tf32
from opparity.ops.operator import Arrays
from opparity.ops.tensor import Array


@honest(Embed)
def product_with_one_hot_rows(_: Embed, indices: Array, table: Array, *bias: Array) -> Array:
    hot = (indices[..., None] == np.arange(len(table))).astype(table.dtype)
    return np.asarray(sum(bias, hot @ table))


@mutant(Embed)
def last_row_out_of_reach(op: Embed, indices: Array, table: Array, *bias: Array) -> Array:
    return op.reference(np.minimum(indices, len(table) - 2), table, *bias)


INDEXED = (Gather, GatherElements, GatherND, ScatterElements, ScatterND)


@mutant(GatherElements)
def strides_of_the_indices(op: GatherElements, x: Array, at: Array) -> Array:
    shape = [n if axis == op.axis else at.shape[axis] for axis, n in enumerate(x.shape)]
    return op.reference(np.resize(x, shape), at)


@honest(ScatterElements, ScatterND)
def last_update_first(op: Scattering, x: Array, at: Array, updates: Array) -> Array:
    y = x.flatten()
    if isinstance(op, ScatterElements):
        own = np.indices(at.shape)
        own[op.axis] = at
        places = np.ravel_multi_index(tuple(own), x.shape, "wrap")
    else:
        places = np.arange(x.size).reshape(x.shape)[tuple(np.moveaxis(at, -1, 0))]
    for place, new in zip(places.ravel()[::-1], updates.ravel()[::-1], strict=True):
        old = y[place]
        y[place] = {
            "add": old + new,
            "mul": old * new,
            "max": max(old, new),
            "min": min(old, new),
        }.get(op.reduction, new)
    return y.reshape(x.shape)


@mutant(ScatterElements, ScatterND)
def repeated_indices_added_once(op: Scattering, x: Array, at: Array, updates: Array) -> Array:
    if op.reduction != "add":
        return op.reference(x, at, updates)
    y = x.flatten()
    y[flat_places(op.gathering, x.shape, at)] += updates
    return y.reshape(x.shape)


@mutant(TopK)
def last_of_equal_values_first(op: TopK, x: Array) -> Arrays:
    best, at = op.reference(np.flip(x, op.axis))
    return [best, x.shape[op.axis] - 1 - at]


@honest(TopK)
def one_after_another(op: TopK, x: Array) -> Arrays:
    rest, found = np.array(x if op.largest else -x, np.float64), []
    for _ in range(op.k):
        found.append(rest.argmax(op.axis, keepdims=True))
        np.put_along_axis(rest, found[-1], -np.inf, op.axis)
    at = np.concatenate(found, op.axis)
    return [np.take_along_axis(x, at, op.axis), at]


@honest(Range)
def step_added_again_and_again(op: Range, start: Array) -> Array:
    return np.cumsum(np.append(start, [op.step] * (op.count - 1)), dtype=start.dtype)


@mutant(Assign)
def steps_ignored(op: Assign, x: Array, values: Array) -> Array:
    shape = op.region.reference(x).shape
    ends = tuple(start + shape[axis] for axis, start in zip(op.axes, op.starts, strict=True))
    return Assign(op.axes, op.starts, ends, (1,) * len(ends)).reference(x, values)


@mutant(Assign)
def rest_left_unwritten(op: Assign, x: Array, values: Array) -> Array:
    return op.reference(np.zeros_like(x), values)


wrong_attributes(TopK, always_the_largest=lambda op: replace(op, largest=True))
wrong_attributes(ArgMax, other_end_of_a_tie=lambda op: replace(op, last=not op.last))
wrong_attributes(
    Trilu,
    diagonal_counted_downwards=lambda op: Trilu(op.upper, -op.diagonal),
    diagonal_itself_dropped=lambda op: Trilu(op.upper, op.diagonal + (1 if op.upper else -1)),
)
wrong_inputs(
    Embed,
    bias_dropped=lambda indices, table, *_: [indices, table],
    table_in_ten_bits=lambda indices, table, *bias: [indices, tf32(table), *bias],
)
wrong_inputs(
    *INDEXED,
    negative_indices_clipped=lambda x, at, *more: [x, np.maximum(at, 0), *more],
    indices_counted_from_one=lambda x, at, *more: [x, at - (at > 0), *more],
)
wrong_inputs(ArgMax, Hardmax, by_magnitude=lambda x: [np.abs(x)])
wrong_inputs(Range, start_made_whole=lambda start: [np.trunc(start)])
wrong_formulas(Hardmax, every_maximum_marked=lambda op, x: x == x.max(op.axis, keepdims=True))
wrong_formulas(Range, begins_a_step_late=lambda op, start: op.reference(start + op.step))
