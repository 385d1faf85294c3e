"""Nodes that only move data."""

import math
from typing import Any

import numpy as np

from opparity.harness.formats.onnx.names import PAD_MODES
from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.node import CaseInput, Reading, View, converts
from opparity.harness.readers.onnx_model.selection import from_end
from opparity.harness.readers.onnx_model.values import dtype_of
from opparity.ops.concat import Concat
from opparity.ops.indexing.embed import Embed
from opparity.ops.indexing.gather import Gather
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.one_hot import OneHot
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.spatial.pixel_shuffle import PixelShuffle, PixelUnshuffle
from opparity.ops.tensor import NARROW
from opparity.ops.unary.cast import Cast

PADDINGS = {mode: ours for ours, mode in PAD_MODES.items()}


@converts("Concat")
def concat(n: View) -> Reading:
    filled = [index for index in n.present if math.prod(n.shape(index))]
    return Reading(Concat(n.get("axis")), filled or n.present)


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
    need(abs(axis) <= n.rank, f"axis {axis} is outside rank {n.rank}")
    if len(shape[:axis]) == 1 < n.rank:
        return Reading(Flatten(1))
    return Reading(Reshape((math.prod(shape[:axis]), math.prod(shape[axis:]))))


@converts("Squeeze")
def squeeze(n: View) -> Reading:
    ones = {axis for axis, extent in enumerate(n.shape()) if extent == 1}
    axes = {n.axis(axis) for axis in n.integers("axes")}
    is_empty = not axes and (1 in n.present or "axes" in n.attributes)
    n.leaves_open(is_empty and ones, "ONNX does not say whether an empty list of axes means all")
    axes = axes or ones
    return Reading(Reshape(tuple(e for axis, e in enumerate(n.shape()) if axis not in axes)))


@converts("Unsqueeze")
def unsqueeze(n: View) -> Reading:
    axes, shape = n.integers("axes"), list(n.shape())
    if len(axes) == 1:
        return Reading(Unsqueeze(axes[0]))
    places = {n.axis(axis, n.rank + len(axes)) for axis in axes}
    need(len(places) == len(axes), "it names an axis twice")
    for axis in sorted(places):
        shape.insert(axis, 1)
    return Reading(Reshape(tuple(shape)))


@converts("Transpose")
def transpose(n: View) -> Reading:
    order = n.get("perm", tuple(reversed(range(n.rank))))
    need(len(order) == n.rank, "its perm does not name every axis")
    return Reading(Permute(order))


