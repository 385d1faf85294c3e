"""Pooling, resizing, sampling and boxes in Relay."""

import math
from fractions import Fraction

import numpy as np

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose, Unsupported, only_if
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import MaxUnpool
from opparity.ops.tensor import Shape
from opparity.ops.windows import Window

ROUNDINGS = {"half_down": "round_prefer_floor", "half_up": "round_prefer_ceil"}
LARGEST_DENOMINATOR = 20
WITHOUT_CSE = "without_cse"
"""Leaves out the pass after which LLVM rejects these kernels, so that their values are judged."""
DIALECT.cannot_express(FractionalMaxPool, reason="Relay has no pool with uneven steps")
DIALECT.cannot_express(CtcLoss, reason="Relay has no CTC loss")


def pool(b: RelayBuilder, kind: str, x: Symbol, window: Window, **flags: bool) -> Symbol:
    function = b.name(f"relay.nn.{kind}_pool{len(window.kernel)}d")
    return function(x, window.kernel, window.strides, window.dilations, window.pads, **flags)


def kernel_means(b: RelayBuilder, x: Symbol, window: Window) -> Symbol:
    """Each window's sum over the whole kernel's size."""
    return pool(b, "avg", x, window, count_include_pad=True)


@DIALECT.lowers(MaxPool)
def max_pool(b: RelayBuilder, op: MaxPool, x: Symbol) -> list[Symbol]:
    if not op.indices or b.case.invalid:
        return [pool(b, "max", x, op.window, ceil_mode=op.ceil)]
    b.composed = True
    spatial = b.shape[2:]
    window = op.floor_window(spatial)
    y = pool(b, "max", x, window)
    places = b.relay.arange(*(b.number(n, "int64") for n in (0, math.prod(spatial), 1)), "int64")
    places = b.nn.pad(b.relay.reshape(places, spatial), window.pad_pairs)
    padded = b.nn.pad(x, [(0, 0), (0, 0), *window.pad_pairs], -math.inf)
    found = b.number(0, "int64")
    for cuts in window.cuts(window.positions(spatial)):
        bounds = list(zip(*((cut.start, cut.stop, cut.step) for cut in cuts), strict=True))
        tap = b.relay.strided_slice(padded, *bounds, list(range(2, len(b.shape))))
        found = b.relay.where(b.relay.equal(tap, y), b.relay.strided_slice(places, *bounds), found)
    return [y, found]


@DIALECT.lowers(AvgPool, rare=True)
def avg_pool(b: RelayBuilder, op: AvgPool, x: Symbol) -> Symbol:
    if op.divisor == "kernel":
        return kernel_means(b, x, op.floor_window(b.shape[2:]))
    return pool(b, "avg", x, op.window, ceil_mode=op.ceil, count_include_pad=op.divisor == "padded")


@DIALECT.lowers(LpPool, rare=True)
def lp_pool(b: RelayBuilder, op: LpPool, x: Symbol) -> Symbol:
    b.composed = True
    powers = b.relay.power(b.relay.abs(x), b.number(op.p))
    sums = kernel_means(b, powers, op.floor_window(b.shape[2:])) * b.number(math.prod(op.kernel))
    return b.relay.power(sums, b.number(1 / op.p))


@DIALECT.lowers(AdaptiveMaxPool, AdaptiveAvgPool)
def adaptive_pool(b: RelayBuilder, op: AdaptivePool, x: Symbol) -> Symbol:
    kind = "max" if isinstance(op, AdaptiveMaxPool) else "avg"
    if op.sizes == (1, 1):
        return b.name(f"relay.nn.global_{kind}_pool2d")(x)
    return b.name(f"relay.nn.adaptive_{kind}_pool{len(op.sizes)}d")(x, op.sizes)


def leave_out_cse(b: RelayBuilder) -> None:
    if b.spelling == WITHOUT_CSE:
        b.left_out = ["tir.CommonSubexprElimTIR"]


@DIALECT.lowers(Interpolate, spellings=["upsampling", WITHOUT_CSE])
def interpolate(b: RelayBuilder, op: Interpolate, x: Symbol) -> Symbol:
    sizes = op.extents(b.shape[2:])
    if op.mode in ("linear", "cubic"):
        leave_out_cse(b)
    if op.mode == "area":
        return adaptive_pool(b, AdaptiveAvgPool(sizes), x)
    if op.facts(b.case.inputs)["truncated"] and op.coordinates != "align_corners":
        return resize_by_scale(b, op, x, sizes)
    is_upsampling = (op.mode, op.coordinates, op.rounding) == ("nearest", "asymmetric", "floor")
    if b.spelling == "upsampling" and is_upsampling and len(op.scales) == 2:
        return b.nn.upsampling(x, *op.scales)
    return resize(b, op, x, sizes)


