"""Operators that rearrange a tensor."""

from opparity.harness.dialects.onnx.builder import DEFAULTS, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.dialects.trial import only_if
from opparity.harness.formats.onnx.names import PAD_MODES
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.spatial.pixel_shuffle import PixelShuffle, PixelUnshuffle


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


DIALECT.says(Concat, lambda b, op, *parts: b.node("Concat", *parts, axis=b.axis(op.axis)))
