"""Data movement in Relay."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose, Unsupported
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.indexing.embed import Embed
from opparity.ops.one_hot import OneHot
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.slicing.crop import Crop
from opparity.ops.spatial.pixel_shuffle import PixelShuffle, PixelUnshuffle

PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


def swap_channel_factors(b: RelayBuilder, x: Symbol, groups: int) -> Symbol:
    """Read the channels as `groups` rows, and list them column by column."""
    b.composed = True
    # Relay's codes: 0 copies an extent, -4 divides one in two, -3 merges two, -2 copies the rest.
    rows = b.relay.reshape(x, (0, -4, groups, -1, -2))
    columns = b.relay.transpose(rows, (0, 2, 1, *range(3, len(b.shape) + 1)))
    return b.relay.reshape(columns, (0, -3, -2))


@DIALECT.lowers(OneHot)
def one_hot(b: RelayBuilder, op: OneHot, indices: Symbol) -> Symbol:
    if op.outside == "wrap":
        b.composed = True
        dtype = b.case.inputs[0].dtype
        is_negative = b.relay.less(indices, b.number(0, dtype))
        indices = b.relay.where(is_negative, indices + b.number(op.depth, dtype), indices)
    # The only negative axis that this operator defines is -1.
    axis = -1 if op.axis == len(b.shape) else op.axis
    return b.relay.one_hot(indices, b.number(op.on), b.number(op.off), op.depth, axis, "float32")


@DIALECT.lowers(Reshape, spellings=["inferred"])
def reshape(b: RelayBuilder, op: Reshape, x: Symbol) -> Symbol:
    if b.case.has_empty:
        return b.relay.reshape(x, op.shape, allowzero=True)
    if b.spelling != "inferred" or b.case.invalid or not op.shape:
        return b.relay.reshape(x, op.shape)
    copied = (0 if b.shape[axis : axis + 1] == (n,) else n for axis, n in enumerate(op.shape[:-1]))
    return b.relay.reshape(x, (*copied, -1))


@DIALECT.lowers(Flatten)
def flatten(b: RelayBuilder, op: Flatten, x: Symbol) -> Symbol:
    b.cannot_state_invalid("Relay flattens by a reshape, which names no axes")
    if (op.axis, op.end_axis) == (1, len(b.shape) - 1):
        return b.nn.batch_flatten(x)
    return reshape(b, Reshape(op.merged(b.shape)), x)


@DIALECT.lowers(Split, spellings=["sections"])
def split(b: RelayBuilder, op: Split, x: Symbol) -> list[Symbol]:
    count = len(op.sizes)
    by_count = b.spelling == "sections" and len(set(op.sizes)) == 1
    if 0 <= op.axis < len(b.shape) and not (by_count and b.shape[op.axis] % count):
        b.cannot_state_invalid("the last part of a split takes whatever is left")
    parts = b.relay.split(x, count if by_count else op.points, b.axis(op.axis))
    return [parts[index] for index in range(count)]


@DIALECT.lowers(Slice)
def strided_slice(b: RelayBuilder, op: Slice, x: Symbol) -> Symbol:
    return b.relay.strided_slice(x, op.starts, op.ends, op.steps, op.axes)


@DIALECT.lowers(Select)
def select(b: RelayBuilder, op: Select, x: Symbol) -> Symbol:
    if 0 <= op.axis < len(b.shape):
        b.cannot_state_invalid("take clips or wraps an index, or else reads out of bounds")
    return b.relay.take(x, b.number(op.index, "int32"), axis=b.axis(op.axis))


@DIALECT.lowers(Crop)
def crop(b: RelayBuilder, op: Crop, x: Symbol, reference: Symbol) -> Symbol:
    axes = list(range(op.axis, len(b.shape)))
    in_step = b.case.inputs[1].rank == len(b.shape) and len(axes) == len(op.offsets)
    if not (in_step and axes and min(op.axis, *op.offsets) >= 0):
        raise Unsupported("Relay crops by slices, which accept other ranks and negative offsets")
    if any(op.offsets):
        b.composed = True
        x = b.relay.strided_slice(x, op.offsets, b.shape[op.axis :], [1] * len(axes), axes)
    return b.relay.slice_like(x, reference, axes)


@DIALECT.lowers(Pad, spellings=["mirror_pad"])
def pad(b: RelayBuilder, op: Pad, x: Symbol) -> Symbol:
    if b.spelling == "mirror_pad" and op.mode == "reflect":
        return b.nn.mirror_pad(x, op.pairs, "REFLECT")
    if op.mode not in PAD_MODES:
        raise Decompose
    return b.nn.pad(x, op.pairs, op.value, PAD_MODES[op.mode])


@DIALECT.lowers(PixelUnshuffle)
def pixel_unshuffle(b: RelayBuilder, op: PixelUnshuffle, x: Symbol) -> Symbol:
    y = b.nn.space_to_depth(x, op.factor)
    return y if op.mode == "DCR" else swap_channel_factors(b, y, op.factor**2)


@DIALECT.lowers(Embed)
def embed(b: RelayBuilder, _: Embed, indices: Symbol, table: Symbol, *bias: Symbol) -> Symbol:
    rows = b.relay.take(table, indices, axis=0)
    return b.nn.bias_add(rows, *bias, axis=-1) if bias else rows


DIALECT.says(Concat, lambda b, op, *parts: b.relay.concatenate(parts, b.axis(op.axis)))
DIALECT.says(ChannelShuffle, lambda b, op, x: swap_channel_factors(b, x, op.groups))
DIALECT.says(Unsqueeze, lambda b, op, x: b.relay.expand_dims(x, b.axis(op.axis, len(b.shape) + 1)))
DIALECT.says(Permute, lambda b, op, x: b.relay.transpose(x, op.order))
DIALECT.says(Repeat, lambda b, op, x: b.relay.tile(x, op.repeats))
DIALECT.says(PixelShuffle, lambda b, op, x: b.nn.depth_to_space(x, op.factor, mode=op.mode))