@converts("Split")
def split(n: View) -> Reading:
    axis, count = n.axis(n.get("axis")), len(n.proto.output)
    need(n.get("num_outputs", count) == count, "its num_outputs is not that of its outputs")
    extent = n.shape()[axis]
    part = -(-extent // count)
    last = extent - part * (count - 1) if n.opset >= 18 else part
    sizes = n.integers("split") or (*[part] * (count - 1), last)
    need(len(sizes) == count, "its sizes are not one for each output")
    return Reading(Split(axis, sizes), outputs=range(count))


@converts("Slice")
def slice_(n: View) -> Reading:
    starts = n.integers("starts")
    axes = n.integers("axes") or tuple(range(len(starts)))
    ends, steps = n.integers("ends"), n.integers("steps")
    if not starts:
        return n.unchanged()
    need(len(axes) == len(starts), "its starts are not one for each axis")
    # Going backwards from before the first element, Python takes nothing, and ONNX that element.
    starts = tuple(max(at, -n.shape()[n.axis(axis)]) for axis, at in zip(axes, starts, strict=True))
    return Reading(Slice(axes, starts, ends, steps))


@converts("Gather")
def gather(n: View) -> Reading:
    axis, indices, shape = n.axis(n.get("axis")), n.value(1), n.shape()
    extent = shape[axis]
    fixed = () if indices.array is None else n.integers("indices")
    for index in fixed:
        need(-extent <= index < extent, f"index {index} is outside the extent {extent}")
    if fixed and not indices.shape:
        return Reading(Select(axis, *fixed))
    if (
        (axis, n.rank) == (0, 2)
        and min(fixed, default=0) >= 0
        and n.value(0).tensor.dtype in ("float32", *NARROW)
    ):
        return Reading(Embed(), [1, 0])
    if len(indices.shape) == 1 and (places := [index % extent for index in fixed]):
        step = places[1] - places[0] if len(places) > 1 else 1
        if step > 0 and places == list(range(places[0], places[-1] + 1, step)):
            return Reading(Slice((axis,), (places[0],), (places[-1] + 1,), (step,)))
    return Reading(Gather(axis, from_end=from_end(n)), [0, 1])


@converts("OneHot")
def one_hot(n: View) -> Reading:
    values, depth = n.array(2), n.number("depth")
    exact = values.size == 2 and (values.astype("float32") == values).all()
    need(exact, "its values are not two that float32 can hold")
    need(math.isfinite(depth), "its depth is not finite")
    off, on = map(float, values.ravel())
    op = OneHot(int(depth), n.get("axis"), on, off, "wrap" if n.opset >= 11 else "off")
    c, is_index = Composition(n), n.value(0).tensor.dtype in ("int32", "int64")
    if is_index and values.dtype == "float32":
        return Reading(op)
    x = c.operand(0) if is_index else c.operand(0).then(Cast("int64"))
    return c.reading(x.then(op).cast(n.value(2).tensor.dtype))


@converts("Tile")
def tile(n: View) -> Reading:
    return Reading(Repeat(n.integers("repeats"))) if n.rank else n.unchanged()


@converts("Expand")
def expand(n: View) -> Reading:
    wanted = n.integers("shape")
    rank = max(n.rank, len(wanted))
    if not rank:
        return n.unchanged()
    own, wanted = ((1,) * (rank - len(shape)) + shape for shape in (n.shape(), wanted))
    pairs = list(zip(own, wanted, strict=True))
    need(all(a == b or 1 in (a, b) for a, b in pairs), "the shapes do not broadcast")
    return Reading(Repeat(tuple(b if a == 1 else 1 for a, b in pairs)), [CaseInput(0, own)])


@converts("Pad")
def pad(n: View) -> Reading:
    mode: Any = PADDINGS.get(n.get("mode"))
    need(mode, f"ONNX has no pad mode named {n.get('mode')!r}")
    axes = [n.axis(axis) for axis in n.integers("axes") or range(n.rank)]
    places, given = [*axes, *(n.rank + axis for axis in axes)], n.integers("pads")
    need(len(given) == len(places), "its pads are not two for each axis")
    stated = dict(zip(places, given, strict=True))
    value = n.number("constant_value" if n.opset >= 11 else "value", 0)
    pads = [stated.get(place, 0) for place in range(2 * n.rank)]
    for place in range(2 * n.rank) if mode == "constant" else ():
        # What one side removes past the last element comes off the other side's padding.
        if (beyond := pads[place] + n.shape()[place % n.rank]) < 0:
            pads[place - n.rank] += beyond
    number: Any = {"value": float(value)} if math.isfinite(value) else {"nonfinite": str(value)}
    op, c = Pad(tuple(max(count, 0) for count in pads), mode, **number), Composition(n)
    if min(pads, default=0) >= 0 and (mode == "constant" or op.fitted(n.shape()) == n.shape()):
        return Reading(op)
    starts = tuple(max(-count, 0) for count in pads[: n.rank])
    ends = tuple(
        max(e + min(count, 0), 0) for e, count in zip(n.shape(), pads[n.rank :], strict=True)
    )
    cut = Slice(tuple(range(n.rank)), starts, ends)
    if not any(op.pads):
        return Reading(cut)
    both = any(a * b < 0 for a, b in zip(pads[: n.rank], pads[n.rank :], strict=True))
    copies = mode in ("reflect", "circular")
    n.leaves_open(both and copies, "ONNX does not say whether Pad removes or adds first")
    x = c.operand(0).then(cut) if min(pads) < 0 else c.operand(0)
    if not copies or op.fitted(x.shape) == x.shape:
        return c.reading(x.then(op))
    # Other formats reflect and wrap only once, and ONNX as often as it takes.
    need(x.tensor.size and max(op.pads) <= 2**16, "it has too few elements for its pads")
    for axis, pair in enumerate(op.pairs):
        sources = Pad(pair, mode).reference(np.arange(x.shape[axis]))
        x = x.then(Gather(axis), c.sketch.constant(sources, "int64")) if any(pair) else x
    return c.reading(x)


@converts("EyeLike")
def eye_like(n: View) -> Reading:
    c, dtype = Composition(n), dtype_of(n.get("dtype", n.value(0).element_type))
    ones = c.sketch.constant([[1]], dtype).then(Repeat(n.shape()))
    return c.reading(ones.then(Trilu(True, n.get("k"))).then(Trilu(False, n.get("k"))))


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def feature_extractor(n: View) -> Reading:
    c = Composition(n)
    rows, places = c.operand(0).reshaped(*(1, *n.shape())[-max(n.rank, 2) :]), c.operand(1)
    return c.reading(rows.then(Gather(rows.rank - 1), places.reshaped(places.tensor.size)))


@converts("DepthToSpace", "SpaceToDepth")
def pixel_blocks(n: View) -> Reading:
    op = PixelShuffle if n.type == "DepthToSpace" else PixelUnshuffle
    return Reading(op(n.get("blocksize"), n.get("mode", "DCR")))
