"""PyTorch's views and copies, and the tensors that it makes from nothing."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from opparity.harness.readers.param.operations import broadcast_shape, flip, reshape, split_at
from opparity.harness.readers.param.step import axis_of, need
from opparity.harness.readers.pytorch.call import Call, Rule
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.assign import Assign
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.operator import Operator
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, PadMode, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.spatial.pixel_shuffle import PixelShuffle, PixelUnshuffle
from opparity.ops.tensor import Shape, Tensor

COPIES = "identity alias clone contiguous detach positive liftfresh liftfreshcopy"
NO_SELECT = 2**31 - 1
LONGEST_RANGE = 2**24
PAD_MODES: Mapping[str, PadMode] = {
    "constant": "constant",
    "zero": "constant",
    "reflect": "reflect",
    "reflection": "reflect",
    "replicate": "replicate",
    "replication": "replicate",
    "circular": "circular",
}


def expanded(x: Value, shape: Sequence[int]) -> Value:
    """An extent of -1 stays as it is."""
    whole = broadcast_shape([x.tensor, Tensor(tuple(1 if n == -1 else n for n in shape))])
    x = x.reshaped(*[1] * (len(whole) - x.rank), *x.shape)
    counts = tuple(1 if n == own else n for n, own in zip(whole, x.shape, strict=True))
    return x if x.shape == whole else x.then(Repeat(counts))


def broadcast(values: Sequence[Value]) -> list[Value]:
    return [expanded(x, broadcast_shape([x.tensor for x in values])) for x in values]


def moved(x: Value, sources: Sequence[int], places: Sequence[int]) -> Value:
    order = [axis for axis in range(x.rank) if axis not in sources]
    for place, source in sorted(zip(places, sources, strict=True)):
        order.insert(place, source)
    return x if order == sorted(order) else x.then(Permute(tuple(order)))


def transpose(node: Call) -> Operator:
    order = [*range(node.x.rank)]
    first, second = node.axis("dim0|axis0", -2), node.axis("dim1|axis1", -1)
    order[first], order[second] = second, first
    return Permute(tuple(order))


def squeeze(node: Call) -> Operator:
    shape = node.x.shape
    return Reshape(tuple(n for at, n in enumerate(shape) if n != 1 or at not in node.axes()))


def unflatten(node: Call) -> Operator:
    shape, axis = node.x.shape, node.axis()
    return reshape(node.x.tensor, (*shape[:axis], *node.integers("sizes"), *shape[axis + 1 :])).op


def slice_(node: Call) -> Value:
    """PNNX merges the slices and selections of one subscript."""
    axes = node.integers("dims|dim", 0)
    starts, ends = node.integers("starts|start", 0), node.integers("ends|end", NO_SELECT)
    rest = starts, ends, node.integers("steps|step", (1,) * len(axes))
    selects = node.integers("selects|select", (NO_SELECT,) * len(axes))
    if set(selects) == {NO_SELECT}:
        return node.x.then(Slice(axes, *rest))
    need(len({*map(len, (axes, *rest, selects))}) == 1, "its lists differ in length")
    chosen = {axis_of(a, node.x.rank) for a, n in zip(axes, selects, strict=True) if n != NO_SELECT}
    rows = [
        (axis, *own) if n == NO_SELECT else (axis, n, n + 1 or NO_SELECT, 1)
        for n, axis, *own in zip(selects, axes, *rest, strict=True)
    ]
    y = node.x.then(Slice(*zip(*rows, strict=True)))
    return y.reshaped(*(n for at, n in enumerate(y.shape) if at not in chosen))


def select(node: Call) -> Value:
    return node.x.then(Select(node.integer("dim"), node.integer("index")))


def narrow(node: Call) -> Operator:
    axis = node.axis()
    start = node.integer("start") % max(node.x.shape[axis], 1)
    return Slice((axis,), (start,), (start + node.integer("length"),))


def parts_of(node: Call, size: int) -> Operator:
    axis, count = node.axis(default=0), node.outputs
    return Split(axis, (*[size] * (count - 1), node.x.shape[axis] - size * (count - 1)))


def chunk(node: Call) -> Operator:
    chunks = node.integer("chunks")
    need(chunks > 0, "has no chunks")
    return parts_of(node, -(-node.x.shape[node.axis(default=0)] // chunks))


def split(node: Call) -> Operator:
    sizes = node.integers("split_size_or_sections|split_size|split_sizes")
    return parts_of(node, sizes[0]) if len(sizes) == 1 else Split(node.axis(default=0), sizes)


def tensor_split(node: Call) -> Operator:
    axis, count = node.axis(default=0), node.outputs
    if node.has("indices"):
        return split_at(node.x.tensor, axis, node.integers("indices")).op
    need(node.integer("sections") == count > 0, "has not one output for each section")
    size, longer = divmod(node.x.shape[axis], count)
    return Split(axis, tuple(size + (part < longer) for part in range(count)))


def cat(node: Call) -> Value:
    """PyTorch passes over an empty vector, whatever the others' rank."""
    first, *others = [x for x in node.inputs if x.shape != (0,)] or node.inputs
    need(all(x.tensor.dtype == first.tensor.dtype for x in others), "promotes a dtype")
    return first.then(Concat(node.integer("dim", 0)), *others)


