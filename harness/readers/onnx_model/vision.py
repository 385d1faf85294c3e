"""Sampling, folding, unpooling and boxes."""

import math

import numpy as np

from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.node import Reading, View, converts
from opparity.harness.readers.onnx_model.windows import stated_window
from opparity.ops.conv import Conv
from opparity.ops.reshaping import Permute
from opparity.ops.slicing import Slice
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import Fold, MaxUnpool


@converts("GridSample")
def grid_sample(n: View) -> Reading:
    mode = n.get("mode").removeprefix("bi")
    return Reading(GridSample(mode, n.get("padding_mode"), bool(n.get("align_corners"))), [0, 1])


@converts("DeformConv")
def deform_conv(n: View) -> Reading:
    """Samples x at each tap's own place, and then weighs the samples as a 1x1 convolution does."""
    (batch, channels, *spatial), (units, _, *kernel) = n.shape(), n.shape(1)
    c, window, groups = Composition(n), stated_window(n, tuple(kernel)), n.get("offset_group")
    rank, taps, counts = len(spatial), math.prod(kernel), window.positions(tuple(spatial))
    fits = groups > 0 and n.shape(2) == (batch, groups * taps * rank, *counts)
    need(fits, "its offsets do not fit its windows")
    starts = np.indices(counts).reshape(rank, -1).T * window.strides - window.pads[:rank]
    within = np.indices(kernel).reshape(rank, -1, 1).transpose(1, 2, 0) * window.dilations
    places = c.operand(2).reshaped(batch * groups, taps, rank, len(starts))
    places = places.cast("float32").then(Permute((0, 1, 3, 2)))
    places = places + c.sketch.constant(starts) + c.sketch.constant(within + 0.5)
    grid = (places * 2 / c.sketch.constant(spatial) - 1).then(
        Slice((3,), (-1,), (-1 - rank,), (-1,))
    )
    x = c.operand(0).cast("float32").reshaped(batch * groups, channels // groups, *spatial)
    y = x.then(GridSample(), grid.reshaped(*grid.shape[:3], *[1] * (rank - 2), rank))
    y = y.cast(n.value(0).tensor.dtype)
    if 4 in n.present:
        y = y * c.operand(4).reshaped(batch * groups, 1, *y.shape[2:])
    weight = c.operand(1).reshaped(units, n.shape(1)[1] * taps, *[1] * rank)
    bias = [c.operand(3)] if 3 in n.present else []
    y = y.reshaped(batch, channels * taps, *counts)
    return c.reading(y.then(Conv(groups=n.get("group")), weight, *bias))


@converts("AffineGrid")
def affine_grid(n: View) -> Reading:
    size = n.integers("size")
    need(size[:1] == n.shape()[:1], "its size has another batch than its matrices")
    return Reading(AffineGrid(size[2:], bool(n.get("align_corners"))))


@converts("Col2Im")
def col2im(n: View) -> Reading:
    strides, pads, dilations = (n.get(name, ()) for name in ("strides", "pads", "dilations"))
    return Reading(
        Fold(n.integers("block_shape"), strides, pads, dilations, n.integers("image_shape"))
    )


@converts("MaxUnpool")
def max_unpool(n: View) -> Reading:
    kernel, leading, rank = n.get("kernel_shape"), n.shape()[:2], n.rank - 2
    strides, pads = n.get("strides", (1,) * rank), n.get("pads", (0, 0) * rank)
    need(len(kernel) == len(strides) == len(pads) / 2 == rank, f"it needs {rank} axes")
    axes = zip(n.shape()[2:], kernel, strides, pads, pads[rank:], strict=False)
    usual = [
        (extent - 1) * stride + k - before - after for extent, k, stride, before, after in axes
    ]
    shape = n.integers("output_shape") or (*leading, *usual)
    need(shape[:2] == n.shape()[:2], "its output_shape has other channels than its input")
    return Reading(MaxUnpool(kernel, shape[2:], whole=True), [0, 1])


@converts("RoiAlign")
def roi_align(n: View) -> Reading:
    # ONNX's text takes the largest sample, and its tests the largest term of any sample.
    need(n.get("mode") == "avg", "opparity only averages the samples of a region")
    coordinates = n.get("coordinate_transformation_mode", "output_half_pixel")
    need(coordinates in ("half_pixel", "output_half_pixel"), "ONNX has no such coordinates")
    sizes, samples = (n.get("output_height"), n.get("output_width")), n.get("sampling_ratio")
    op = RoiAlign(sizes, n.get("spatial_scale"), samples, coordinates == "half_pixel")
    return Reading(op, [0, 1, 2])


@converts("NonMaxSuppression")
def non_max_suppression(n: View) -> Reading:
    limits = n.number("max_output_boxes_per_class", 0), n.number("iou_threshold", 0.0)
    least = n.number("score_threshold")
    least = None if least == float("-inf") else least
    return Reading(NonMaxSuppression(*limits, least, bool(n.get("center_point_box"))), [0, 1])
