"""Pools, reductions, resizing, sampling, folding and regions."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from opparity.harness.dialects.dialect import Decompose, Unsupported, only_if
from opparity.harness.dialects.ncnn import axes
from opparity.harness.dialects.ncnn.builder import Mat, Net
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.harness.dialects.ncnn.linear import same_side
from opparity.harness.formats.ncnn import RANK_SUFFIX, REDUCERS, SAMPLE_PADDINGS, SAMPLE_TYPES
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.reductions import reduce
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.interpolate import CUBIC_A, Interpolate
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool, Pool
from opparity.ops.spatial.sampling import GridSample
from opparity.ops.spatial.unfolding import Blocks, Fold, MaxUnpool, Unfold
from opparity.ops.tensor import Shape
from opparity.ops.windows import Window

MAXIMUM, AVERAGE = 0, 1
CEIL, FLOOR, SAME_UPPER_MODE, SAME_LOWER_MODE = range(4)
SPELLINGS = ["same", "explicit_pads"]
TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
DIALECT.cannot_express(FractionalMaxPool, reason="ncnn has no pool with uneven steps")
DIALECT.cannot_express(CtcLoss, reason="ncnn has no CTC loss")
DIALECT.cannot_express(MaxUnpool, reason="no ncnn layer scatters to indices")
DIALECT.cannot_express(NonMaxSuppression, reason="ncnn suppresses only inside its detection layers")


def pooled(x: Mat, op: Pool, **fields: Any) -> Mat:
    rank, spatial = x.rank - 2, x.shape[2:]
    explicit = op.floor_window(spatial)
    pads, mode = op.pads, CEIL if op.ceil else FLOOR
    if x.net.spelling == "same":
        mode = SAME_UPPER_MODE if same_side(explicit, spatial) else SAME_LOWER_MODE
        pads = (0, 0) * rank
    elif x.net.spelling == "explicit_pads":
        pads, mode = explicit.pads, FLOOR
    return x.net.layer(
        f"Pooling{RANK_SUFFIX[rank]}",
        [x],
        (*x.shape[:2], *explicit.positions(spatial)),
        kernel=op.kernel,
        stride=op.strides,
        pad_before=pads[:rank],
        pad_after=pads[rank:],
        pad_mode=mode,
        **fields,
    )


def dilated_maximum(x: Mat, window: Window) -> Mat:
    """Pooling has no dilation: take the maximum of shifted copies, one axis at a time."""
    slack = window.slack(x.shape[2:])
    x = axes.padded(x, [(0, 0), (0, 0), *window.pad_pairs], value=float(np.finfo(np.float32).min))
    for axis, (span, dilation, stride, room) in enumerate(
        zip(window.spans, window.dilations, window.strides, slack, strict=True), 2
    ):
        taps = (axes.cut(x, {axis: (at, at + room + 1)}) for at in range(0, span, dilation))
        x = axes.thinned(functools.reduce(lambda a, b: a.binary("max", b), taps), axis, stride)
    return x


@DIALECT.lowers(MaxPool, spellings=SPELLINGS)
def max_pool(net: Net, op: MaxPool, x: Mat) -> Mat:
    only_if(not op.indices, "ncnn has no int64 blobs for the indices")
    if op.window.spans != op.kernel:
        return dilated_maximum(x, op.floor_window(x.shape[2:]))
    return pooled(x, op, pooling_type=MAXIMUM)


@DIALECT.lowers(AvgPool, spellings=SPELLINGS)
def avg_pool(net: Net, op: AvgPool, x: Mat) -> Mat:
    equal = op.equal_divisors(x.shape[2:])
    if net.spelling in SPELLINGS and equal == ["padded"]:
        raise Unsupported("explicit pads would count what `ceil` adds")
    # Counting the pads is as near as ncnn comes to "padded"; it also counts what `ceil` adds.
    count_pads = "input" not in equal or op.divisor == "kernel"
    return pooled(x, op, pooling_type=AVERAGE, count_include_pad=count_pads)


@DIALECT.lowers(LpPool)
def lp_pool(net: Net, op: LpPool, x: Mat) -> Mat:
    explicit = dataclasses.replace(op, pads=op.floor_window(x.shape[2:]).pads, ceil=False)
    powers = abs(x).then("Power", power=op.p)
    means = pooled(powers, explicit, pooling_type=AVERAGE, count_include_pad=1)
    return means.then("Power", power=1 / op.p, scale=float(math.prod(op.kernel)))


@DIALECT.lowers(AdaptiveMaxPool, AdaptiveAvgPool, spellings=["adaptive"])
def adaptive_pool(net: Net, op: AdaptivePool, x: Mat) -> Mat:
    kind, shape = f"Pooling{RANK_SUFFIX[x.rank - 2]}", (*x.shape[:2], *op.sizes)
    method = MAXIMUM if isinstance(op, AdaptiveMaxPool) else AVERAGE
    if max(op.sizes) == 1 and net.spelling != "adaptive":
        return net.layer(kind, [x], x.shape[:2], pooling_type=method, global_pooling=1).view(*shape)
    return net.layer(kind, [x], shape, pooling_type=method, adaptive_pooling=1, out_size=op.sizes)


@DIALECT.lowers(*REDUCERS.values(), spellings=["reduce_all"])
def reduction(net: Net, op: reduce.Reduction, x: Mat) -> Mat:
    return axes.reduced(x, op.name.removeprefix("reduce_"), op.axes, op.keepdims, op.coeff)


def interp_means_it(op: Interpolate, sizes: Shape) -> bool:
    if op.mode == "nearest":
        return (op.coordinates, op.rounding) == ("asymmetric", "floor")
    if op.coordinates == "pytorch_half_pixel" and 1 in sizes:
        return False
    return op.coordinates != "asymmetric" and op.cubic_a == CUBIC_A


def interp(x: Mat, op: Interpolate, sizes: Shape) -> Mat:
    if min(x.shape[2:]) < TAPS[op.mode]:
        raise Unsupported(
            f"ncnn's {op.mode} Interp reads out of bounds on an extent below {TAPS[op.mode]}"
        )
    return x.net.layer(
        "Interp",
        [x],
        (*x.shape[:2], *sizes),
        resize_type=list(TAPS).index(op.mode) + 1,
        align_corner=op.coordinates == "align_corners",
        # A Mat of two axes keeps its height, but without one the layer would go by its scales.
        **({"scale": op.scales} if op.scales else {"out_size": (1, *sizes)[-2:]}),
    )


@DIALECT.lowers(Interpolate)
def interpolate(net: Net, op: Interpolate, x: Mat) -> Mat:
    sizes = op.extents(x.shape[2:])
    if op.mode == "area":
        return adaptive_pool(net, AdaptiveAvgPool(sizes), x)
    if len(sizes) < 3 and interp_means_it(op, sizes):
        return interp(x, op, sizes)
    raise Decompose


@DIALECT.lowers(GridSample)
def grid_sample(net: Net, op: GridSample, x: Mat, grid: Mat) -> Mat:
    return net.layer(
        "GridSample",
        [x, grid],
        net.case.outputs[0].shape,
        sample_type=SAMPLE_TYPES.index(op.mode),
        padding_mode=SAMPLE_PADDINGS.index(op.padding),
        align_corner=op.align_corners,
    )


@DIALECT.lowers(Unfold, Fold)
def blocks(net: Net, op: Blocks, x: Mat) -> Mat:
    if len(op.kernel) != 2:
        raise Decompose
    return net.layer(
        op.name.title(),
        [x],
        net.case.outputs[0].shape,
        kernel=op.kernel,
        dilation=op.dilations,
        stride=op.strides,
        pad_before=op.pads[:2],
        pad_after=op.pads[2:],
        **({"out_size": op.sizes} if isinstance(op, Fold) else {}),
    )


@DIALECT.lowers(RoiAlign)
def roi_align(net: Net, op: RoiAlign, x: Mat, regions: Mat, *images: Mat) -> Mat:
    if x.shape[0] > 1 or regions.shape[0] > 1:
        raise Unsupported("ncnn's ROIAlign takes one region of one image")
    return net.layer(
        "ROIAlign",
        [x, regions],
        net.case.outputs[0].shape,
        pooled_height=op.sizes[0],
        pooled_width=op.sizes[1],
        spatial_scale=op.scale,
        sampling_ratio=op.samples,
        aligned=op.aligned,
        version=1,
    )