def stacked(values: Sequence[Value], axis: int) -> Value:
    first, *others = (x.then(Unsqueeze(axis)) for x in values)
    return first.then(Concat(axis), *others)


def roll(node: Call) -> Value:
    axes = node.integers("dims", ())
    y = node.x if axes else node.x.reshaped(node.x.tensor.size)
    for shift, axis in zip(node.integers("shifts"), axes or (0,), strict=False):
        extent = y.shape[axis_of(axis, y.rank)]
        if tail := shift % extent:
            first, last = node.sketch.step(Split(axis, (extent - tail, tail)), y)
            y = last.then(Concat(axis), first)
    return y.reshaped(*node.x.shape)


def repeat(node: Call) -> Value:
    x, sizes = node.x, node.integers("sizes|dims|repeats")
    sizes = (1,) * (x.rank - len(sizes)) + sizes
    return node.viewed(*[1] * (len(sizes) - x.rank), *x.shape).then(Repeat(sizes))


def repeat_interleave(node: Call) -> Value:
    x, axis = (node.x, node.axis()) if node.has("dim") else (node.x.reshaped(node.x.tensor.size), 0)
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    y = expanded(x.then(Unsqueeze(axis + 1)), (*before, extent, node.integer("repeats"), *after))
    return y.reshaped(*before, extent * y.shape[axis + 1], *after)


def pad(node: Call, mode: str = "constant") -> Value:
    """PyTorch lists a pair of pads for each axis, starting from the last. Negative ones cut."""
    x, mode, value = node.x, node.word("mode", mode), node.real("value", 0.0)
    need(mode in PAD_MODES, f"has the unknown mode {mode}")
    pairs = node.integers("pad|padding")
    pairs += (0,) * (2 * x.rank - len(pairs))
    before, after = pairs[-2::-2], pairs[::-2]
    if min(pairs, default=0) < 0 and mode == "constant":
        ends = tuple(n if n < 0 else NO_SELECT for n in after)
        x = x.then(Slice(tuple(range(x.rank)), tuple(max(-n, 0) for n in before), ends))
        before, after = (tuple(max(n, 0) for n in side) for side in (before, after))
    if not value or (x.tensor.is_float and math.isfinite(value)):
        return x.then(Pad(before + after, PAD_MODES[mode], value))
    filled = full(node, value, x.then(Pad(before + after)).shape)
    return filled.then(
        Assign(tuple(range(x.rank)), before, tuple(-n or NO_SELECT for n in after)), x
    )


def full(node: Call, value: float | None = None, shape: Shape | None = None) -> Value:
    """It has the shape of its operand, unless it is given one."""
    if shape is None:
        shape = node.integers("size") if node.has("size") or not node.blobs else node.blobs[0].shape
    fill = node.value("fill_value|value|s") if value is None else value
    return node.constant(fill, node.dtype, shape)


