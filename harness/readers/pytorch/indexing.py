"""PyTorch's gathering, scattering and advanced indexing."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from opparity.harness.readers.param.step import Operand, need
from opparity.harness.readers.pytorch import movement
from opparity.harness.readers.pytorch.call import Call, Rule
from opparity.harness.readers.pytorch.storage import path_between, written
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.gather import Gather, GatherElements, GatherND
from opparity.ops.indexing.scatter import ScatterElements, ScatterND
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.logic import Where
from opparity.ops.one_hot import OneHot
from opparity.ops.slicing import Slice
from opparity.ops.tensor import Array, Shape

COMBINATIONS = {"sum": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def subscript(node: Call) -> dict[int, Value]:
    """The tensors of x[:, i, j], by the axis that each indexes."""
    given = enumerate(node.value("indices"))
    return {axis: node.take(index) for axis, index in given if isinstance(index, Operand)}


def rows(indices: Mapping[int, Value]) -> tuple[Value, list[int]]:
    """The indices side by side, and their axes in the result: in front, if they stand apart."""
    is_whole = all(x.tensor.dtype in ("int32", "int64") for x in indices.values())
    need(indices and is_whole, "selects by a mask, so its shape is only known at run time")
    table = movement.stacked(movement.broadcast([x.cast("int64") for x in indices.values()]), -1)
    first = min(indices) if max(indices) - min(indices) < len(indices) else 0
    return table, [*range(first, first + table.rank - 1)]


def index(node: Call) -> Value:
    indices = subscript(node)
    table, places = rows(indices)
    if len(indices) == 1:
        return node.x.then(Gather(min(indices), from_end=True), *indices.values())
    y = movement.moved(node.x, [*indices], range(len(indices))).then(GatherND(from_end=True), table)
    return movement.moved(y, range(len(places)), places)


def put(x: Value, indices: Mapping[int, Value], values: Value, adds: bool = False) -> Value:
    (axis, mask), *others = indices.items()
    if mask.tensor.dtype == "bool" and not others and values.tensor.size == 1:
        mask = mask.reshaped(*mask.shape, *[1] * (x.rank - axis - mask.rank))
        return mask.then(Where(), x + values.reshaped() if adds else values.reshaped(), x)
    table, places = rows(indices)
    front = movement.moved(x, [*indices], range(len(indices)))
    rest, first = front.shape[len(indices) :], min(places, default=0)
    values = movement.expanded(values, (*rest[:first], *table.shape[:-1], *rest[first:]))
    op = ScatterND(reduction="add" if adds else "none", from_end=True)
    y = front.then(op, table, movement.moved(values, places, range(len(places))))
    return movement.moved(y, range(len(indices)), [*indices])


def put_along(adds: bool, node: Call) -> Value:
    values = node.tensor("source|value", 2, node.x.tensor.dtype)
    return put(node.x, {node.axis(): node.inputs[1]}, values.scaled(node.real("alpha", 1)), adds)


def scatter(node: Call, reduction: str = "none") -> Value:
    """PyTorch reads only as much of the source as there are indices."""
    x, indices = node.x, node.tensor("index", 1, "int64")
    source, reduction = node.tensor("src|value", 2, x.tensor.dtype), node.word("reduce", reduction)
    need(node.flag("include_self", True), "leaves out the old values, which no operator does")
    if source.rank == indices.rank and source.shape != indices.shape:
        source = source.then(Slice(tuple(range(source.rank)), (0,) * source.rank, indices.shape))
    combination: Any = COMBINATIONS.get(reduction, reduction)
    op = ScatterElements(node.axis(), reduction=combination)
    return x.then(op, indices, movement.expanded(source, indices.shape))


def diagonal(node: Call) -> Value:
    x = node.x
    y = movement.moved(x, [node.axis("dim1", 0), node.axis("dim2", 1)], [x.rank - 2, x.rank - 1])
    (*others, height, width), offset = y.shape, node.integer("offset|diagonal", 0)
    start = offset if offset >= 0 else -offset * width
    count = min(height, width - offset) if offset >= 0 else min(height + offset, width)
    along = Slice((len(others),), (start,), (start + max(count, 0) * (width + 1),), (width + 1,))
    return y.reshaped(*others, height * width).then(along)


def put_into(view: Callable[[Call], Value], node: Call) -> Value:
    """How core ATen writes through a view."""
    return written(node.x, path_between(node.x, view(node)), node.inputs[1])


def diag(node: Call) -> Value:
    if node.x.rank != 1:
        return diagonal(node)
    need(not node.integer("diagonal", 0), "no operator fills another diagonal")
    return movement.expanded(node.x, node.x.shape * 2).then(Trilu(True)).then(Trilu(False))


def windows(node: Call) -> Value:
    """Tensor.unfold."""
    x, axis, size, step = node.x, node.axis("dimension"), node.integer("size"), node.integer("step")
    need(0 < size <= x.shape[axis] < 2**26 // size and step > 0, "its windows are out of range")
    places = np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return movement.moved(
        x.then(Gather(axis), node.constant(places, "int64")), [axis + 1], [x.rank]
    )


def as_strided(node: Call) -> Value:
    def places(shape: Shape, offset: int, *strides: int) -> Array:
        need(math.prod(shape) <= movement.LONGEST_RANGE, "has too many elements")
        return np.asarray(offset + np.tensordot(strides, np.indices(shape), 1))

    x, shape, own = node.x, node.integers("size"), node.integers("own_strides")
    wanted = places(shape, node.integer("storage_offset", own[0]), *node.integers("stride"))
    present, first = np.unique(places(x.shape, *own), return_index=True)
    need(np.isin(wanted, present).all(), "reads memory outside its operand")
    order = first[np.searchsorted(present, wanted)]
    if np.array_equal(order.ravel(), np.arange(x.tensor.size)):
        return x.reshaped(*shape)
    return x.reshaped(x.tensor.size).then(Gather(), node.constant(order, "int64"))


RULES: Mapping[str, Rule] = {
    "gather takealongdim": lambda node: node.on_inputs(GatherElements(node.axis())),
    "indexselect": lambda node: node.on_inputs(Gather(node.axis())),
    "index unsafeindex": index,
    "indexput": lambda node: put(node.x, subscript(node), node.inputs[-1], node.flag("accumulate")),
    "indexadd": partial(put_along, True),
    "indexcopy indexfill": partial(put_along, False),
    "scatter scatterreduce": scatter,
    "scatteradd": partial(scatter, reduction="add"),
    "slicescatter": partial(put_into, movement.slice_),
    "selectscatter": partial(put_into, movement.select),
    "diagonalscatter": partial(put_into, diagonal),
    "onehot": lambda node: node.x.then(OneHot(node.integer("num_classes"))).cast("int64"),
    "triu": lambda node: Trilu(True, node.integer("diagonal", 0)),
    "tril": lambda node: Trilu(False, node.integer("diagonal", 0)),
    "diagonal": diagonal,
    "diag": diag,
    "asstrided": as_strided,
}