def resize(b: RelayBuilder, op: Interpolate, x: Symbol, sizes: Shape) -> Symbol:
    return b.name(f"relay.image.resize{len(sizes)}d")(
        x,
        sizes,
        method="nearest_neighbor" if op.mode == "nearest" else op.mode,
        coordinate_transformation_mode=op.coordinates,
        rounding_method=ROUNDINGS.get(op.rounding, op.rounding),
        cubic_alpha=op.cubic_a,
    )


def resize_by_scale(b: RelayBuilder, op: Interpolate, x: Symbol, sizes: Shape) -> Symbol:
    """Relay steps by the ratio of the extents, so repeat x's edge until that is the scale."""
    b.composed = True
    ratios = [Fraction(scale).limit_denominator(LARGEST_DENOMINATOR) for scale in op.scales]
    if any(np.float32(r) != np.float32(s) for r, s in zip(ratios, op.scales, strict=True)):
        raise Unsupported(
            "Relay steps by the ratio of the extents, and the scale is no small ratio"
        )
    if op.coordinates == "pytorch_half_pixel" and 1 in sizes:
        raise Unsupported("Relay steps by the ratio of the extents, which one output cannot keep")
    axes = list(zip(b.shape[2:], ratios, strict=True))
    pads = [(0, -extent % ratio.denominator) for extent, ratio in axes]
    padded = b.nn.pad(x, [(0, 0), (0, 0), *pads], pad_mode="edge")
    # Fused, the two would share the source coordinate: see the divergence debug-info-refused.
    padded = b.relay.annotation.stop_fusion(padded)
    larger = tuple(ratio.numerator * -(-extent // ratio.denominator) for extent, ratio in axes)
    y = resize(b, op, padded, larger)
    return b.relay.strided_slice(y, [0] * len(b.shape), b.shape[:2] + sizes)


def counting(b: RelayBuilder, shape: Shape, step: int = 1) -> Symbol:
    limits = [b.number(n, "int64") for n in (0, math.prod(shape) * step, step)]
    return b.relay.reshape(b.relay.arange(*limits, dtype="int64"), shape)


@DIALECT.lowers(GridSample)
def grid_sample(b: RelayBuilder, op: GridSample, x: Symbol, grid: Symbol) -> Symbol:
    rank, mode = len(b.shape), op.mode if op.mode == "nearest" else f"bi{op.mode}"
    planes = b.relay.transpose(grid, (0, rank - 1, *range(1, rank - 1)))
    layout = "NCHW" if rank == 4 else "NCDHW"
    return b.relay.image.grid_sample(x, planes, mode, layout, op.padding, op.align_corners)


@DIALECT.lowers(AffineGrid)
def affine_grid(b: RelayBuilder, op: AffineGrid, theta: Symbol) -> Symbol:
    if len(op.sizes) > 2 or not op.align_corners:
        raise Decompose
    return b.relay.transpose(b.relay.image.affine_grid(theta, op.sizes), (0, 2, 3, 1))


@DIALECT.lowers(MaxUnpool)
def max_unpool(b: RelayBuilder, op: MaxUnpool, x: Symbol, indices: Symbol) -> Symbol:
    b.composed, y, places = True, b.case.outputs[0], b.relay.cast(indices, "int64")
    if not op.whole:
        places = places + counting(b, op.starts(b.shape).shape, math.prod(op.sizes))
    flat = (b.relay.reshape(each, (-1,)) for each in (places, x))
    return b.relay.reshape(b.relay.scatter_elements(b.filled(0, (y.size,)), *flat), y.shape)


@DIALECT.lowers(RoiAlign)
def roi_align(b: RelayBuilder, op: RoiAlign, x: Symbol, regions: Symbol, *images: Symbol) -> Symbol:
    only_if(not op.aligned, "Relay's roi_align widens every region to a pixel, so none is aligned")
    column = (b.case.inputs[1].shape[0], 1)
    chosen = b.relay.cast(images[0], b.case.precision) if images else b.filled(0, column)
    rows = b.relay.concatenate([b.relay.reshape(chosen, column), regions], 1)
    return b.relay.vision.roi_align(x, rows, op.sizes, op.scale, op.samples or -1)


@DIALECT.lowers(NonMaxSuppression)
def non_max_suppression(
    b: RelayBuilder, op: NonMaxSuppression, boxes: Symbol, scores: Symbol
) -> Symbol:
    if op.centred:
        b.composed, halves = True, b.relay.split(boxes, 2, 2)
        centres, reach = halves[0], halves[1] * b.number(0.5)
        boxes = b.relay.concatenate([centres - reach, centres + reach], 2)
    least = float(np.finfo(np.float32).min) if op.least_score is None else op.least_score
    limits = b.number(op.limit, "int64"), b.number(op.overlap), b.number(least)
    made = b.relay.vision.all_class_non_max_suppression(boxes, scores, *limits)
    # The rows past the count that it gives are undefined.
    count = b.case.outputs[0].shape[0]
    is_kept = b.relay.less(counting(b, (count, 1)), made[1])
    rows = b.relay.strided_slice(made[0], [0, 0], [count, 3])
    return b.relay.where(is_kept, rows, b.number(-1, "int64"))
