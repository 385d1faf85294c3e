"""Data movement in MindSpore."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import NEGATIVE_AXIS, Decompose, only_if
from opparity.harness.dialects.mindspore.builder import CELL, DIALECT, MindSporeBuilder
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.indexing.embed import Embed
from opparity.ops.one_hot import OneHot
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.slicing.crop import Crop
from opparity.ops.spatial.pixel_shuffle import PixelShuffle, PixelUnshuffle

INDEXING = "indexing"


@DIALECT.lowers(ChannelShuffle, spellings=[CELL])
def channel_shuffle(b: MindSporeBuilder, op: ChannelShuffle, x: Symbol) -> Symbol:
    if b.spelling == CELL:
        only_if(len(b.shape) > 2)
        return b.nn.ChannelShuffle(op.groups)(x)
    rank = max(len(b.shape) - 2, 2)
    return b.lowered(b.ops.ChannelShuffle(op.groups)(b.raised(x, b.shape, rank)), rank)


@DIALECT.lowers(OneHot, spellings=["positive_axis"])
def one_hot(b: MindSporeBuilder, op: OneHot, indices: Symbol) -> Symbol:
    if op.outside == "wrap":
        b.composed = True
        indices = b.ops.Select()(b.ops.Less()(indices, 0), indices + op.depth, indices)
    # Of the negative axes, the primitive takes only -1.
    axis = -1 if op.axis == len(b.shape) and b.spelling != "positive_axis" else op.axis
    return b.ops.OneHot(axis)(indices, op.depth, b.scalar(op.on), b.scalar(op.off))


@DIALECT.lowers(Embed)
def embed(b: MindSporeBuilder, op: Embed, indices: Symbol, table: Symbol, *bias: Symbol) -> Symbol:
    rows = b.ops.Gather()(table, indices, 0)
    if not bias:
        return rows
    b.require_valid()
    b.composed = True
    return rows + bias[0]


@DIALECT.lowers(Reshape, spellings=["inferred"])
def reshape(b: MindSporeBuilder, op: Reshape, x: Symbol) -> Symbol:
    if b.spelling == "inferred":
        only_if(op.shape and not b.case.invalid)
        return b.reshape(x, (*op.shape[:-1], -1))
    return b.reshape(x, op.shape)


@DIALECT.lowers(Flatten)
def flatten(b: MindSporeBuilder, op: Flatten, x: Symbol) -> Symbol:
    return b.ops.flatten(x, start_dim=b.axis(op.axis), end_dim=b.axis(op.end_axis))


@DIALECT.lowers(Split, spellings=["points"])
def split(b: MindSporeBuilder, op: Split, x: Symbol) -> list[Symbol]:
    axis = b.axis(op.axis)
    if b.spelling == "points":
        only_if(op.points and not b.case.invalid)
        parts = b.ops.tensor_split(x, op.points, axis)
    elif len(set(op.sizes)) == 1 and not b.case.invalid:
        parts = b.ops.Split(axis, len(op.sizes))(x)
    else:
        parts = b.ops.split(x, op.sizes, axis)
    return [parts[index] for index in range(len(op.sizes))]


@DIALECT.lowers(Slice, spellings=[INDEXING])
def strided_slice(b: MindSporeBuilder, op: Slice, x: Symbol) -> Symbol:
    only_if(min(op.axes) >= 0, "MindSpore's slices have no axis argument")
    cuts = op.cuts(max(op.axes) + 1)
    if b.spelling == INDEXING:
        return x[cuts]
    whole = sum(1 << axis for axis, cut in enumerate(cuts) if cut.step is None)
    starts, ends, steps = zip(
        *((c.start or 0, c.stop or 0, c.step or 1) for c in cuts), strict=True
    )
    return b.ops.StridedSlice(whole, whole)(x, starts, ends, steps)


@DIALECT.lowers(Select)
def select(b: MindSporeBuilder, op: Select, x: Symbol) -> Symbol:
    only_if(op.axis >= 0, "MindSpore's indexing has no axis argument")
    index = op.index
    if b.spelling == NEGATIVE_AXIS and not b.case.invalid:
        index -= b.shape[op.axis]
    return x[(*[slice(None)] * op.axis, index)]


@DIALECT.lowers(Crop)
def crop(b: MindSporeBuilder, op: Crop, x: Symbol, reference: Symbol) -> Symbol:
    wanted = b.case.inputs[1].shape
    if not 0 <= op.axis < len(b.shape):
        b.require_valid()
    return b.ops.Slice()(x, (0,) * op.axis + op.offsets, b.shape[: op.axis] + wanted[op.axis :])


@DIALECT.lowers(Pad, spellings=["by_axis"])
def pad(b: MindSporeBuilder, op: Pad, x: Symbol) -> Symbol:
    if b.spelling == "by_axis":
        if op.mode == "reflect":
            return b.ops.MirrorPad("REFLECT")(x, b.ms.Tensor(op.pairs, b.ms.int64))
        only_if(op.mode == "constant" and op.value == 0)
        return b.ops.Pad(tuple(op.pairs))(x)
    backwards = [pad for pair in op.pairs[::-1] for pad in pair]
    if op.mode == "constant":
        return b.ops.pad(x, backwards, value=op.value)
    if 3 <= len(b.shape) <= (4 if op.mode == "reflect" else 5) and not any(backwards[-4:]):
        return b.ops.pad(x, backwards[:-4], op.mode)
    raise Decompose  # the other modes are for spatial axes


@DIALECT.lowers(PixelShuffle, PixelUnshuffle)
def pixel_blocks(b: MindSporeBuilder, op: PixelShuffle | PixelUnshuffle, x: Symbol) -> Symbol:
    # The primitives start at a factor of 2; at 1 the modes are one.
    if op.mode == "CRD" or op.factor == 1:
        return b.name(f"ops.{op.name}")(x, op.factor)
    primitive = b.ops.DepthToSpace if isinstance(op, PixelShuffle) else b.ops.SpaceToDepth
    return primitive(op.factor)(x)


DIALECT.says(Concat, lambda b, op, *inputs: b.ops.Concat(b.axis(op.axis))(inputs))
DIALECT.says(Unsqueeze, lambda b, op, x: b.ops.ExpandDims()(x, b.axis(op.axis, len(b.shape) + 1)))
DIALECT.says(Permute, lambda b, op, x: b.ops.Transpose()(x, tuple(map(b.axis, op.order))))
DIALECT.says(Repeat, lambda b, op, x: b.ops.Tile()(x, op.repeats))
