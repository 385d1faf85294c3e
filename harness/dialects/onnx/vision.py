"""Sampling, folding, unpooling and boxes."""

import numpy as np

from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.onnx.builder import DEFAULTS, EXPANDED, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import Fold, MaxUnpool

DIALECT.cannot_express(FractionalMaxPool, reason="ONNX has no pool with uneven steps")
DIALECT.cannot_express(CtcLoss, reason="ONNX has no CTC loss")


@DIALECT.lowers(GridSample, spellings=[DEFAULTS, "opset16"])
def grid_sample(b: OnnxBuilder, op: GridSample, x: str, grid: str) -> str:
    if len(b.shape(x)) > 4:
        b.require_opset(20, "sampling of a volume")
    mode = f"bi{op.mode}" if b.opset < 20 and op.mode != "nearest" else op.mode
    aligned = int(op.align_corners)
    return b.node("GridSample", x, grid, mode=mode, padding_mode=op.padding, align_corners=aligned)


@DIALECT.lowers(AffineGrid, spellings=[DEFAULTS, EXPANDED])
def affine_grid(b: OnnxBuilder, op: AffineGrid, theta: str) -> str:
    if b.expands():
        raise Decompose
    size = b.integers((b.shape(theta)[0], 1, *op.sizes))
    return b.node("AffineGrid", theta, size, align_corners=int(op.align_corners))


@DIALECT.lowers(Fold, spellings=[DEFAULTS, EXPANDED])
def fold(b: OnnxBuilder, op: Fold, x: str) -> str:
    if b.expands() or len(op.sizes) < 2:
        raise Decompose
    steps = {"strides": op.strides, "pads": op.pads, "dilations": op.dilations}
    return b.node("Col2Im", x, b.integers(op.sizes), b.integers(op.kernel), **steps)


@DIALECT.lowers(MaxUnpool)
def max_unpool(b: OnnxBuilder, op: MaxUnpool, x: str, indices: str) -> str:
    shape = b.shape(x)
    if b.case.inputs[1].dtype != "int64":
        indices = b.cast(indices, "int64")
    if not op.whole:
        b.composed = True
        indices = b.node("Add", indices, b.constant(op.starts(shape), "int64"))
    stated = [] if op.sizes == op.usual_sizes(shape) else [b.integers(shape[:2] + op.sizes)]
    return b.node("MaxUnpool", x, indices, *stated, kernel_shape=op.kernel, strides=op.kernel)


@DIALECT.lowers(RoiAlign, spellings=[DEFAULTS, "opset16", "opset11"])
def roi_align(b: OnnxBuilder, op: RoiAlign, x: str, regions: str, images: str = "") -> str:
    if op.aligned:
        b.require_opset(16, "the shift by half a pixel")
    if images and b.case.inputs[2].dtype != "int64":
        images = b.cast(images, "int64")
    mode = "half_pixel" if op.aligned else "output_half_pixel"
    return b.node(
        "RoiAlign",
        x,
        regions,
        images or b.integers([0] * b.shape(regions)[0]),
        output_height=op.sizes[0],
        output_width=op.sizes[1],
        sampling_ratio=op.samples,
        spatial_scale=op.scale,
        coordinate_transformation_mode=mode if b.opset >= 16 else None,
    )


@DIALECT.lowers(NonMaxSuppression, spellings=[DEFAULTS])
def non_max_suppression(b: OnnxBuilder, op: NonMaxSuppression, *inputs: str) -> str:
    """Two more nodes fill the node's rows up to their largest number."""
    limits = [
        b.constant([each], "float32") for each in (op.overlap, op.least_score) if each is not None
    ]
    operands = *inputs, b.integers([op.limit]), *limits
    rows = b.node("NonMaxSuppression", *operands, center_point_box=int(op.centred))
    shape = b.case.outputs[0].shape
    longer = b.node("Concat", rows, b.constant(np.full(shape, -1), "int64"), axis=0)
    return b.node("Slice", longer, b.integers([0]), b.integers(shape[:1]), b.integers([0]))