def arange(node: Call) -> Value:
    start, step = node.real("start", 0), node.real("step", 1)
    count = (node.real("end") - start) / step if step else -1
    need(0 <= count <= LONGEST_RANGE, f"has not 0 to {LONGEST_RANGE:,} elements")
    return node.constant(start + step * np.arange(math.ceil(count)), node.dtype)


def eye(node: Call) -> Value:
    rows = node.integer("n")
    return full(node, 1, (rows, node.integer("m", rows))).then(Trilu(True)).then(Trilu(False))


def linspace(node: Call) -> Value:
    need((count := node.integer("steps")) <= LONGEST_RANGE, "has too many elements")
    return node.constant(np.linspace(node.real("start"), node.real("end"), count), node.dtype)


def meshgrid(node: Call) -> list[Value]:
    need(node.word("indexing", "ij") == "ij", "no operator swaps its first two axes")
    last = len(node.blobs) - 1
    return broadcast(
        [x.reshaped(x.tensor.size, *[1] * (last - at)) for at, x in enumerate(node.inputs)]
    )


def fill(node: Call) -> Value:
    return expanded(node.tensor("value|src", 1, node.dtype), node.blobs[0].shape)


RULES: Mapping[str, Rule] = {
    COPIES: lambda node: node.x,
    "view reshape unsafeview": lambda node: reshape(node.x.tensor, node.integers("shape|size")).op,
    "viewas reshapeas": lambda node: Reshape(node.blobs[-1].shape),
    "flatten": lambda node: Flatten(node.integer("start_dim", 0), node.integer("end_dim", -1)),
    "unflatten": unflatten,
    "squeeze": squeeze,
    "unsqueeze": lambda node: Unsqueeze(node.integer("dim")),
    "permute": lambda node: Permute(node.integers("dims")),
    "t numpyt": lambda node: Permute(tuple(reversed(range(node.x.rank)))),
    "transpose swapaxes mt": transpose,
    "movedim": lambda node: moved(node.x, node.axes("source"), node.axes("destination")),
    "expand broadcastto": lambda node: expanded(node.x, node.integers("sizes|shape|size")),
    "expandas": lambda node: expanded(node.x, node.blobs[-1].shape),
    "broadcasttensors": lambda node: broadcast(node.inputs),
    "slice": slice_,
    "narrow": narrow,
    "select": select,
    "unbind": lambda node: (
        node.x.then(Select(node.axis(default=0), at)) for at in itertools.count()
    ),
    "chunk": chunk,
    "split splitwithsizes": split,
    "tensorsplit": tensor_split,
    "cat concat": cat,
    "hstack": lambda node: node.on_inputs(Concat(min(node.x.rank - 1, 1))),
    "vstack": lambda node: (
        node.on_inputs(Concat(0)) if node.x.rank > 1 else stacked(node.inputs, 0)
    ),
    "stack": lambda node: stacked(node.inputs, node.integer("dim", 0)),
    "flip": lambda node: flip(node.x.tensor, node.axes("dims")),
    "roll": roll,
    "repeat tile": repeat,
    "repeatinterleave": repeat_interleave,
    "pad constantpadnd": pad,
    **{f"{mode}pad": partial(pad, mode=mode) for mode in PAD_MODES},
    "channelshuffle": lambda node: ChannelShuffle(node.integer("groups")),
    "pixelshuffle": lambda node: PixelShuffle(node.integer("upscale_factor")),
    "pixelunshuffle": lambda node: PixelUnshuffle(node.integer("downscale_factor")),
    "zeros zeroslike newzeros zero": partial(full, value=0),
    "empty emptylike newempty emptypermuted": partial(full, value=0),
    "ones oneslike newones": partial(full, value=1),
    "full fulllike newfull": full,
    "scalartensor": partial(full, shape=()),
    "arange": arange,
    "linspace": linspace,
    "eye": eye,
    "meshgrid": meshgrid,
    "fill copy": fill,
}
