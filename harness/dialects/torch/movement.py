"""The operators that move data."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import NEGATIVE_AXIS, Decompose, Unsupported
from opparity.harness.dialects.torch.builder import CHANNELS_LAST, DIALECT, TorchBuilder
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.indexing.assign import Assign
from opparity.ops.indexing.embed import Embed
from opparity.ops.one_hot import OneHot
from opparity.ops.operator import Operator
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.spatial.pixel_shuffle import PixelShuffle, PixelUnshuffle

INFERRED, TENSOR_SPLIT, CHUNK = "inferred", "tensor_split", "chunk"


@DIALECT.lowers(Concat, spellings=[CHANNELS_LAST])
def concat(b: TorchBuilder, op: Concat, *inputs: Symbol) -> Symbol:
    return b.torch.cat(list(inputs), b.axis(op.axis))


@DIALECT.lowers(ChannelShuffle, spellings=[CHANNELS_LAST])
def channel_shuffle(b: TorchBuilder, op: ChannelShuffle, x: Symbol) -> Symbol:
    if len(b.shape) > 2:
        return b.F.channel_shuffle(x, op.groups)
    # The operator wants a spatial axis.
    return b.F.channel_shuffle(x.unsqueeze(2), op.groups).squeeze(2)


@DIALECT.lowers(OneHot)
def one_hot(b: TorchBuilder, op: OneHot, indices: Symbol) -> Symbol:
    rank = len(b.shape) + 1
    if (op.outside, op.on, op.off, op.axis) == ("undefined", 1, 0, rank - 1):
        return b.F.one_hot(indices.long(), op.depth).float()
    b.compose()
    if op.outside == "undefined":
        hot = b.F.one_hot(indices.long(), op.depth).bool()
    else:
        if op.outside == "wrap":
            indices = b.torch.where(indices.lt(0), indices + op.depth, indices)
        hot = indices.unsqueeze(-1).eq(b.torch.arange(op.depth, device=indices.device))
    return b.torch.where(hot, op.on, op.off).movedim(-1, op.axis)


@DIALECT.lowers(Embed)
def embed(b: TorchBuilder, op: Embed, indices: Symbol, table: Symbol, *bias: Symbol) -> Symbol:
    rows = b.F.embedding(indices, table)
    if not bias:
        return rows
    b.compose()
    return rows + bias[0]


@DIALECT.lowers(Reshape, spellings=[INFERRED, CHANNELS_LAST])
def reshape(b: TorchBuilder, op: Reshape, x: Symbol) -> Symbol:
    inferred = b.spelling == INFERRED and op.shape and not b.case.invalid
    return x.reshape((*op.shape[:-1], -1) if inferred else op.shape)


@DIALECT.lowers(Flatten, spellings=[CHANNELS_LAST])
def flatten(b: TorchBuilder, op: Flatten, x: Symbol) -> Symbol:
    return x.flatten(b.axis(op.axis), b.axis(op.end_axis))


@DIALECT.lowers(Split, spellings=[TENSOR_SPLIT, CHUNK])
def split(b: TorchBuilder, op: Split, x: Symbol) -> list[Symbol]:
    spelling = None if b.case.invalid else b.spelling
    if spelling == TENSOR_SPLIT:
        parts = x.tensor_split(list(op.points), op.axis)
    elif spelling == CHUNK and len(set(op.sizes)) == 1:
        parts = x.chunk(len(op.sizes), op.axis)
    else:
        parts = x.split(op.sizes, b.axis(op.axis))
    return [parts[index] for index in range(len(op.sizes))]


@DIALECT.lowers(Slice)
def slice_(b: TorchBuilder, op: Slice, x: Symbol) -> Symbol:
    for axis, start, end, step in zip(op.axes, op.starts, op.ends, op.steps, strict=True):
        if step < 0:
            b.compose()
            last = b.shape[axis] - 1
            x, start, end, step = x.flip(axis), last - start, last - max(end, -1), -step
        x = b.torch.ops.aten.slice(x, b.axis(axis), start, end, step)
    return x


@DIALECT.lowers(Select)
def select(b: TorchBuilder, op: Select, x: Symbol) -> Symbol:
    from_end = b.spelling == NEGATIVE_AXIS and not b.case.invalid
    return x.select(b.axis(op.axis), op.index - b.shape[op.axis] if from_end else op.index)


@DIALECT.lowers(Assign, spellings=[CHANNELS_LAST])
def assign(b: TorchBuilder, op: Assign, x: Symbol, values: Symbol) -> Symbol:
    return b.assign(x, op.region.cuts(max(op.axes, default=-1) + 1), values)


VIEWS = (Flatten, Permute, Reshape, Select, Slice, Split, Unsqueeze)


@DIALECT.lowers_written
def made_contiguous(b: TorchBuilder, op: Operator, x: Symbol, *_: Symbol) -> list[Symbol]:
    """A view stays one, unless the model itself calls `contiguous` on it."""
    if type(op) not in VIEWS or b.trial.written != "contiguous":
        raise Unsupported("the layer cannot run as written")
    views = DIALECT.lowering(op)(b, op, x)
    return [view.contiguous() for view in (views if isinstance(views, list) else [views])]


@DIALECT.lowers(Pad, spellings=[CHANNELS_LAST], rare=True)
def pad(b: TorchBuilder, op: Pad, x: Symbol) -> Symbol:
    if op.mode == "constant":
        return b.padded(x, op.pairs, value=op.fill)
    # The other modes pad one to three axes, behind channels and perhaps a batch.
    for kept in (2, 1):
        if 1 <= len(b.shape) - kept <= 3 and not any(map(any, op.pairs[:kept])):
            return b.padded(x, op.pairs[kept:], mode=op.mode)
    raise Decompose


@DIALECT.lowers(PixelShuffle, spellings=[CHANNELS_LAST])
def pixel_shuffle(b: TorchBuilder, op: PixelShuffle, x: Symbol) -> Symbol:
    if op.mode == "DCR":
        b.compose()
        x = b.F.channel_shuffle(x, op.factor**2)
    return b.F.pixel_shuffle(x, op.factor)


@DIALECT.lowers(PixelUnshuffle, spellings=[CHANNELS_LAST])
def pixel_unshuffle(b: TorchBuilder, op: PixelUnshuffle, x: Symbol) -> Symbol:
    y = b.F.pixel_unshuffle(x, op.factor)
    if op.mode == "CRD":
        return y
    b.compose()
    return b.F.channel_shuffle(y, b.shape[1])


DIALECT.says(Repeat, lambda b, op, x: x.repeat(op.repeats))


DIALECT.says(Unsqueeze, lambda b, op, x: x.unsqueeze(b.axis(op.axis, len(b.shape) + 1)))
DIALECT.says(Permute, lambda b, op, x: x.permute(tuple(map(b.axis, op.order))))
