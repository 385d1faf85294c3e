"""ncnn's activations, arithmetic, reductions and data movement."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

from opparity.harness.formats.ncnn import (
    AXIS_NAMES,
    BINARY_OPS,
    REDUCTIONS,
    UNARY_OPS,
    UNSET,
)
from opparity.harness.readers.param.ncnn_fields import NcnnLayer
from opparity.harness.readers.param.operations import arithmetic, function, reshape, split_at
from opparity.harness.readers.param.pnnx_tensors import LARGEST
from opparity.harness.readers.param.step import Blob, Step, need
from opparity.ops import piecewise, reduce, smooth, unary
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.dropout import Dropout
from opparity.ops.eltwise import Eltwise
from opparity.ops.extending import Pad, Repeat
from opparity.ops.glu import GLU
from opparity.ops.operator import Operator
from opparity.ops.pixel_shuffle import PixelBlocks, PixelShuffle, PixelUnshuffle
from opparity.ops.power import Power
from opparity.ops.reshaping import Flatten, Permute, Reshape
from opparity.ops.slicing import Slice, Split
from opparity.ops.softmax import Softmax
from opparity.ops.tensor import Tensor, with_extent

REDUCERS: Mapping[str, type[reduce.Reduction]] = {
    "sum": reduce.ReduceSum,
    "asum": reduce.ReduceAsum,
    "l1": reduce.ReduceAsum,
    "sumsq": reduce.ReduceSumsq,
    "mean": reduce.ReduceMean,
    "max": reduce.ReduceMax,
    "logsumexp": reduce.ReduceLogsumexp,
}
TOO_OLD = "ncnn refuses it as too old: its axes count the batch"


def unary_op(layer: NcnnLayer) -> Step:
    return function(layer.choice("op_type", UNARY_OPS), layer.x)


def binary_op(layer: NcnnLayer, operands: Sequence[Tensor]) -> Step:
    scalar = [layer.real("b", 0)] if layer.integer("with_scalar") else []
    both: list[Tensor | float] = [*operands, *scalar]
    need(len(both) == 2, "has not two operands")
    return arithmetic(layer.choice("op_type", BINARY_OPS), *both)


def aligned(operands: Sequence[Blob]) -> list[Blob]:
    """A Mat of fewer axes lines up with the other's outer ones; a vector that cannot is a row."""
    widest = max((tensor.shape for tensor in operands), key=len, default=())

    def align(tensor: Blob) -> Blob:
        (batch, *mat), ones = tensor.shape, [1] * (len(widest) - tensor.rank)
        row = len(mat) == 1 and mat[0] != widest[1]
        return tensor.view(batch, *ones, *mat) if row else tensor.view(batch, *mat, *ones)

    return [align(tensor) for tensor in operands]


def with_defaults(op: Operator, **defaults: float) -> Callable[[NcnnLayer], Operator]:
    """For a layer that is the operator only while these fields keep these values."""

    def read(layer: NcnnLayer) -> Operator:
        for name, value in defaults.items():
            same = math.isclose(layer.real(name, value), value, rel_tol=1e-4)
            need(same, f"no operator computes it with this {name}")
        return op

    return read


def hard_swish(layer: NcnnLayer) -> Operator:
    need(layer.has("alpha"), "no operator computes it with this alpha")
    return with_defaults(piecewise.HardSwish(), alpha=1 / 6, beta=0.5)(layer)


def shrink(layer: NcnnLayer) -> Operator:
    return with_defaults(piecewise.HardShrink(layer.real("lambd", 0.5)), bias=0)(layer)


def dropout(layer: NcnnLayer) -> Operator:
    factor = layer.real("scale", 1)
    return Dropout() if factor == 1 else Power(scale=factor)


def pixel_blocks(kind: type[PixelBlocks], layer: NcnnLayer) -> Operator:
    return kind(layer.integer("factor", 1), "DCR" if layer.integer("mode") else "CRD")


def reshape_(layer: NcnnLayer) -> Operator:
    need(not layer.has("shape_expr"), "takes its shape from an expression")
    plain = (
        not layer.integer("permute") and not layer.has("batch_in") and not layer.has("batch_out")
    )
    need(plain, "moves axes as it reshapes")
    batch, *mat = layer.x.shape
    old = dict(zip(AXIS_NAMES[len(mat)], mat, strict=True))
    stated = {name: layer.integer(name, UNSET) for name in "whcd"}
    rank = len(list(itertools.takewhile(UNSET.__ne__, stated.values())))
    need(rank, "has no target shape")
    return reshape(layer.x, [batch, *(stated[n] or old.get(n, 1) for n in AXIS_NAMES[rank])]).op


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


