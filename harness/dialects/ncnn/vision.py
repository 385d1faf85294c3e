"""Sampling, folding and regions."""

from opparity.harness.dialects.dialect import Decompose, Unsupported
from opparity.harness.dialects.ncnn.builder import Mat, Net
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.harness.formats.ncnn import SAMPLE_PADDINGS, SAMPLE_TYPES
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.sampling import GridSample
from opparity.ops.spatial.unfolding import Blocks, Fold, MaxUnpool, Unfold

DIALECT.cannot_express(FractionalMaxPool, reason="ncnn has no pool with uneven steps")
DIALECT.cannot_express(CtcLoss, reason="ncnn has no CTC loss")
DIALECT.cannot_express(MaxUnpool, reason="no ncnn layer scatters to indices")
DIALECT.cannot_express(NonMaxSuppression, reason="ncnn suppresses only inside its detection layers")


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
