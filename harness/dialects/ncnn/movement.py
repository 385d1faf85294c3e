"""Operators that only move data."""

import itertools
import math

import numpy as np

from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.ncnn import axes
from opparity.harness.dialects.ncnn.builder import RAW_FLOAT32, Mat, Net, layout
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.harness.formats.ncnn import AXIS_NAMES, UNSET
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.indexing.embed import Embed
from opparity.ops.one_hot import OneHot
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.slicing.crop import Crop
from opparity.ops.spatial.pixel_shuffle import PixelBlocks, PixelShuffle, PixelUnshuffle
from opparity.ops.tensor import with_extent

PAD_TYPES = ("constant", "replicate", "reflect")


@DIALECT.lowers(Concat)
def concat(net: Net, op: Concat, *inputs: Mat) -> Mat:
    views, (place, *_) = zip(*(axes.along(x, op.axis) for x in inputs), strict=True)
    shape = net.case.outputs[0].shape
    joined = with_extent(views[0].shape, place, shape[op.axis])
    return net.layer("Concat", views, joined, axis=net.mat_axis(place, len(joined))).view(*shape)


@DIALECT.lowers(ChannelShuffle, spellings=["reverse"])
def channel_shuffle(net: Net, op: ChannelShuffle, x: Mat) -> Mat:
    image = x.view(*x.shape, *[1] * (4 - x.rank))
    reverse = net.spelling == "reverse" and not net.case.invalid
    group = x.shape[1] // op.groups if reverse else op.groups
    return image.then("ShuffleChannel", group=group, reverse=reverse).view(*x.shape)


@DIALECT.lowers(Reshape, spellings=["inferred", "copied"])
def reshape(net: Net, op: Reshape, x: Mat) -> Mat:
    if max(x.rank, len(op.shape)) > 5:
        net.composed = True
        return net.reshape(x.view(x.size), (x.size,)).view(*op.shape)
    stated = layout(op.shape)
    if net.spelling == "inferred":
        stated = with_extent(stated, 1, -1)
    elif net.spelling == "copied" and x.rank == len(op.shape):
        stated = tuple(0 if n == old else n for n, old in zip(stated, layout(x.shape), strict=True))
    return net.reshape(x, op.shape, stated)


@DIALECT.lowers(Flatten)
def flatten(net: Net, op: Flatten, x: Mat) -> Mat:
    shape = op.merged(x.shape)
    if (op.axis, op.end_axis) == (1, x.rank - 1):
        return net.layer("Flatten", [x], shape)
    return reshape(net, Reshape(shape), x)


@DIALECT.lowers(Unsqueeze)
def unsqueeze(net: Net, op: Unsqueeze, x: Mat) -> Mat:
    shape = (*x.shape[: op.axis], 1, *x.shape[op.axis :])
    if op.axis and 2 <= x.rank <= 4:
        return net.layer("ExpandDims", [x], shape, axes=[net.mat_axis(op.axis, len(shape))])
    return reshape(net, Reshape(shape), x)


@DIALECT.lowers(Split, spellings=["indices", "remainder"])
def split(net: Net, op: Split, x: Mat) -> list[Mat]:
    view, place = axes.along(x, op.axis)
    fields = {"slices": list(op.sizes)}
    if net.spelling == "indices" and op.points and not net.case.invalid:
        fields = {"indices": list(op.points)}
    elif net.spelling == "remainder" and not net.case.invalid:
        stated = len(list(itertools.dropwhile(op.sizes[-1].__eq__, reversed(op.sizes))))
        fields = {"slices": [*op.sizes[:stated], *[UNSET] * (len(op.sizes) - stated)]}
    shapes = [with_extent(view.shape, place, size) for size in op.sizes]
    parts = net.fork("Slice", [view], shapes, (), axis=net.mat_axis(place, view.rank), **fields)
    return [y.view(*with_extent(x.shape, op.axis, y.shape[place])) for y in parts]


@DIALECT.lowers(Slice)
def slice_(net: Net, op: Slice, x: Mat) -> Mat:
    taken = {axis: range(x.shape[axis])[op.cuts(x.rank)[axis]] for axis in op.axes}
    x = axes.cut(x, {axis: (min(places), max(places) + 1) for axis, places in taken.items()})
    for axis, places in taken.items():
        if places.step < 0:
            view, place = axes.along(x, axis)
            x = view.then("Flip", axes=[net.mat_axis(place, view.rank)]).view(*x.shape)
        if abs(places.step) > 1:
            x = axes.thinned(x, axis, abs(places.step))
    return x


