"""Pooling, resizing, sampling, folding and boxes in MindSpore."""

import math

import numpy as np

from opparity.harness.dialects.calls import Symbol, block_geometry
from opparity.harness.dialects.dialect import PLAIN, only_if
from opparity.harness.dialects.mindspore.builder import (
    DIALECT,
    FUNCTION,
    MindSporeBuilder,
    paired,
    widened,
)
from opparity.harness.dialects.mindspore.convolution import SAME, VALID, pads_same
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.interpolate import CUBIC_A, Interpolate
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool, Pool
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import Fold, MaxUnpool, Unfold
from opparity.ops.tensor import Shape

EXPLICIT = "explicit_pads"
"""The 3-D primitive, the only one that takes pads and `ceil_mode`."""

ARGMAX = "argmax"
FIXED_SIZE = "fixed_size"
DIALECT.cannot_express(
    NonMaxSuppression, reason="MindSpore's NMSWithMask only marks the sorted boxes of one class"
)


def pad_mode(b: MindSporeBuilder, op: Pool) -> str | None:
    """The 2-D primitives' word for the padding, where the spelling asks for them."""
    if b.spelling == SAME:
        only_if(pads_same(op.window, b.shape[2:]) and not op.ceil)
        return SAME
    return VALID if b.spelling == PLAIN and not any(op.pads) and not op.ceil else None


def by_mode(b: MindSporeBuilder, name: str, op: Pool, mode: str, x: Symbol) -> Symbol:
    rank = max(len(op.kernel), 2)
    keywords = {"count_include_pad": False} if (name, rank) == ("AvgPool", 3) else {}
    primitive = getattr(b.ops, name + "3D" * (rank == 3))
    pool = primitive(widened(op.kernel, rank), widened(op.strides, rank), mode, **keywords)
    return b.lowered(pool(b.raised(x, b.shape, rank)), rank)


def has_wide_pads(op: Pool) -> bool:
    """The primitives take no two pads that add up to more than the kernel."""
    return any(sum(pair) > k for pair, k in zip(op.window.pad_pairs, op.kernel, strict=True))


def padded(b: MindSporeBuilder, op: Pool, x: Symbol, value: float) -> tuple[Symbol, Shape]:
    """x with all that the windows reach around it, and its shape."""
    b.composed = True
    pairs = op.floor_window(b.shape[2:]).pad_pairs
    extents = (n + sum(pair) for n, pair in zip(b.shape[2:], pairs, strict=True))
    x = b.ops.pad(x, [pad for pair in pairs[::-1] for pad in pair], value=value)
    return x, (*b.shape[:2], *extents)


def by_pads(b: MindSporeBuilder, name: str, op: Pool, x: Symbol, **keywords: object) -> Symbol:
    shape, pads, ceil = b.shape, op.pads, op.ceil
    if has_wide_pads(op):
        x, shape = padded(b, op, x, -math.inf if name == "MaxPool" else 0.0)
        pads, ceil = (), False
    pool = getattr(b.ops, f"{name}3D")(
        widened(op.kernel, 3), widened(op.strides, 3), "pad", paired(pads, 3), ceil, **keywords
    )
    return b.lowered(pool(b.raised(x, shape, 3)), 3)


@DIALECT.lowers(MaxPool, spellings=[SAME, EXPLICIT, ARGMAX])
def max_pool(b: MindSporeBuilder, op: MaxPool, x: Symbol) -> Symbol | list[Symbol]:
    if op.indices or max(op.dilations) > 1:
        only_if(b.spelling not in (SAME, EXPLICIT))
    elif b.spelling != ARGMAX:
        mode = pad_mode(b, op)
        return by_mode(b, "MaxPool", op, mode, x) if mode else by_pads(b, "MaxPool", op, x)
    rank, ceil = max(len(op.kernel), 2), op.ceil
    pads, shape = op.pads[: len(op.kernel)], b.shape
    if op.pads != pads * 2 or any(2 * p > k for p, k in zip(pads, op.kernel, strict=True)):
        only_if(not op.indices, "MindSpore gives indices only with equal pads of half a kernel")
        x, shape = padded(b, op, x, -math.inf)
        pads, ceil = (), False
    primitive = b.ops.MaxPoolWithArgmaxV2 if rank == 2 else b.ops.MaxPool3DWithArgmax
    pool = primitive(
        widened(op.kernel, rank),
        widened(op.strides, rank),
        widened(pads, rank, 0),
        widened(op.dilations, rank),
        ceil,
    )
    outputs = pool(b.raised(x, shape, rank))
    return [b.lowered(outputs[index], rank) for index in range(1 + op.indices)]


