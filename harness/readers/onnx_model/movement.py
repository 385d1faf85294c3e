"""Nodes that only move data."""

import math
from typing import Any

from opparity.harness.formats.onnx.names import PAD_MODES
from opparity.harness.readers.onnx_model.node import Operand, Reading, View, converts, require
from opparity.ops.concat import Concat
from opparity.ops.embed import Embed
from opparity.ops.extending import Pad, Repeat
from opparity.ops.one_hot import OneHot
from opparity.ops.pixel_shuffle import PixelShuffle, PixelUnshuffle
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.slicing import Select, Slice, Split

PADDINGS = {mode: ours for ours, mode in PAD_MODES.items()}


@converts("Concat")
def concat(n: View) -> Reading:
    return Reading(Concat(n.get("axis")), n.present)


@converts("Reshape")
def reshape(n: View) -> Reading:
    own = {} if n.get("allowzero") else dict(enumerate(n.shape()))
    shape = [extent or own.get(axis, 0) for axis, extent in enumerate(n.integers("shape"))]
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0:
        shape[shape.index(-1)] = math.prod(n.shape()) // rest
    return Reading(Reshape(tuple(shape)))


@converts("Flatten")
def flatten(n: View) -> Reading:
    axis, shape = n.get("axis"), n.shape()
    require(abs(axis) <= n.rank, f"axis {axis} is outside rank {n.rank}")
    if len(shape[:axis]) == 1 < n.rank:
        return Reading(Flatten(1))
    return Reading(Reshape((math.prod(shape[:axis]), math.prod(shape[axis:]))))


@converts("Squeeze")
def squeeze(n: View) -> Reading:
    ones = {axis for axis, extent in enumerate(n.shape()) if extent == 1}
    axes = {n.axis(axis) for axis in n.integers("axes")} or ones
    return Reading(Reshape(tuple(e for axis, e in enumerate(n.shape()) if axis not in axes)))


@converts("Unsqueeze")
def unsqueeze(n: View) -> Reading:
    axes, shape = n.integers("axes"), list(n.shape())
    if len(axes) == 1:
        return Reading(Unsqueeze(axes[0]))
    for axis in sorted(n.axis(axis, n.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return Reading(Reshape(tuple(shape)))


@converts("Transpose")
def transpose(n: View) -> Reading:
    order = n.get("perm", tuple(reversed(range(n.rank))))
    require(len(order) == n.rank, "its perm does not name every axis")
    return Reading(Permute(order))


@converts("Split")
def split(n: View) -> Reading:
    axis, count = n.axis(n.get("axis")), len(n.proto.output)
    extent = n.shape()[axis]
    part = -(-extent // count)
    last = extent - part * (count - 1) if n.opset >= 18 else part
    sizes = n.integers("split") or (*[part] * (count - 1), last)
    require(len(sizes) == count, "its sizes are not one for each output")
    return Reading(Split(axis, sizes))


@converts("Slice")
def slice_(n: View) -> Reading:
    starts = n.integers("starts")
    axes = n.integers("axes") or tuple(range(len(starts)))
    return Reading(Slice(axes, starts, n.integers("ends"), n.integers("steps")))


@converts("Gather")
def gather(n: View) -> Reading:
    axis = n.axis(n.get("axis"))
    if n.value(1).constant and not n.shape(1):
        (index,), extent = n.integers("indices"), n.shape()[axis]
        require(-extent <= index < extent, f"index {index} is outside the extent {extent}")
        return Reading(Select(axis, index))
    require((axis, n.rank) == (0, 2), "it gathers neither one fixed index nor the rows of a table")
    return Reading(Embed(), [1, 0])


@converts("OneHot")
def one_hot(n: View) -> Reading:
    values, depth = n.array(2), n.number("depth")
    require(values.dtype == "float32" and values.size == 2, "its values are not two of float32")
    require(math.isfinite(depth), "its depth is not finite")
    off, on = values.ravel().tolist()
    return Reading(OneHot(int(depth), n.get("axis"), on, off, "wrap" if n.opset >= 11 else "off"))


@converts("Tile")
def tile(n: View) -> Reading:
    return Reading(Repeat(n.integers("repeats")))


@converts("Expand")
def expand(n: View) -> Reading:
    wanted = n.integers("shape")
    rank = max(n.rank, len(wanted))
    own, wanted = ((1,) * (rank - len(shape)) + shape for shape in (n.shape(), wanted))
    pairs = list(zip(own, wanted, strict=True))
    require(all(a == b or 1 in (a, b) for a, b in pairs), "the shapes do not broadcast")
    return Reading(Repeat(tuple(b if a == 1 else 1 for a, b in pairs)), [Operand(0, own)])


@converts("Pad")
def pad(n: View) -> Reading:
    mode: Any = PADDINGS.get(n.get("mode"))
    require(mode, f"ONNX has no pad mode named {n.get('mode')!r}")
    axes = [n.axis(axis) for axis in n.integers("axes") or range(n.rank)]
    places, given = [*axes, *(n.rank + axis for axis in axes)], n.integers("pads")
    require(len(given) == len(places), "its pads are not two for each axis")
    stated = dict(zip(places, given, strict=True))
    value = n.number("constant_value" if n.opset >= 11 else "value", 0)
    return Reading(Pad(tuple(stated.get(i, 0) for i in range(2 * n.rank)), mode, float(value)))


@converts("DepthToSpace", "SpaceToDepth")
def pixel_blocks(n: View) -> Reading:
    op = PixelShuffle if n.type == "DepthToSpace" else PixelUnshuffle
    return Reading(op(n.get("blocksize"), n.get("mode", "DCR")))