def slice_(layer: NcnnLayer) -> Operator:
    axis = layer.axis()
    if layer.has("indices"):
        return split_at(layer.x, axis, layer.integers("indices")).op
    stated, left, sizes = layer.integers("slices"), layer.x.shape[axis], []
    for position, size in enumerate(stated):
        sizes.append(left // (len(stated) - position) if size == UNSET else size)
        left -= sizes[-1]
    need(not left, "its slices do not cover its input")
    return Split(axis, tuple(sizes))


def crop(layer: NcnnLayer) -> Operator:
    need(not layer.has("starts_expr"), "takes its bounds from an expression")
    _, *mat = layer.x.shape
    if layer.has("starts"):
        axes = [layer.tensor_axis(axis) for axis in layer.integers("axes") or range(len(mat))]
        starts = [0 if start == UNSET else start for start in layer.integers("starts")]
        ends = [max(mat) if end in (0, UNSET) else end for end in layer.integers("ends")]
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


def padding(layer: NcnnLayer) -> Operator:
    need(not layer.integer("per_channel"), "pads each channel with a value of its own")
    rank = min(layer.x.rank - 1, 3)
    before, after = (
        (0,) * (layer.x.rank - rank) + layer.per_axis(side, rank, 0, linked=False)
        for side in ("before", "after")
    )
    mode = layer.choice("type", range(3))
    return Pad(before + after, ("constant", "replicate", "reflect")[mode], layer.real("value", 0))


def tile(layer: NcnnLayer) -> Operator:
    ones = (1,) * layer.x.rank
    if repeats := layer.integers("repeats"):
        need(len(repeats) < len(ones), "adds axes as it repeats")
        return Repeat(ones[len(repeats) :] + repeats)
    return Repeat(with_extent(ones, layer.axis(), layer.integer("tiles", 1)))


ON_ONE_TENSOR: Mapping[str, Callable[[NcnnLayer], Operator]] = {
    "ReLU": lambda layer: piecewise.ReLU(layer.real("slope", 0)),
    "Clip": lambda layer: piecewise.HardTanh(
        max(layer.real("min", -LARGEST), -LARGEST), min(layer.real("max", LARGEST), LARGEST)
    ),
    "HardSigmoid": lambda layer: piecewise.HardSigmoid(
        layer.real("alpha", 0.2), layer.real("beta", 0.5)
    ),
    "HardSwish": hard_swish,
    "Shrink": shrink,
    "ELU": lambda layer: smooth.ELU(layer.real("alpha", 0.1)),
    "CELU": lambda layer: smooth.CELU(layer.real("alpha", 1)),
    "SELU": with_defaults(smooth.SELU(), alpha=smooth.SELU_ALPHA, scale=smooth.SELU_SCALE),
    "Sigmoid": with_defaults(smooth.Sigmoid()),
    "Swish": with_defaults(smooth.SiLU()),
    "TanH": with_defaults(smooth.Tanh()),
    "Softplus": with_defaults(smooth.Softplus()),
    "AbsVal": with_defaults(unary.Abs()),
    "Exp": with_defaults(unary.Exp(), base=-1, scale=1, shift=0),
    "Log": with_defaults(unary.Log(), base=-1, scale=1, shift=0),
    "Power": lambda layer: Power(
        layer.real("power", 1), layer.real("scale", 1), layer.real("shift", 0)
    ),
    "Dropout": dropout,
    "GLU": lambda layer: GLU(layer.axis()),
    "PixelShuffle": lambda layer: pixel_blocks(PixelShuffle, layer),
    "Reorg": lambda layer: pixel_blocks(PixelUnshuffle, layer),
    "Flatten": lambda layer: Flatten(1),
    "Reshape": reshape_,
    "Squeeze": squeeze,
    "ExpandDims": expand_dims,
    "Permute": permute,
    "Slice": slice_,
    "Crop": crop,
    "Padding": padding,
    "Tile": tile,
}


def shuffle_channel(layer: NcnnLayer) -> Step:
    x, groups = layer.x, layer.integer("group", 1)
    need(x.rank >= 4 and groups > 0, "has no channels or no groups")
    if layer.integer("reverse") and x.shape[1] % groups == 0:
        groups = x.shape[1] // groups
    return Step(ChannelShuffle(groups), [x], written=layer.written())


def softmax(layer: NcnnLayer) -> Step:
    need(layer.integer("fixbug0") or not layer.integer("axis"), TOO_OLD)
    return Step(Softmax(layer.axis()), [layer.x], written=layer.written())


def reduction(layer: NcnnLayer) -> Step:
    x, name = layer.x, layer.choice("operation", REDUCTIONS)
    need(name in REDUCERS, f"no operator reduces by {name}")
    need(layer.integer("fixbug0") or not layer.has("axes"), TOO_OLD)
    stated = range(x.rank - 1) if layer.integer("reduce_all", 1) else layer.integers("axes")
    axes, keep = tuple(map(layer.tensor_axis, stated)), bool(layer.integer("keepdims"))
    step = Step(REDUCERS[name](axes, keep, layer.real("coeff", 1)), [x])
    # A Mat has at least one axis.
    emptied = len(axes) == x.rank - 1 and not keep
    return dataclasses.replace(step, result=(x.shape[0], 1)) if emptied else step


def eltwise(layer: NcnnLayer) -> Step:
    operation = layer.choice("op_type", range(3))
    coefficients = layer.reals("coeffs") if operation == 1 else ()
    return Step(Eltwise(("prod", "sum", "max")[operation], coefficients), layer.inputs)


RULES: Mapping[str, Callable[[NcnnLayer], Step]] = {
    **dict.fromkeys(
        ON_ONE_TENSOR, lambda layer: Step(ON_ONE_TENSOR[layer.line.node.type](layer), [layer.x])
    ),
    "UnaryOp": unary_op,
    "BinaryOp": lambda layer: binary_op(layer, aligned(layer.inputs)),
    "Eltwise": eltwise,
    "Concat": lambda layer: Step(Concat(layer.axis()), layer.inputs, written=layer.written()),
    "ShuffleChannel": shuffle_channel,
    "Softmax": softmax,
    "Reduction": reduction,
}
