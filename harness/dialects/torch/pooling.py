"""Pooling and resizing."""

import math

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.dialects.torch.builder import CHANNELS_LAST, DIALECT, TorchBuilder
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool
from opparity.ops.spatial.interpolate import CUBIC_A, Interpolate
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool, Pool
from opparity.ops.tensor import Shape

NEAREST_MODES = {("asymmetric", "floor"): "nearest", ("half_pixel", "half_up"): "nearest-exact"}
SMOOTH_MODES = {
    ("linear", 1): "linear",
    ("linear", 2): "bilinear",
    ("linear", 3): "trilinear",
    ("cubic", 2): "bicubic",
}


def own_padding(op: Pool) -> Shape | None:
    """PyTorch's pools pad both ends alike, and by at most half the kernel."""
    pads = op.window.symmetric_pads
    return pads if pads and all(2 * p <= k for p, k in zip(pads, op.kernel, strict=True)) else None


@DIALECT.lowers(MaxPool, spellings=[CHANNELS_LAST])
def max_pool(b: TorchBuilder, op: MaxPool, x: Symbol) -> Symbol | list[Symbol]:
    pool, options = b.spatial("max_pool"), {"dilation": op.dilations, "return_indices": op.indices}
    if pads := own_padding(op):
        y = pool(x, op.kernel, op.strides, pads, ceil_mode=op.ceil, **options)
        return [y[0], y[1]] if op.indices else y
    b.compose()
    spatial = b.shape[2:]
    pairs = op.floor_window(spatial).pad_pairs
    y = pool(b.padded(x, pairs, value=-math.inf), op.kernel, op.strides, **options)
    if not op.indices:
        return y
    places = b.torch.arange(math.prod(spatial), device=x.device).reshape(spatial)
    return [y[0], b.padded(places, pairs).take(y[1])]


@DIALECT.lowers(AvgPool, spellings=[CHANNELS_LAST])
def avg_pool(b: TorchBuilder, op: AvgPool, x: Symbol) -> Symbol:
    pool, spatial = b.spatial("avg_pool"), b.shape[2:]
    if pads := own_padding(op):
        arguments = x, op.kernel, op.strides, pads, op.ceil
        if op.divisor != "kernel":
            return pool(*arguments, count_include_pad=op.divisor == "padded")
        if len(spatial) > 1:
            return pool(*arguments, divisor_override=math.prod(op.kernel))
    b.compose()
    pairs = op.floor_window(spatial).pad_pairs
    y = pool(b.padded(x, pairs), op.kernel, op.strides)
    if op.divisor == "kernel":
        return y
    counted = b.padded(b.torch.ones_like(x), op.window.pad_pairs, value=int(op.divisor == "padded"))
    beyond = [(0, a[1] - own[1]) for a, own in zip(pairs, op.window.pad_pairs, strict=True)]
    return y / pool(b.padded(counted, beyond), op.kernel, op.strides)


@DIALECT.lowers(LpPool, spellings=[CHANNELS_LAST])
def lp_pool(b: TorchBuilder, op: LpPool, x: Symbol) -> Symbol:
    if op.p % 2:
        # PyTorch raises x itself to the power, not its magnitude.
        b.compose()
        x = x.abs()
    padded = any(op.pads)
    if padded:
        b.compose()
        x = b.padded(x, op.floor_window(b.shape[2:]).pad_pairs)
    kernel = op.kernel[0] if len(op.kernel) == 1 else op.kernel
    return b.spatial("lp_pool")(x, op.p, kernel, op.strides, ceil_mode=op.ceil and not padded)


@DIALECT.lowers(AdaptiveMaxPool, AdaptiveAvgPool, spellings=[CHANNELS_LAST])
def adaptive_pool(b: TorchBuilder, op: AdaptivePool, x: Symbol) -> Symbol:
    return b.spatial(op.name)(x, op.sizes)


@DIALECT.lowers(Interpolate, spellings=[CHANNELS_LAST])
def interpolate(b: TorchBuilder, op: Interpolate, x: Symbol) -> Symbol:
    target = {"size": op.sizes} if op.sizes else {"scale_factor": op.scales}
    if op.mode == "area":
        return b.F.interpolate(x, **target, mode="area")
    coordinates = op.coordinates
    if coordinates == "pytorch_half_pixel" and min(op.extents(b.shape[2:])) > 1:
        coordinates = "half_pixel"
    if op.mode == "nearest":
        if (coordinates, op.rounding) not in NEAREST_MODES:
            raise Unsupported(f"no nearest mode rounds {coordinates} coordinates by {op.rounding}")
        return b.F.interpolate(x, **target, mode=NEAREST_MODES[coordinates, op.rounding])
    mode = SMOOTH_MODES.get((op.mode, len(b.shape) - 2))
    if mode is None or op.cubic_a != CUBIC_A:
        raise Unsupported(f"cubic interpolation takes two axes and a = {CUBIC_A}")
    if coordinates not in ("half_pixel", "align_corners"):
        raise Unsupported(f"{mode} interpolation has no {coordinates} coordinates")
    return b.F.interpolate(x, **target, mode=mode, align_corners=coordinates == "align_corners")