@DIALECT.lowers(Select)
def select(net: Net, op: Select, x: Mat) -> Mat:
    y = axes.cut(x, {op.axis: (op.index, op.index + 1)})
    shape = x.shape[: op.axis] + x.shape[op.axis + 1 :]
    if op.axis and 3 <= x.rank <= 5:
        return net.layer("Squeeze", [y], shape, axes=[net.mat_axis(op.axis, x.rank)])
    return y.view(*shape)


@DIALECT.lowers(Crop, spellings=["ranges"])
def crop(net: Net, op: Crop, x: Mat, reference: Mat) -> Mat:
    cuts = dict(enumerate(op.cuts(reference.shape), op.axis))
    # The layer takes all of a Mat's extents from the reference, so the uncut ones must be x's.
    fits = x.shape[1 : op.axis] == reference.shape[1 : op.axis]
    fits &= reference.shape[0] in (1, x.shape[0]) and net.case.inputs[1].dtype == "float32"
    if net.spelling == "ranges" or not (fits and op.axis and x.rank <= 5):
        return axes.cut(x, {axis: (cut.start, cut.stop) for axis, cut in cuts.items()})
    names = AXIS_NAMES[x.rank - 1]
    offsets = {f"{names[axis - 1]}offset": cut.start for axis, cut in cuts.items()}
    return net.layer("Crop", [x, reference], net.case.outputs[0].shape, **offsets)


@DIALECT.lowers(Repeat, spellings=["one_axis"])
def repeat(net: Net, op: Repeat, x: Mat) -> Mat:
    repeated = [axis for axis, count in enumerate(op.repeats) if count > 1]
    shape = net.case.outputs[0].shape
    if net.spelling != "one_axis" and (found := axes.exposed(x, repeated)):
        rank = found[0].rank
        repeats = list(op.repeats[1 - rank :])
        return net.layer("Tile", found[:1], (1, *shape)[-rank:], repeats=repeats).view(*shape)
    for axis in repeated:
        view, place = axes.along(x, axis)
        grown = with_extent(view.shape, place, shape[axis])
        y = net.layer("Tile", [view], grown, axis=place - 1, tiles=op.repeats[axis])
        x = y.view(*with_extent(x.shape, axis, shape[axis]))
    return x


@DIALECT.lowers(Pad)
def pad(net: Net, op: Pad, x: Mat) -> Mat:
    if op.mode == "circular":
        raise Decompose
    return axes.padded(x, op.pairs, PAD_TYPES.index(op.mode), op.value)


@DIALECT.lowers(PixelShuffle, PixelUnshuffle)
def pixel_blocks(net: Net, op: PixelBlocks, x: Mat) -> Mat:
    (n, channels, h, w), r = x.shape, op.factor
    if isinstance(op, PixelShuffle):
        kind, shape = "PixelShuffle", (n, channels // r**2, h * r, w * r)
    else:
        kind, shape = "Reorg", (n, channels * r**2, h // r, w // r)
    return net.layer(kind, [x], shape, factor=r, mode=op.mode == "DCR")


@DIALECT.lowers(Embed)
def embed(net: Net, op: Embed, indices: Mat, table: Mat, *bias: Mat) -> Mat:
    words = net.indices(indices if indices.rank == 2 else indices.view(1, indices.size), "int32")
    y = net.layer(
        "Embed",
        [words],
        (*words.shape, table.shape[1]),
        num_output=table.shape[1],
        input_dim=table.shape[0],
        bias_term=len(bias),
        weight_data_size=table.size,
        weights=[RAW_FLOAT32, *(blob.stored() for blob in (table, *bias))],
    )
    return y.view(*indices.shape, table.shape[1])


@DIALECT.lowers(OneHot)
def one_hot(net: Net, op: OneHot, indices: Mat) -> Mat:
    indices = net.indices(indices)
    if op.outside == "wrap":
        indices += (1 - indices.above(-0.5)) * op.depth
    before, after = indices.shape[: op.axis], indices.shape[op.axis :]
    classes = net.constant(np.arange(op.depth)).view(1, 1, op.depth, 1)
    distances = abs(indices.view(1, math.prod(before), 1, math.prod(after)) - classes)
    cold = distances.above(0.5).view(distances.size)
    return axes.chosen(cold, op.off, op.on).view(*before, op.depth, *after)


DIALECT.says(Permute, lambda net, op, x: axes.transposed(x, op.order))
