"""Layers that only move data."""

from opparity.harness.dialects.dialect import NEGATIVE_AXIS, Decompose, Unsupported, only_if
from opparity.harness.dialects.prototxt import moves
from opparity.harness.dialects.prototxt.builder import DIALECT, PER_AXIS, STATED, Blob, NetBuilder
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.slicing.crop import Crop
from opparity.ops.tensor import Shape, with_extent

CONCAT_DIM = "concat_dim"
SLICE_DIM = "slice_dim"
EQUAL_PARTS = "equal_parts"
COPIED_AND_INFERRED = "copied_and_inferred"
AXIS_RANGE = "axis_range"
SHORT_ORDER = "short_order"


@DIALECT.lowers(Concat, spellings=(CONCAT_DIM, STATED))
def concat(b: NetBuilder, op: Concat, *parts: Blob) -> Blob:
    if b.spelling == CONCAT_DIM and op.axis >= 0:
        return b.layer("Concat", *parts, top=b.top, concat_dim=op.axis)
    return b.layer("Concat", *parts, top=b.top, axis=b.axis(op.axis))


@DIALECT.lowers(Split, spellings=(SLICE_DIM, EQUAL_PARTS))
def split(b: NetBuilder, op: Split, x: Blob) -> list[Blob]:
    equal = len(set(op.sizes)) == 1
    misfit = b.case.invalid and 0 <= op.axis < x.rank
    if misfit and not (equal and x.shape[op.axis] % len(op.sizes)):
        raise Unsupported("Slice states where to cut, so its parts always add up")
    points = () if misfit or (equal and b.spelling == EQUAL_PARTS) else op.points
    legacy = b.spelling == SLICE_DIM and op.axis >= 0
    axis = {"slice_dim": op.axis} if legacy else {"axis": b.axis(op.axis)}
    tops = [with_extent(x.shape, op.axis, size) for size in op.sizes]
    return b.add("Slice", [x], tops, b.blocks("Slice", slice_point=points, **axis))


@DIALECT.lowers(ChannelShuffle)
def channel_shuffle(b: NetBuilder, op: ChannelShuffle, x: Blob) -> Blob:
    if not b.case.invalid:
        raise Decompose
    b.composed = True  # Slice must refuse groups that do not divide the channels
    return b.add("Slice", [x], [x.shape] * op.groups, {})[0]


def shared_start(one: Shape, other: Shape) -> int:
    pairs = zip(one, other, strict=False)
    return next((i for i, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))


@DIALECT.lowers(Reshape, spellings=(COPIED_AND_INFERRED, AXIS_RANGE))
def reshape(b: NetBuilder, op: Reshape, x: Blob) -> Blob:
    dims, start, num_axes = list(op.shape), 0, -1
    if b.spelling == COPIED_AND_INFERRED and not b.case.invalid:
        dims = [0 if x.shape[axis : axis + 1] == (n,) else n for axis, n in enumerate(dims)]
        if any(dims):
            dims[dims.index(max(dims))] = -1
    elif b.spelling in (AXIS_RANGE, NEGATIVE_AXIS):
        start = shared_start(x.shape, op.shape)
        retained = shared_start(x.shape[start:][::-1], op.shape[start:][::-1])
        dims = dims[start : len(dims) - retained]
        num_axes = x.rank - start - retained if retained else -1
    axis = b.axis(start, x.rank + 1)
    return b.layer("Reshape", x, top=b.top, shape={"dim": dims}, axis=axis, num_axes=num_axes)


@DIALECT.lowers(Unsqueeze)
def unsqueeze(b: NetBuilder, op: Unsqueeze, x: Blob) -> Blob:
    axis = b.axis(op.axis, x.rank + 1)
    return b.layer("Reshape", x, top=b.top, shape={"dim": 1}, axis=axis, num_axes=0)


@DIALECT.lowers(Flatten, spellings=(STATED,))
def flatten(b: NetBuilder, op: Flatten, x: Blob) -> Blob:
    by_default = op.end_axis == x.rank - 1 and b.spelling != STATED
    end_axis = None if by_default else b.axis(op.end_axis)
    return b.layer("Flatten", x, top=b.top, axis=b.axis(op.axis), end_axis=end_axis)


@DIALECT.lowers(Permute, spellings=(SHORT_ORDER,))
def permute(b: NetBuilder, op: Permute, x: Blob) -> Blob:
    if not b.extended or min(op.order, default=0) < 0:
        b.compose()
        return moves.permute(b, x, op.order)
    order = op.order
    if b.spelling == SHORT_ORDER and not b.case.invalid:
        # The axes that are left out follow in their own order.
        order = next(order[:n] for n in range(x.rank + 1) if sorted(order[n:]) == list(order[n:]))
    return b.layer("Permute", x, top=b.top, order=order)


@DIALECT.lowers(Crop, spellings=(PER_AXIS,))
def crop(b: NetBuilder, op: Crop, x: Blob, reference: Blob) -> Blob:
    offsets = op.offsets
    only_if(min(offsets, default=0) >= 0, "Crop's offsets are unsigned")
    if b.spelling != PER_AXIS and len(set(offsets)) == 1 and len(offsets) == x.rank - op.axis:
        offsets = offsets[:1] if offsets[0] else ()
    return b.layer("Crop", x, reference, top=b.top, axis=b.axis(op.axis), offset=offsets)


@DIALECT.lowers(Slice)
def slice_(b: NetBuilder, op: Slice, x: Blob) -> Blob:
    b.compose()
    for axis, cut in enumerate(op.cuts(x.rank)):
        taken = range(x.shape[axis])[cut]
        if taken.step > 0:
            x = moves.narrow(b, x, axis, taken[0], taken[-1] - taken[0] + 1)
            x = moves.slide(b, x, axis, "MAX", 1, taken.step)
        else:
            x = moves.gather(b, x, axis, taken)
    return x


@DIALECT.lowers(Select)
def select(b: NetBuilder, op: Select, x: Blob) -> Blob:
    shape = b.compose()
    return moves.reshape(b, moves.narrow(b, x, op.axis, op.index, 1), shape)


@DIALECT.lowers(Repeat)
def repeat(b: NetBuilder, op: Repeat, x: Blob) -> Blob:
    for axis, tiles in enumerate(op.repeats):
        if tiles > 1:
            top = with_extent(x.shape, axis, x.shape[axis] * tiles)
            x = b.layer("Tile", x, top=top, axis=b.axis(axis), tiles=tiles)
    return x


@DIALECT.lowers(Pad)
def pad(b: NetBuilder, op: Pad, x: Blob) -> Blob:
    if op.mode != "constant":
        raise Decompose
    b.compose()
    return moves.pad(b, x, op.pairs, op.value)
