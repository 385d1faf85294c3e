"""Pooling and resizing."""

import math
from typing import Any

import numpy as np

from opparity.harness.dialects.dialect import Decompose, Unsupported
from opparity.harness.dialects.onnx.builder import DEFAULTS, OnnxBuilder
from opparity.harness.dialects.onnx.convolution import AUTO_PADS, padding
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.formats.onnx.names import NEAREST_MODES
from opparity.harness.formats.onnx.padding import same_totals
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, bins
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool, Pool
from opparity.ops.tensor import Shape


def geometry(op: Pool) -> dict[str, Any]:
    return {"kernel_shape": op.kernel, "strides": op.strides, "dilations": op.dilations or None}


def window(b: OnnxBuilder, op: Pool, x: str) -> dict[str, Any]:
    if op.ceil and b.spelling in AUTO_PADS:
        raise Unsupported("auto_pad has its own rule for the last window")
    if b.opset < 22 and op.facts(b.case.inputs)["drops"]:
        raise Unsupported("only opset 22 says that a window which starts past the input is dropped")
    pads = padding(b, op.pads, same_totals(op.window, b.shape(x)[2:]))
    return {**geometry(op), "ceil_mode": int(op.ceil), **pads}


def mean_of_whole_kernel(b: OnnxBuilder, op: Pool, x: str) -> str:
    """What `ceil` adds becomes padding, so that it counts in the divisor."""
    pads = op.floor_window(b.case.inputs[0].shape[2:]).pads
    return b.node("AveragePool", x, **geometry(op), pads=pads, count_include_pad=1)


@DIALECT.lowers(MaxPool, spellings=[DEFAULTS, *AUTO_PADS], rare=True)
def max_pool(b: OnnxBuilder, op: MaxPool, x: str) -> list[str]:
    order = int(op.column_major) or None
    outputs = b.node_of(1 + op.indices, "MaxPool", x, **window(b, op, x), storage_order=order)
    if op.indices:
        # ONNX counts through the whole tensor, not through each channel.
        b.composed = True
        batch, channels, *spatial = b.shape(x)
        starts = np.arange(batch * channels).reshape(batch, channels, *[1] * len(spatial))
        outputs[1] = b.node("Sub", outputs[1], b.constant(starts * math.prod(spatial), "int64"))
    return outputs


@DIALECT.lowers(AvgPool, spellings=[DEFAULTS, *AUTO_PADS, "opset11"], rare=True)
def avg_pool(b: OnnxBuilder, op: AvgPool, x: str) -> str:
    if op.divisor == "kernel" and op.ceil:
        return mean_of_whole_kernel(b, op, x)
    counts_padding = int(op.divisor != "input")
    return b.node("AveragePool", x, **window(b, op, x), count_include_pad=counts_padding)


@DIALECT.lowers(LpPool, spellings=[DEFAULTS, *AUTO_PADS], rare=True)
def lp_pool(b: OnnxBuilder, op: LpPool, x: str) -> str:
    if op.p % 1 == 0:
        return b.node("LpPool", x, **window(b, op, x), p=int(op.p))
    b.composed = True
    means = mean_of_whole_kernel(b, op, b.apply("Pow", b.node("Abs", x), op.p))
    return b.apply("Pow", b.apply("Mul", means, math.prod(op.kernel)), 1 / op.p)


@DIALECT.lowers(AdaptiveAvgPool, AdaptiveMaxPool)
def adaptive_pool(b: OnnxBuilder, op: AdaptiveAvgPool | AdaptiveMaxPool, x: str) -> str:
    return pooled_to(b, "Max" if isinstance(op, AdaptiveMaxPool) else "Average", x, op.sizes)


def pooled_to(b: OnnxBuilder, kind: str, x: str, sizes: Shape) -> str:
    axes = list(zip(b.shape(x)[2:], sizes, strict=True))
    if set(sizes) == {1}:
        return b.node(f"Global{kind}Pool", x)
    if all(extent % size == 0 for extent, size in axes):
        kernel = [extent // size for extent, size in axes]
        return b.node(f"{kind}Pool", x, kernel_shape=kernel, strides=kernel)
    # Windows of unequal length: gather each, repeating its last element with no weight.
    b.composed = True
    for axis, (extent, size) in enumerate(axes, 2):
        starts, stops = np.array(bins(extent, size)).T[:, :, None]
        places = starts + np.arange((stops - starts).max())
        x = b.node("Gather", x, b.constant(np.minimum(places, stops - 1), "int64"), axis=axis)
        if kind == "Average":
            weights = (places < stops) / (stops - starts)
            later = (1,) * (len(axes) + 1 - axis)
            x = b.node("Mul", x, b.constant(weights.reshape(weights.shape + later)))
        x = b.with_axes("ReduceMax" if kind == "Max" else "ReduceSum", x, [axis + 1], keepdims=0)
    return x


@DIALECT.lowers(
    Interpolate, spellings=[DEFAULTS, "axes", "opset11", "opset10", "opset9"], rare=True
)
def interpolate(b: OnnxBuilder, op: Interpolate, x: str) -> str:
    shape = b.shape(x)
    sizes = op.extents(shape[2:])
    if op.mode == "area":
        return pooled_to(b, "Average", x, sizes)
    if op.has_rare_options(b.case.inputs):
        b.require_opset(19, "this way to resize")
    if b.opset < 11:
        return upsample(b, op, x)
    keeps_aspect, rank = op.aspect != "stretch", len(sizes)
    axes = list(range(2, len(shape))) if b.spelling == "axes" or keeps_aspect else None
    region = op.region if axes else (0, 0, *op.region[:rank], 1, 1, *op.region[rank:])
    absent = b.constant([], "float32") if b.opset < 13 else ""
    # ONNX's text and its tests disagree on aligned corners where a scale leaves a fraction.
    is_disputed = op.coordinates == "align_corners" and op.facts(b.case.inputs)["truncated"]
    if op.has_rare_options(b.case.inputs) and (is_disputed or (op.region and op.scales)):
        raise Decompose
    if keeps_aspect:
        target = [absent, b.integers(op.sizes)]
    elif op.scales and not is_disputed:
        target = [b.constant(op.scales if axes else (1, 1, *op.scales), "float32")]
    else:
        target = [absent, b.integers(sizes if axes else shape[:2] + sizes)]
    return b.node(
        "Resize",
        x,
        b.constant(region, "float32") if op.region else absent,
        *target,
        axes=axes,
        mode=op.mode,
        coordinate_transformation_mode=op.coordinates,
        nearest_mode=NEAREST_MODES[op.rounding] if op.mode == "nearest" else None,
        cubic_coeff_a=op.cubic_a if op.mode == "cubic" else None,
        antialias=int(op.antialias) or None,
        exclude_outside=int(op.exclude_outside) or None,
        keep_aspect_ratio_policy=op.aspect if keeps_aspect else None,
        extrapolation_value=op.fill or None,
    )


def upsample(b: OnnxBuilder, op: Interpolate, x: str) -> str:
    """Upsample, and the first Resize, which have no attribute for their coordinates."""
    fixed = op.mode != "cubic" and (op.coordinates, op.rounding) == ("asymmetric", "floor")
    if not fixed or min(op.scales, default=0) < 1:
        raise Unsupported("before opset 11, only enlarging by scales from the corner is defined")
    op_type = "Upsample" if b.opset < 10 else "Resize"
    if b.opset < 9:
        return b.node(op_type, x, mode=op.mode, scales=[1.0, 1.0, *map(float, op.scales)])
    return b.node(op_type, x, b.constant((1, 1, *op.scales), "float32"), mode=op.mode)
