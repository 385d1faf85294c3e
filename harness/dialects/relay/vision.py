"""Sampling, unpooling and boxes in Relay."""

import math

import numpy as np

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose, only_if
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import MaxUnpool
from opparity.ops.tensor import Shape

DIALECT.cannot_express(FractionalMaxPool, reason="Relay has no pool with uneven steps")
DIALECT.cannot_express(CtcLoss, reason="Relay has no CTC loss")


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
