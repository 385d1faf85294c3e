"""ncnn's arithmetic, reductions and data movement."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from opparity.harness.formats.ncnn import (
    AXIS_NAMES,
    BINARY_OPS,
    REDUCERS,
    REDUCTIONS,
    UNARY_OPS,
    UNSET,
)
from opparity.harness.readers.param.ncnn_fields import NcnnLayer, Rule
from opparity.harness.readers.param.operations import arithmetic, flip, function, reshape, split_at
from opparity.harness.readers.param.step import Operand, Operation, need, require
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.operator import Operator
from opparity.ops.reductions import reduce
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.reshaping import Flatten, Permute, Reshape
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Slice, Split
from opparity.ops.spatial.pixel_shuffle import PixelBlocks, PixelShuffle, PixelUnshuffle
from opparity.ops.tensor import Tensor, with_extent
from opparity.ops.unary.glu import GLU

TOO_OLD = "ncnn refuses it as too old: its axes count the batch"


def unary_op(layer: NcnnLayer) -> Operation:
    return function(layer.choice("op_type", UNARY_OPS), layer.x)


def binary_op(layer: NcnnLayer, operands: Sequence[Tensor]) -> Operation:
    scalar = [layer.real("b", 0)] if layer.integer("with_scalar") else []
    both: list[Tensor | float] = [*operands, *scalar]
    need(len(both) == 2, "has not two operands")
    name = layer.choice("op_type", BINARY_OPS)
    need("remainder" not in name, "no operator computes C's remainder, as ncnn does")
    return arithmetic(name, *both)


def aligned(operands: Sequence[Operand]) -> list[Operand]:
    """A Mat of fewer axes lines up with the other's outer ones; a vector that cannot is a row."""
    widest = max((tensor.shape for tensor in operands), key=len, default=())

    def align(tensor: Operand) -> Operand:
        (batch, *mat), ones = tensor.shape, [1] * (len(widest) - tensor.rank)
        row = len(mat) == 1 and mat[0] != widest[1]
        return tensor.view(batch, *ones, *mat) if row else tensor.view(batch, *mat, *ones)

    return [align(tensor) for tensor in operands]


def pixel_blocks(kind: type[PixelBlocks], layer: NcnnLayer) -> Operation:
    op = kind(layer.integer("factor", 1), "DCR" if layer.integer("mode") else "CRD")
    return Operation(op, [layer.image(2)])


def reshape_(layer: NcnnLayer) -> Operation:
    batch, *mat = layer.x.shape
    stated = tuple(itertools.takewhile(UNSET.__ne__, (layer.integer(n, UNSET) for n in "whcd")))
    target = [stated["whcd".index(name)] for name in AXIS_NAMES.get(len(stated), "")]
    if layer.has("shape_expr"):
        target = list(layer.sizes("shape_expr")[::-1])
    is_batched = any(layer.integer(name, 233) != 233 for name in ("batch_in", "batch_out"))
    need(not is_batched, "moves the batch axis as it reshapes")
    need(len(target) in AXIS_NAMES, "has no target shape")
    old = dict(zip(AXIS_NAMES[len(mat)], mat, strict=True))
    named = zip(AXIS_NAMES[len(target)], target, strict=True)
    step = reshape(layer.x, [batch, *(n or old.get(name, 1) for name, n in named)])
    untested = "moves axes as it reshapes" if layer.integer("permute") else ""
    return dataclasses.replace(step, untested=untested)


def squeeze(layer: NcnnLayer) -> Operator:
    batch, *mat = layer.x.shape
    flagged = [axis for axis, name in enumerate(AXIS_NAMES[len(mat)]) if layer.integer(name)]
    axes = {layer.tensor_axis(axis) for axis in layer.integers("axes") or flagged}
    kept = [n for axis, n in enumerate(mat, 1) if n > 1 or axis not in axes]
    return Reshape((batch, *(kept or [1])))


def expand_dims(layer: NcnnLayer) -> Operator:
    shape, axes = list(layer.x.shape), layer.integers("axes")
    rank = len(shape) + len(axes)
    need(axes and rank <= 5, "names no axes, or too many")
    for axis in sorted(layer.tensor_axis(axis, rank) for axis in axes):
        shape.insert(axis, 1)
    return Reshape(tuple(shape))


def permute(layer: NcnnLayer) -> Operator:
    orders = list(itertools.permutations(range(1, layer.x.rank)))
    return Permute((0, *layer.choice("order_type", orders)))


