"""Operators that move or pick elements."""

from opparity.harness.dialects.onnx.builder import DEFAULTS, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.dialects.trial import only_if
from opparity.harness.formats.onnx.names import PAD_MODES
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.indexing.embed import Embed
from opparity.ops.one_hot import OneHot
from opparity.ops.operator import GRAPH
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.slicing.crop import Crop
from opparity.ops.spatial.pixel_shuffle import PixelShuffle, PixelUnshuffle

FROM_END = "from_end"
OPEN_END = 2**63 - 1


@DIALECT.lowers(ChannelShuffle)
def channel_shuffle(b: OnnxBuilder, op: ChannelShuffle, x: str) -> str:
    """As exporters write it, which optimisers recognise and fuse."""
    b.composed = True
    batch, channels, *spatial = b.shape(x)
    grouped = b.reshape(x, [batch, op.groups, channels // op.groups, *spatial])
    swapped = b.node("Transpose", grouped, perm=[0, 2, 1, *range(3, 3 + len(spatial))])
    return b.reshape(swapped, b.shape(x))


@DIALECT.lowers(Reshape, spellings=["inferred_extent", "copied_extents"])
def reshape(b: OnnxBuilder, op: Reshape, x: str) -> str:
    shape = list(op.shape)
    if b.spelling == "inferred_extent" and shape and all(shape) and not b.case.invalid:
        shape[-1] = -1
    if b.spelling == "copied_extents" and all(shape):
        shape = [0 if b.shape(x)[i : i + 1] == (n,) else n for i, n in enumerate(shape)]
    return b.reshape(x, shape)


@DIALECT.lowers(Flatten, spellings=[DEFAULTS])
def flatten(b: OnnxBuilder, op: Flatten, x: str) -> str:
    only_if(not b.case.invalid, "ONNX's Flatten has no last axis to get wrong")
    if (op.axis, op.end_axis) == (1, len(b.shape(x)) - 1):
        return b.node("Flatten", x, axis=b.axis(1))
    return b.reshape(x, op.merged(b.shape(x)))


@DIALECT.lowers(Unsqueeze, spellings=["opset11"])
def unsqueeze(b: OnnxBuilder, op: Unsqueeze, x: str) -> str:
    return b.with_axes("Unsqueeze", x, [b.axis(op.axis, len(b.shape(x)) + 1)])


@DIALECT.lowers(Permute, spellings=[DEFAULTS])
def permute(b: OnnxBuilder, op: Permute, x: str) -> str:
    reverses = op.order[::-1] == tuple(range(len(b.shape(x))))
    return b.node("Transpose", x, perm=None if reverses and b.spelling == DEFAULTS else op.order)


@DIALECT.lowers(Repeat, spellings=["expand"])
def repeat(b: OnnxBuilder, op: Repeat, x: str) -> str:
    broadcasts = all(1 in pair for pair in zip(b.shape(x), op.repeats, strict=True))
    op_type = "Expand" if b.spelling == "expand" and broadcasts else "Tile"
    return b.node(op_type, x, b.integers(op.repeats))


@DIALECT.lowers(Pad, spellings=[DEFAULTS, "opset10", "axes"], rare=True)
def pad(b: OnnxBuilder, op: Pad, x: str) -> str:
    mode, dtype = PAD_MODES[op.mode], b.case.inputs[0].dtype
    if mode == "wrap":
        b.require_opset(19, "the pad mode wrap")
    if b.opset < 11:
        return b.node("Pad", x, pads=op.pads, mode=mode, value=op.fill)
    stated = mode == "constant" and (op.fill or b.spelling != DEFAULTS)
    value = [b.constant(op.fill, dtype)] if stated else []
    axes = [axis for axis, pair in enumerate(op.pairs) if any(pair)]
    if b.spelling != "axes" or not axes:
        return b.node("Pad", x, b.integers(op.pads), *value, mode=mode)
    pads = b.integers([op.pairs[axis][side] for side in (0, 1) for axis in axes])
    return b.node("Pad", x, pads, *(value or [""]), b.integers(axes), mode=mode)


@DIALECT.lowers(PixelShuffle, spellings=[DEFAULTS])
def pixel_shuffle(b: OnnxBuilder, op: PixelShuffle, x: str) -> str:
    return b.node("DepthToSpace", x, blocksize=op.factor, mode=op.mode)


@DIALECT.lowers(PixelUnshuffle)
def pixel_unshuffle(b: OnnxBuilder, op: PixelUnshuffle, x: str) -> str:
    if op.mode == "DCR":
        return b.node("SpaceToDepth", x, blocksize=op.factor)
    b.composed = True
    (batch, channels, height, width), r = b.shape(x), op.factor
    blocks = b.reshape(x, [batch, channels, height // r, r, width // r, r])
    moved = b.node("Transpose", blocks, perm=[0, 1, 3, 5, 2, 4])
    return b.reshape(moved, [batch, channels * r * r, height // r, width // r])


@DIALECT.lowers(OneHot, spellings=[DEFAULTS, "vector_depth", "opset9", "then_cast"])
def one_hot(b: OnnxBuilder, op: OneHot, indices: str) -> str:
    """A negative index is all off in opset 9, and counts from the end since opset 11."""
    dtype, rank = b.case.inputs[0].dtype, b.case.inputs[0].rank + 1
    if op.outside == "wrap":
        b.require_opset(11, "negative indices")
    if b.opset >= 11 and op.outside == "off":
        b.composed = True
        negative = b.node("Less", indices, b.constant(0, dtype))
        indices = b.node("Where", negative, b.constant(op.depth, dtype), indices)
    depth = b.constant([op.depth] if b.spelling == "vector_depth" else op.depth, dtype)
    values = b.constant([op.off, op.on])
    hot = b.node("OneHot", indices, depth, values, axis=b.last_by_default(op.axis, rank))
    # Relax's OneHot gives float64, which would keep the steps behind it from being tested.
    is_cast = b.spelling == "then_cast" or b.whole.case.op.name == GRAPH
    return b.cast(hot, "float32") if is_cast else hot


@DIALECT.lowers(Embed, spellings=[DEFAULTS])
def embed(b: OnnxBuilder, op: Embed, indices: str, table: str, *bias: str) -> str:
    rows = b.node("Gather", table, indices, axis=b.axis(0, 2))
    if not bias:
        return rows
    b.require_refusable(table, *bias)
    b.composed = True
    return b.node("Add", rows, *bias)


@DIALECT.lowers(Select, spellings=[FROM_END])
def select(b: OnnxBuilder, op: Select, x: str) -> str:
    shape, index = b.shape(x), op.index
    if 0 <= op.axis < len(shape):
        only_if(not b.case.invalid, "a runtime may read out of bounds at this index")
        index -= shape[op.axis] * (b.spelling == FROM_END and b.opset >= 11)
    return b.node("Gather", x, b.integers(index), axis=b.axis(op.axis))


@DIALECT.lowers(Split, spellings=[DEFAULTS, "opset11", "num_outputs"])
def split(b: OnnxBuilder, op: Split, x: str) -> list[str]:
    count, axis = len(op.sizes), b.axis(op.axis)
    if b.opset < 13:
        return b.node_of(count, "Split", x, axis=axis, split=op.sizes)
    # Without sizes, every part but the last is as long as it must be for `count` of them to do.
    implied = not b.case.invalid and set(op.sizes[:-1]) <= {-(-sum(op.sizes) // count)}
    if implied and b.spelling == "num_outputs":
        return b.node_of(count, "Split", x, axis=axis, num_outputs=count)
    if implied and b.spelling == DEFAULTS and len(set(op.sizes)) == 1:
        b.prefer_opset(13)
        return b.node_of(count, "Split", x, axis=axis, num_outputs=count if b.opset >= 18 else None)
    return b.node_of(count, "Split", x, b.integers(op.sizes), axis=axis)


@DIALECT.lowers(Slice, spellings=[DEFAULTS, FROM_END, "opset9"])
def slice_(b: OnnxBuilder, op: Slice, x: str) -> str:
    starts, ends, unit_steps = op.starts, op.ends, set(op.steps) == {1}
    if b.opset < 10:
        if not unit_steps:
            b.lacks("steps came with opset 10")
        return b.node("Slice", x, starts=starts, ends=ends, axes=op.axes)
    if b.spelling == FROM_END and not b.case.invalid:
        extents = [b.shape(x)[axis] for axis in op.axes]
        starts, ends = (tuple(map(from_end, indices, extents)) for indices in (starts, ends))
    operands = [starts, ends, tuple(map(b.axis, op.axes)), op.steps]
    if b.spelling == DEFAULTS and unit_steps:
        del operands[2 if op.axes == tuple(range(len(b.shape(x)))) else 3 :]
    return b.node("Slice", x, *map(b.integers, operands))


def from_end(index: int, extent: int) -> int:
    """Exporters write an open end as the largest integer of its sign."""
    if index < 0:
        return -OPEN_END
    return index - extent if index < extent else OPEN_END


@DIALECT.lowers(Crop)
def crop(b: OnnxBuilder, op: Crop, x: str, reference: str) -> str:
    only_if(not b.case.invalid, "ONNX's Slice clamps a crop that does not fit")
    cuts = op.cuts(b.shape(reference))
    starts, ends = [cut.start for cut in cuts], [cut.stop for cut in cuts]
    axes = [b.axis(axis) for axis in range(op.axis, len(b.shape(x)))]
    if b.opset < 10:
        return b.node("Slice", x, starts=starts, ends=ends, axes=axes)
    return b.node("Slice", x, *map(b.integers, (starts, ends, axes)))


DIALECT.says(Concat, lambda b, op, *parts: b.node("Concat", *parts, axis=b.axis(op.axis)))