@DIALECT.lowers(AvgPool, spellings=[SAME, EXPLICIT])
def avg_pool(b: MindSporeBuilder, op: AvgPool, x: Symbol) -> Symbol:
    if mode := pad_mode(b, op):
        only_if(op.divisor == "input" or not any(op.pads))
        return by_mode(b, "AvgPool", op, mode, x)
    if has_wide_pads(op):
        counts = b.floats(op.counts(b.shape[2:], op.divisor))
        return b.ops.RealDiv()(by_pads(b, "AvgPool", op, x, divisor_override=1), counts)
    if op.divisor == "kernel":
        return by_pads(b, "AvgPool", op, x, divisor_override=math.prod(op.kernel))
    return by_pads(b, "AvgPool", op, x, count_include_pad=op.divisor == "padded")


@DIALECT.lowers(LpPool)
def lp_pool(b: MindSporeBuilder, op: LpPool, x: Symbol) -> Symbol:
    rank = len(op.kernel)
    if op.p % 2:
        b.composed, x = True, b.ops.Abs()(x)
    if rank < 3 and not any(op.pads):
        window = (op.kernel, op.strides) if rank == 2 else (*op.kernel, *op.strides)
        return b.name(f"ops.lp_pool{rank}d")(x, op.p, *window, op.ceil)
    b.composed = True
    sums = by_pads(b, "AvgPool", op, b.ops.Pow()(x, op.p), divisor_override=1)
    return b.ops.Pow()(sums, 1 / op.p)


@DIALECT.lowers(AdaptiveAvgPool, AdaptiveMaxPool, spellings=[FUNCTION])
def adaptive_pool(b: MindSporeBuilder, op: AdaptivePool, x: Symbol) -> Symbol:
    if b.spelling == FUNCTION:
        only_if(len(op.sizes) == 1 and b.shape[2] % op.sizes[0] == 0)
        return b.name(f"ops.{op.name}1d")(x, *op.sizes)
    rank = max(len(op.sizes), 2)
    function = getattr(b.ops, f"{op.name}{rank}d")
    return b.lowered(function(b.raised(x, b.shape, rank), widened(op.sizes, rank)), rank)


@DIALECT.lowers(Interpolate, spellings=[FUNCTION, FIXED_SIZE])
def interpolate(b: MindSporeBuilder, op: Interpolate, x: Symbol) -> Symbol:
    sizes = op.extents(b.shape[2:])
    if op.mode == "area":
        only_if(b.spelling == PLAIN)
        return adaptive_pool(b, AdaptiveAvgPool(sizes), x)
    corners = op.coordinates == "align_corners"
    centred = op.coordinates in ("half_pixel", "pytorch_half_pixel")
    only_if(
        op.coordinates != "pytorch_half_pixel" or 1 not in sizes,
        "MindSpore has no pytorch_half_pixel coordinates",
    )
    only_if(
        op.mode != "nearest" or op.rounding == ("half_up" if corners or centred else "floor"),
        f"MindSpore does not round {op.coordinates} coordinates by {op.rounding}",
    )
    only_if(op.cubic_a == CUBIC_A, f"MindSpore's cubic kernel has a = {CUBIC_A}")
    if len(sizes) == 3:
        only_if(b.spelling == PLAIN)
        return resize_volume(b, op, x, corners, centred)
    only_if(
        corners or not op.facts(b.case.inputs)["truncated"],
        "MindSpore resizes one or two axes by sizes only, and the scales are not their ratio",
    )
    if b.spelling == FUNCTION:
        return by_function(b, op, x, corners, centred)
    if b.spelling == FIXED_SIZE:
        only_if(op.mode == "nearest" and len(sizes) == 2 and not centred)
        return b.ops.ResizeNearestNeighbor(sizes, corners)(x)
    if op.mode == "linear" and len(sizes) == 1 and (corners or centred):
        return b.ops.ResizeLinear1D("align_corners" if corners else "half_pixel")(x, sizes)
    name = {"nearest": "NearestNeighborV2", "linear": "BilinearV2", "cubic": "Bicubic"}[op.mode]
    resize = getattr(b.ops, f"Resize{name}")(align_corners=corners, half_pixel_centers=centred)
    return b.lowered(resize(b.raised(x, b.shape, 2), widened(sizes, 2)), 2)