def slice_(layer: NcnnLayer) -> Operation:
    x, axis = layer.x, layer.axis()
    if layer.has("indices"):
        return split_at(x, axis, layer.integers("indices"))
    stated, left, sizes = layer.integers("slices"), x.shape[axis], []
    for position, size in enumerate(stated):
        sizes.append(left // (len(stated) - position) if size == UNSET else size)
        left -= sizes[-1]
    op = Split(axis, tuple(sizes))
    if left > 0:
        covered = with_extent(x.shape, axis, sum(sizes))
        return Operation(op, [covered], untested="its slices do not cover its input")
    return Operation(op, [x])


def crop(layer: NcnnLayer) -> Operator:
    _, *mat = layer.x.shape
    by_expression = layer.has("starts_expr")
    if by_expression or layer.has("starts"):
        firsts, lasts, stated = (
            layer.sizes(f"{name}_expr") if by_expression else layer.integers(name)
            for name in ("starts", "ends", "axes")
        )
        axes = [layer.tensor_axis(axis) for axis in stated or range(len(mat))]
        starts = [0 if start == UNSET else start for start in firsts]
        ends = [max(mat) if end in (0, UNSET) else end for end in lasts]
        return Slice(tuple(axes), tuple(starts), tuple(ends))
    names, (_, *reference) = AXIS_NAMES[len(mat)], layer.inputs[-1].shape
    starts = [layer.integer(f"{name}offset") for name in names]
    need(min(starts) >= 0 and len(reference) == len(mat), "takes its bounds from another layer")
    ends = [start + n for start, n in zip(starts, reference, strict=True)]
    if len(layer.inputs) == 1:
        for axis, name in enumerate(names):
            last, size = mat[axis] - layer.integer(f"{name}offset2"), layer.integer(f"out{name}")
            ends[axis] = last if size == UNSET else min(last, starts[axis] + size)
    return Slice(tuple(range(1, len(mat) + 1)), tuple(starts), tuple(ends))


def padding(layer: NcnnLayer) -> Operation:
    rank = min(layer.x.rank - 1, 3)
    before, after = (
        (0,) * (layer.x.rank - rank) + layer.per_axis(side, rank, 0, linked=False)
        for side in ("before", "after")
    )
    mode = layer.choice("type", range(3))
    op = Pad(before + after, ("constant", "replicate", "reflect")[mode], layer.real("value", 0))
    untested = "pads each channel with a value of its own" if layer.integer("per_channel") else ""
    return Operation(op, [layer.x], untested=untested)


def tile(layer: NcnnLayer) -> Operation | Operator:
    x, repeats = layer.x, layer.integers("repeats")
    if not repeats:
        return Repeat(with_extent((1,) * x.rank, layer.axis(), layer.integer("tiles", 1)))
    need(len(repeats) < 5 and (x.rank, len(repeats)) != (4, 4), "adds axes as it repeats")
    x = x.view(x.shape[0], *[1] * (len(repeats) + 1 - x.rank), *x.shape[1:])
    return Operation(Repeat((1,) * (x.rank - len(repeats)) + repeats), [x])


def shuffle_channel(layer: NcnnLayer) -> Operator:
    x, groups = layer.x, layer.integer("group", 1)
    need(x.rank >= 4 and groups > 0, "has no channels or no groups")
    if layer.integer("reverse") and x.shape[1] % groups == 0:
        groups = x.shape[1] // groups
    return ChannelShuffle(groups)


def softmax(layer: NcnnLayer) -> Operator:
    require(layer.integer("fixbug0") or not layer.integer("axis"), TOO_OLD)
    return Softmax(layer.axis())


def reduction(layer: NcnnLayer) -> Operation:
    x, name = layer.x, layer.choice("operation", REDUCTIONS)
    require(layer.integer("fixbug0") or not layer.has("axes"), TOO_OLD)
    stated = range(x.rank - 1) if layer.integer("reduce_all", 1) else layer.integers("axes")
    axes, keep = tuple(map(layer.tensor_axis, stated)), bool(layer.integer("keepdims"))
    op = REDUCERS.get(name, reduce.ReduceSum)(axes, keep, layer.real("coeff", 1))
    step = Operation(op, [x], untested="" if name in REDUCERS else f"no operator reduces by {name}")
    # A Mat has at least one axis.
    emptied = len(axes) == x.rank - 1 and not keep
    return dataclasses.replace(step, result=(x.shape[0], 1)) if emptied else step


def eltwise(layer: NcnnLayer) -> Operation:
    operation = layer.choice("op_type", range(3))
    coefficients = layer.reals("coeffs") if operation == 1 else ()
    return Operation(Eltwise(("prod", "sum", "max")[operation], coefficients), layer.inputs)


RULES: Mapping[str, Rule] = {
    "GLU": lambda layer: GLU(layer.axis()),
    "Flatten": lambda layer: Flatten(1),
    "Squeeze": squeeze,
    "ExpandDims": expand_dims,
    "Permute": permute,
    "Crop": crop,
    "Flip": lambda layer: flip(layer.x, tuple(map(layer.tensor_axis, layer.integers("axes")))),
    "PixelShuffle": lambda layer: pixel_blocks(PixelShuffle, layer),
    "Reorg": lambda layer: pixel_blocks(PixelUnshuffle, layer),
    "Reshape": reshape_,
    "Slice": slice_,
    "Padding": padding,
    "Tile": tile,
    "UnaryOp": unary_op,
    "BinaryOp": lambda layer: binary_op(layer, aligned(layer.inputs)),
    "Eltwise": eltwise,
    "Concat": lambda layer: Operation(Concat(layer.axis()), layer.inputs),
    "ShuffleChannel": shuffle_channel,
    "Softmax": softmax,
    "Reduction": reduction,
}
