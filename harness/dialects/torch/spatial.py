"""Pooling, resizing, sampling, folding and boxes. PyTorch leaves the last to torchvision."""

import math

import numpy as np

from opparity.harness.dialects.calls import Symbol, block_geometry
from opparity.harness.dialects.dialect import Decompose, Unsupported, only_if
from opparity.harness.dialects.torch.builder import CHANNELS_LAST, DIALECT, TorchBuilder
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.interpolate import ANTIALIASED, CUBIC_A, Interpolate
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool, Pool
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import Fold, MaxUnpool, Unfold
from opparity.ops.tensor import Shape

NEAREST_MODES = {("asymmetric", "floor"): "nearest", ("half_pixel", "half_up"): "nearest-exact"}
SMOOTH_MODES = {
    ("linear", 1): "linear",
    ("linear", 2): "bilinear",
    ("linear", 3): "trilinear",
    ("cubic", 2): "bicubic",
}
MOST_ROUNDS = 32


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


@DIALECT.lowers(Interpolate, spellings=[CHANNELS_LAST], rare=True)
def interpolate(b: TorchBuilder, op: Interpolate, x: Symbol) -> Symbol:
    target = {"size": op.sizes} if op.sizes else {"scale_factor": op.scales}
    if op.mode == "area":
        return b.F.interpolate(x, **target, mode="area")
    if op.has_rare_options(b.case.inputs):
        smooth = Interpolate(op.mode, op.sizes, op.scales, **ANTIALIASED).canonical(b.case.inputs)
        if op != smooth or len(b.shape) != 4:
            raise Decompose
        return b.F.interpolate(x, **target, mode=f"bi{op.mode}", antialias=True)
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


@DIALECT.lowers(GridSample, spellings=[CHANNELS_LAST])
def grid_sample(b: TorchBuilder, op: GridSample, x: Symbol, grid: Symbol) -> Symbol:
    mode = op.mode if op.mode == "nearest" else f"bi{op.mode}"
    return b.F.grid_sample(x, grid, mode, op.padding, op.align_corners)


@DIALECT.lowers(AffineGrid)
def affine_grid(b: TorchBuilder, op: AffineGrid, theta: Symbol) -> Symbol:
    return b.F.affine_grid(theta, [b.shape[0], 1, *op.sizes], op.align_corners)


@DIALECT.lowers(Unfold, spellings=[CHANNELS_LAST])
def unfold(b: TorchBuilder, op: Unfold, x: Symbol) -> Symbol:
    return b.F.unfold(x, *block_geometry(op))


@DIALECT.lowers(MaxUnpool, spellings=[CHANNELS_LAST])
def max_unpool(b: TorchBuilder, op: MaxUnpool, x: Symbol, indices: Symbol) -> Symbol:
    usual = op.usual_sizes(b.shape)
    if len(usual) > 3 or (np.abs(np.subtract(op.sizes, usual)) >= op.kernel).any():
        raise Unsupported("PyTorch unpools up to three axes, to within a stride of the usual size")
    if op.whole:
        b.compose()
        indices = indices - b.constant(op.starts(b.shape))
    return b.spatial("max_unpool")(x, indices.long(), op.kernel, output_size=op.sizes)


@DIALECT.lowers(RoiAlign)
def roi_align(b: TorchBuilder, op: RoiAlign, x: Symbol, regions: Symbol, *images: Symbol) -> Symbol:
    """Samples by grid_sample, and averages by a pool."""
    only_if(op.samples, "PyTorch has no RoI align, and no one grid serves bins of all sizes")
    b.compose()
    corners, coordinates, inside = regions * op.scale - 0.5 * op.aligned, [], []
    for at, (bins, n) in enumerate(zip(op.sizes[::-1], b.shape[:1:-1], strict=True)):
        start, count = corners.select(1, at), bins * op.samples
        width = (corners.select(1, at + 2) - start).clamp(min=0 if op.aligned else 1)
        steps = (b.torch.arange(count, dtype=x.dtype, device=x.device) + 0.5) / count
        places = (start.unsqueeze(1) + width.outer(steps)).unsqueeze(1 + at)
        coordinates.append((places * 2 + 1) / n - 1)
        inside.append(places.ge(-1) * places.le(n))
    grid = b.torch.stack(b.torch.broadcast_tensors(*coordinates), 3)
    chosen = x[images[0].long() if images else [0] * b.case.inputs[1].shape[0]]
    samples = b.F.grid_sample(chosen, grid, "bilinear", "border", False)
    return b.F.avg_pool2d(samples * (inside[0] * inside[1]).unsqueeze(1), op.samples)


@DIALECT.lowers(NonMaxSuppression)
def non_max_suppression(
    b: TorchBuilder, op: NonMaxSuppression, boxes: Symbol, scores: Symbol
) -> Symbol:
    """Each round takes every class's best box at once."""
    images, classes, count = b.case.inputs[1].shape
    if min(op.limit, count) > MOST_ROUNDS:
        raise Unsupported("PyTorch has no NMS, and this one has too many rounds to write out")
    b.compose()
    first, second = boxes.narrow(2, 0, 2), boxes.narrow(2, 2, 2)
    if op.centred:
        first, second = first - second / 2, first + second / 2
    low, high = first.minimum(second).unsqueeze(1), first.maximum(second).unsqueeze(1)
    sides = high.minimum(high.transpose(1, 2)) - low.maximum(low.transpose(1, 2))
    common, area = sides.clamp(min=0).prod(3), (high - low).prod(3)
    hides = (common / (area + area.transpose(1, 2) - common)).gt(op.overlap)
    left = scores if op.least_score is None else scores.where(scores.gt(op.least_score), -np.inf)
    picks = []
    for _ in range(min(op.limit, count)):
        best = left.max(2, keepdim=True)
        picks.append(best[1].where(best[0].gt(-np.inf), -1))
        hidden = hides.take_along_dim(best[1], 1)
        left = left.masked_fill(hidden, -np.inf).scatter(2, best[1], -np.inf)
    kept = b.torch.cat(picks, 2).reshape(-1, 1)
    owners = np.indices((images, classes, len(picks)))[:2].reshape(2, -1).T.copy()
    rows = b.torch.cat([b.constant(owners), kept], 1).where(kept.ge(0), -1)
    return rows[kept.lt(0).flatten().argsort(stable=True)]


@DIALECT.lowers(FractionalMaxPool, spellings=[CHANNELS_LAST])
def fractional_max_pool(
    b: TorchBuilder, op: FractionalMaxPool, x: Symbol, numbers: Symbol
) -> Symbol:
    return b.F.fractional_max_pool2d(x, op.kernel, op.sizes, _random_samples=numbers)


DIALECT.says(Fold, lambda b, op, x: b.F.fold(x, op.sizes, *block_geometry(op)))
