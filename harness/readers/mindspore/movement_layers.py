"""Primitives that only move data."""

import math
from collections.abc import Sequence

from opparity.harness.readers.document import Skip, need
from opparity.harness.readers.mindspore.arguments import Arguments, Translation, reads, reads_one
from opparity.harness.readers.mindspore.values import Cut
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.indexing.embed import Embed
from opparity.ops.movement import from_front
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, PadMode, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.spatial.pixel_shuffle import PixelShuffle, PixelUnshuffle
from opparity.ops.tensor import Tensor

PAD_MODES: dict[str, PadMode] = {
    "constant": "constant",
    "reflect": "reflect",
    "edge": "replicate",
    "circular": "circular",
}


@reads("Concat", "tensors axis")
def concat(a: Arguments) -> Translation:
    axis = a.get("axis", int, 0)
    spelling = "negative_axis" if axis < 0 else None
    return Translation(Concat(axis), a.tensor_list("tensors"), spelling=spelling)


@reads("Reshape reshape view", "x *shape")
def reshape(a: Arguments) -> Translation:
    try:
        shape = a.integers("shape")
    except Skip:
        if (declared := a.result_shape()) is None:
            raise
        shape = declared
    if shape.count(-1) != 1 or 0 in shape:
        return Translation(Reshape(shape), (a.x,))
    rest = max(1, a.x.size // -math.prod(shape))
    op = Reshape(tuple(rest if extent == -1 else extent for extent in shape))
    return Translation(op, (a.x,))


@reads("Squeeze squeeze", "x axis")
def squeeze(a: Arguments) -> Translation:
    axes = {from_front(axis, a.x.rank) for axis in a.integers("axis", ())}
    kept = (n for axis, n in enumerate(a.x.shape) if (axis not in axes if axes else n != 1))
    return Translation(Reshape(tuple(kept)), (a.x,))


@reads("Split", "x axis output_num")
def split(a: Arguments) -> Translation:
    axis, parts = from_front(a.get("axis", int, 0), a.x.rank), a.get("output_num", int, 1)
    if not (0 <= axis < a.x.rank and 0 < parts <= min(a.x.shape[axis], 1 << 16)):
        raise Skip("its axis or its output_num does not fit x")
    return Translation(Split(axis, (a.x.shape[axis] // parts,) * parts), (a.x,), gives_tuple=True)


@reads("Tile tile", "x multiples")
def tile(a: Arguments) -> Translation:
    counts = a.integers("multiples")
    return Translation(Repeat((1,) * (a.x.rank - len(counts)) + counts), (a.x,))


@reads("Slice", "x begin size")
def sized_slice(a: Arguments) -> Translation:
    starts, sizes = a.integers("begin"), a.integers("size")
    axes = zip(starts, sizes, a.x.shape, strict=False)
    ends = tuple(extent if size == -1 else start + size for start, size, extent in axes)
    return Translation(Slice(tuple(range(len(starts))), starts, ends), (a.x,))


@reads(
    "StridedSlice",
    "x begin end strides begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask",
)
def strided_slice(a: Arguments) -> Translation:
    if a.get("ellipsis_mask", int, 0) or a.get("new_axis_mask", int, 0):
        raise Skip("the oracle's slice has no ellipsis and no new axis")
    masks = a.get("begin_mask", int, 0), a.get("end_mask", int, 0)
    stated = zip(a.integers("begin"), a.integers("end"), a.integers("strides"), strict=False)
    shrunk, keys = a.get("shrink_axis_mask", int, 0), list[int | Cut]()
    for axis, (*limits, step) in enumerate(stated):
        start, end = (None if masks[i] >> axis & 1 else limits[i] for i in (0, 1))
        keys.append((start or 0) if shrunk >> axis & 1 else Cut(start, end, step))
    return indexed(a.x, keys)


@reads("getitem", "x index")
def item(a: Arguments) -> Translation:
    index = a.values.get("index")
    given = index if isinstance(index, tuple) else (index,)
    keys = [key for key in given if isinstance(key, int | Cut) and not isinstance(key, bool)]
    need(len(keys) >= len(given), "its index is not made of known integers and slices")
    return indexed(a.x, keys)


def indexed(x: Tensor, keys: Sequence[int | Cut]) -> Translation:
    need(len(keys) <= x.rank, "it indexes more axes than x has")
    cuts = {at: key.within(x.shape[at]) for at, key in enumerate(keys) if isinstance(key, Cut)}
    selects = [Select(axis, key) for axis, key in enumerate(keys) if isinstance(key, int)]
    if not selects:
        starts, ends, steps = (tuple(cut[i] for cut in cuts.values()) for i in range(3))
        return Translation(Slice(tuple(cuts), starts, ends, steps), (x,))
    if len(selects) > 1 or any(cut != (0, x.shape[axis], 1) for axis, cut in cuts.items()):
        raise Skip("both selects and slices, which no one operator does")
    return Translation(selects[0], (x,))


@reads("Pad", "x paddings")
def pad(a: Arguments) -> Translation:
    pairs = [Arguments({"paddings": pair}, None) for pair in a.get("paddings", tuple)]
    flat = [side for pair in pairs for side in pair.integers("paddings")]
    return Translation(Pad((*flat[::2], *flat[1::2])), (a.x,))


@reads("PadV3", "x paddings value")
def pad_v3(a: Arguments) -> Translation:
    need(a.get("paddings_contiguous", int, True), "its paddings are not in pairs")
    stated = a.integers("paddings")  # from the last axis backwards
    stated += (0,) * (2 * a.x.rank - len(stated))
    mode = PAD_MODES[a.choice("mode", list(PAD_MODES), "constant")]
    op = Pad(stated[::2][::-1] + stated[1::2][::-1], mode, a.number("value", 0.0))
    return Translation(op, (a.x,))


@reads("Gather GatherV2", "table indices axis batch_dims")
def gather(a: Arguments) -> Translation:
    if a.get("axis", int, 0) or a.get("batch_dims", int, 0):
        raise Skip("the oracle gathers only the rows of a table")
    return Translation(Embed(), a.tensors("indices", "table"))


reads_one("ChannelShuffle", "x group", lambda a: ChannelShuffle(a.get("group", int)))
reads_one("Flatten", "x", lambda a: Flatten(1) if a.x.rank > 1 else Unsqueeze(-1))
reads_one("ExpandDims expand_dims unsqueeze", "x axis", lambda a: Unsqueeze(a.get("axis", int)))
reads_one("Transpose permute", "x *perm", lambda a: Permute(a.integers("perm")))
reads_one("DepthToSpace", "x block_size", lambda a: PixelShuffle(a.get("block_size", int), "DCR"))
reads_one("SpaceToDepth", "x block_size", lambda a: PixelUnshuffle(a.get("block_size", int), "DCR"))