def resize_volume(
    b: MindSporeBuilder, op: Interpolate, x: Symbol, corners: bool, centred: bool
) -> Symbol:
    only_if(
        op.mode == ("linear" if corners or centred else "nearest"),
        f"MindSpore has no 3-D {op.mode} resize with {op.coordinates} coordinates",
    )
    resize = (
        b.ops.UpsampleTrilinear3D(corners) if op.mode == "linear" else b.ops.UpsampleNearest3D()
    )
    return resize(x, op.sizes or None, op.scales or None)


def by_function(
    b: MindSporeBuilder, op: Interpolate, x: Symbol, corners: bool, centred: bool
) -> Symbol:
    sizes = op.extents(b.shape[2:])
    if op.mode == "nearest":
        only_if(not corners)
        return b.ops.interpolate(x, sizes, mode="nearest-exact" if centred else "nearest")
    only_if((corners or centred) and (len(sizes) == 2 or op.mode == "linear"))
    mode = "bi" * (len(sizes) == 2) + op.mode
    return b.ops.interpolate(x, sizes, mode=mode, align_corners=corners)


@DIALECT.lowers(GridSample)
def grid_sample(b: MindSporeBuilder, op: GridSample, x: Symbol, grid: Symbol) -> Symbol:
    only_if(op.mode != "cubic", "MindSpore samples no grid by cubic interpolation")
    mode = "bilinear" if op.mode == "linear" else op.mode
    return b.ops.grid_sample(x, grid, mode, op.padding, op.align_corners)


@DIALECT.lowers(AffineGrid)
def affine_grid(b: MindSporeBuilder, op: AffineGrid, theta: Symbol) -> Symbol:
    return b.ops.affine_grid(theta, (b.shape[0], 1, *op.sizes), op.align_corners)


@DIALECT.lowers(Fold)
def fold(b: MindSporeBuilder, op: Fold, x: Symbol) -> Symbol:
    return b.ops.fold(x, b.ms.Tensor(op.sizes, b.ms.int32), *block_geometry(op))


@DIALECT.lowers(MaxUnpool)
def max_unpool(b: MindSporeBuilder, op: MaxUnpool, x: Symbol, indices: Symbol) -> Symbol:
    usual = op.usual_sizes(b.shape)
    fits = len(usual) <= 3 and (np.abs(np.subtract(op.sizes, usual)) < op.kernel).all()
    only_if(fits, "MindSpore unpools up to three axes, to within a stride of the usual size")
    if op.whole:
        b.composed, indices = True, indices - b.constant(op.starts(b.shape))
    function = b.name(f"ops.max_unpool{len(usual)}d")
    kernel = op.kernel if len(usual) > 1 else op.kernel[0]
    return function(x, indices, kernel, output_size=b.case.outputs[0].shape)


@DIALECT.lowers(RoiAlign)
def roi_align(
    b: MindSporeBuilder, op: RoiAlign, x: Symbol, regions: Symbol, *images: Symbol
) -> Symbol:
    only_if(not op.aligned, "MindSpore's ROIAlign has no shift by half a pixel")
    only_if(op.samples, "MindSpore's ROIAlign does not say what a sample_num of 0 means")
    column = (b.case.inputs[1].shape[0], 1)
    dtype = b.dtype(b.case.precision)
    chosen = images[0].astype(dtype) if images else b.ops.zeros(column, dtype)
    rows = b.ops.cat([b.reshape(chosen, column), regions], 1)
    return b.ops.ROIAlign(*op.sizes, op.scale, op.samples, 0)(x, rows)


@DIALECT.lowers(FractionalMaxPool)
def fractional_max_pool(
    b: MindSporeBuilder, op: FractionalMaxPool, x: Symbol, numbers: Symbol
) -> Symbol:
    return b.ops.fractional_max_pool2d(x, op.kernel, op.sizes, _random_samples=numbers)


DIALECT.says(Unfold, lambda b, op, x: b.ops.unfold(x, *block_geometry(op)))
