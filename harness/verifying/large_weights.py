"""Layers whose weight is too large to copy: the oracle takes a part of it at a time."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import as_graph
from opparity.ops.graphs.walk import Carried
from opparity.ops.indexing.embed import Embed
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.quantised.packed import MatmulNBits
from opparity.ops.tensor import Array, Tensor

BLOCK = 1 << 21
"""The weights of one block. In float64, with their magnitudes, they fit a processor's cache."""

Index = tuple[slice, ...]


def blocks(case: Case) -> Iterator[tuple[Case, list[Index]]]:
    """A large product as one for each block of its units, with the part of each input it takes."""
    match case.op, case.inputs:
        case Matmul(transpose_b=is_turned), (x, weight) if weight.rank == 2:
            axis = int(not is_turned)
        case InnerProduct(transpose=is_turned), (x, weight, *_):
            axis = int(is_turned)
        case MatmulNBits(), (x, weight, *_):
            axis = 0
        case _:
            return
    # Each block reads x anew, so it is no smaller than x.
    count, units = weight.size // max(BLOCK, x.size), weight.shape[axis]
    width = math.ceil(units / count) if count > 1 else 0
    for start in range(0, units, width) if width else ():
        part = slice(start, start + width)
        places = [(), (slice(None),) * axis + (part,), *[(part,)] * len(case.inputs[2:])]
        inputs = tuple(map(_part_of, case.inputs, places))
        output = _part_of(case.outputs[0], (slice(None),) * (case.outputs[0].rank - 1) + (part,))
        yield Case(case.op, inputs, (output,)), places


def _part_of(tensor: Tensor, index: Index) -> Tensor:
    return dataclasses.replace(tensor, shape=np.broadcast_to(0, tensor.shape)[index].shape)


def joined(parts: Sequence[Carried]) -> Carried:
    """The results of a product's blocks, side by side."""

    def whole(arrays: Sequence[Array]) -> Array:
        return np.concatenate(arrays, -1)

    is_exact, sizes = all(y.error is None for y in parts), [y.size for y in parts]
    count = max(len(y.runs) for y in parts)
    return Carried(
        whole([y.value for y in parts]),
        None if is_exact else whole([y.tolerance for y in parts]),
        None if any(s is None for s in sizes) else whole([s for s in sizes if s is not None]),
        all(y.defined for y in parts),
        tuple(map(whole, zip(*(y.runs or [y.value] * count for y in parts), strict=True))),
    )


def embeddings(case: Case) -> Iterator[tuple[int, int]]:
    """The positions of the indices and the table of each embedding that alone reads them."""
    graph = as_graph(case)
    reads = [name for step in graph.leaves for name in step.inputs]
    for names in (step.inputs[:2] for step in graph.leaves if isinstance(step.case.op, Embed)):
        if all(name in graph.inputs and reads.count(name) == 1 for name in names):
            yield graph.inputs.index(names[0]), graph.inputs.index(names[1])


def rows_that_are_read(indices: Array, table: Array) -> list[Array] | None:
    """An embedding's operands with only the rows in use."""
    rows, places = np.unique(indices.astype(np.int64), return_inverse=True)
    fits = rows.size and 0 <= rows[0] <= rows[-1] < len(table)
    return [places, table[rows]] if fits else None


def largest_part(case: Case) -> Case:
    """As much of a layer as the oracle holds at once, which is what the limits are about."""
    for ids, table in embeddings(case):
        inputs = list(case.inputs)
        inputs[table] = _part_of(inputs[table], (slice(inputs[ids].size),))
        op = case.op.resized(inputs) if isinstance(case.op, Graph) else case.op
        case = Case(op, tuple(inputs), case.outputs)
    return next((part for part, _ in blocks(case)), case)
