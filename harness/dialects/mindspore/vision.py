"""Sampling, folding, unpooling and boxes in MindSpore."""

import numpy as np

from opparity.harness.dialects.calls import Symbol, block_geometry
from opparity.harness.dialects.dialect import only_if
from opparity.harness.dialects.mindspore.builder import DIALECT, MindSporeBuilder
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import Fold, MaxUnpool, Unfold

DIALECT.cannot_express(
    NonMaxSuppression, reason="MindSpore's NMSWithMask only marks the sorted boxes of one class"
)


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
