"""Implementations of the operators on spatial axes."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.mutants import honest, mutant, wrong_attributes, wrong_inputs
from opparity.ops.mutants.arithmetic import bfloat16, lane_sum, running_sum
from opparity.ops.mutants.conv import matrix_product
from opparity.ops.operator import Arrays, as_list
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool, bins
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.interpolate import Interpolate, resample
from opparity.ops.spatial.pixel_shuffle import PixelBlocks, PixelShuffle, PixelUnshuffle
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool, Pool
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import Fold, MaxUnpool, Unfold
from opparity.ops.tensor import Array, Tensor


@mutant(PixelShuffle, PixelUnshuffle)
def blocks_transposed(op: PixelBlocks, x: Array) -> Array:
    return np.asarray(op.reference(x.swapaxes(2, 3))).swapaxes(2, 3)


@honest(ConvTranspose)
def convolution_of_the_spread_input(
    op: ConvTranspose, x: Array, weight: Array, *bias: Array
) -> Array:
    window = op.window(weight.shape)
    axes = zip(x.shape[2:], op.strides, op.output_padding, strict=True)
    spread = np.zeros((*x.shape[:2], *((n - 1) * s + 1 + extra for n, s, extra in axes)), x.dtype)
    spread[:, :, *next(window.cuts(x.shape[2:]))] = x
    filters = weight.reshape(op.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    filters = np.flip(filters.reshape(-1, *filters.shape[2:]), tuple(range(2, x.ndim)))
    full = tuple(span - 1 for span in window.spans)
    conv = Conv((1,) * len(full), full * 2, op.dilations, op.groups)
    y = matrix_product(conv, spread, filters, *bias)
    return y[:, :, *(slice(before, -after or None) for before, after in window.pad_pairs)]


@mutant(ConvTranspose)
def weight_stored_filters_first(op: ConvTranspose, x: Array, weight: Array, *bias: Array) -> Array:
    return op.reference(x, weight.swapaxes(0, 1).reshape(weight.shape), *bias)


@mutant(ConvTranspose)
def output_padding_holds_only_zeros(op: ConvTranspose, *values: Array) -> Array:
    y = replace(op, output_padding=(0,) * len(op.strides)).reference(*values)
    return np.pad(y, [(0, extra) for extra in (0, 0, *op.output_padding)])


SLIDING = (MaxPool, AvgPool, LpPool)


ADAPTIVE = (AdaptiveMaxPool, AdaptiveAvgPool)


def stacked(op: Pool, x: Array, fill: float = 0.0) -> Array:
    """Each window's elements along a new first axis."""
    return np.stack(list(op.floor_window(x.shape[2:]).taps(x, fill)))


def boxes(
    op: AdaptivePool, x: Array, cut: Callable[[int, int], list[tuple[int, int]]] = bins
) -> Array:
    """Each window as a whole, rather than one axis at a time."""
    results = []
    for box in itertools.product(*map(cut, x.shape[2:], op.sizes)):
        rows = x[:, :, *itertools.starmap(slice, box)].reshape(*x.shape[:2], -1).transpose(2, 0, 1)
        is_max = isinstance(op, AdaptiveMaxPool)
        results.append(rows.max(0) if is_max else running_sum(rows) * np.float32(1 / len(rows)))
    return np.stack(results, -1).reshape(*x.shape[:2], *op.sizes)


@honest(MaxPool)
def taken_from_the_best_place(op: MaxPool, x: Array) -> Arrays:
    best = stacked(op, x, -np.inf).argmax(0)
    places = stacked(op, np.arange(x[0, 0].size).reshape(1, 1, *x.shape[2:]))
    found = np.take_along_axis(places, best[None], 0)[0]
    planes, at = (each.reshape(*x.shape[:2], -1) for each in (x, found))
    y = np.take_along_axis(planes, at, 2).reshape(found.shape)
    if op.column_major:
        found = np.ravel_multi_index(np.unravel_index(found, x.shape[2:]), x.shape[2:], order="F")
    return [y, found] if op.indices else y


@honest(AvgPool)
def each_term_scaled_first(op: AvgPool, x: Array) -> Array:
    return lane_sum(stacked(op, x) * (1 / op.counts(x.shape[2:], op.divisor)).astype(x.dtype))


@honest(LpPool)
def powers_by_exp_and_log(op: LpPool, x: Array) -> Array:
    total = lane_sum(np.exp(op.p * np.log(np.abs(stacked(op, x)))))
    return np.asarray(np.exp(np.log(total) / op.p))


@honest(*ADAPTIVE)
def whole_windows(op: AdaptivePool, x: Array) -> Array:
    return boxes(op, x)


@mutant(*SLIDING)
def leading_and_trailing_pads_swapped(op: Pool, x: Array) -> Arrays:
    rank = len(op.kernel)
    return replace(op, pads=op.pads[rank:] + op.pads[:rank]).reference(x)


@mutant(MaxPool, AvgPool)
def window_beyond_the_input_kept(op: Pool, x: Array) -> Arrays:
    slacks = zip(op.window.slack(x.shape[2:]), op.window.pad_pairs, op.strides, strict=True)
    trailing = [after + op.ceil * (-slack % stride) for slack, (_, after), stride in slacks]
    pads = (*op.pads[: len(trailing)], *trailing)
    keeping = replace(op, pads=pads, ceil=False).reference(x)
    right = op.reference(x)
    return right if as_list(keeping)[0].shape == as_list(right)[0].shape else keeping


def with_padding_of(fill: float, op: MaxPool, x: Array) -> Arrays:
    return [stacked(op, x, fill).max(0), *as_list(op.reference(x))[1:]]


@mutant(MaxPool)
def padded_with_zeros(op: MaxPool, x: Array) -> Arrays:
    return with_padding_of(0.0, op, x)


@mutant(MaxPool)
def padded_with_the_least_float16(op: MaxPool, x: Array) -> Arrays:
    return with_padding_of(-65504.0, op, x)


@mutant(MaxPool)
def indices_across_channels(op: MaxPool, x: Array) -> Arrays:
    y, *indices = as_list(op.reference(x))
    starts = np.arange(x.shape[1]).reshape(-1, *[1] * len(op.kernel)) * x[0, 0].size
    return [y, *(found + starts for found in indices)]


@mutant(AvgPool)
def overhang_counted_as_padding(op: AvgPool, x: Array) -> Array:
    divisor = "kernel" if op.divisor == "padded" else op.divisor
    return replace(op, divisor=divisor).reference(x)


@mutant(LpPool)
def magnitude_not_taken(op: LpPool, x: Array) -> Array:
    return np.asarray(op.sums(x**op.p) ** (1 / op.p))


@mutant(LpPool)
def mean_instead_of_sum(op: LpPool, x: Array) -> Array:
    return np.asarray((np.abs(stacked(op, x)) ** op.p).mean(0) ** (1 / op.p))


@mutant(*ADAPTIVE)
def windows_never_overlap(op: AdaptivePool, x: Array) -> Array:
    def cut(extent: int, size: int) -> list[tuple[int, int]]:
        starts = [i * extent // size for i in range(size + 1)]
        return [(a, max(b, a + 1)) for a, b in itertools.pairwise(starts)]

    return boxes(op, x, cut)


@mutant(*ADAPTIVE)
def one_kernel_and_stride(op: AdaptivePool, x: Array) -> Array:
    def cut(extent: int, size: int) -> list[tuple[int, int]]:
        stride = extent // size
        return [(i * stride, extent - (size - 1 - i) * stride) for i in range(size)]

    return boxes(op, x, cut)


@mutant(AdaptiveMaxPool)
def maximum_starts_at_zero(op: AdaptiveMaxPool, x: Array) -> Array:
    return op.pool(x, functools.partial(np.max, initial=0))


@honest(Interpolate)
def a_matrix_for_each_axis(op: Interpolate, x: Array) -> Array:
    spatial = x.shape[2:]
    for axis, (extent, size) in enumerate(zip(spatial, op.extents(spatial), strict=True)):
        matrix = np.zeros((extent, size), np.float32)
        if op.mode == "area":
            for output, (start, stop) in enumerate(bins(extent, size)):
                matrix[start:stop, output] = 1 / (stop - start)
        else:
            for index, weight in op.weighed(spatial, axis)[0]:
                matrix[index.astype(int).clip(0, extent - 1), np.arange(size)] += weight
        x = np.moveaxis(x, 2, -1) @ matrix
    return np.where(op.inside(spatial), x, op.fill) if op.region else x


@honest(Interpolate)
def places_and_weights_in_float32(op: Interpolate, x: Array) -> Array:
    if op.mode == "area":
        return boxes(AdaptiveAvgPool(op.extents(x.shape[2:])), x)
    if op.has_rare_options([Tensor(x.shape)]):
        return a_matrix_for_each_axis(op, x)
    taps = []
    for axis in range(x.ndim - 2):
        places, step = op.places(x.shape[2:], axis)
        half = np.float32(0.5 if places[0] else 0)
        counts = np.arange(len(places), dtype=np.float32) + half
        taps.append(op.taps(counts / (1 / np.float32(step)) - half))
    return resample(x, taps)


@mutant(Interpolate)
def scale_recomputed_from_the_sizes(op: Interpolate, x: Array) -> Array:
    return replace(op, sizes=op.extents(x.shape[2:]), scales=()).reference(x)


@mutant(Interpolate)
def corners_never_aligned(op: Interpolate, x: Array) -> Array:
    aligned = op.coordinates == "align_corners"
    return (replace(op, coordinates="half_pixel") if aligned else op).reference(x)


@mutant(Interpolate)
def single_output_reads_the_first_element(op: Interpolate, x: Array) -> Array:
    centred = op.coordinates == "half_pixel"
    return (replace(op, coordinates="pytorch_half_pixel") if centred else op).reference(x)


@mutant(Interpolate)
def ties_round_up(op: Interpolate, x: Array) -> Array:
    down = op.rounding == "half_down"
    return (replace(op, rounding="half_up") if down else op).reference(x)


def weights_along(op: GridSample, g: Array, n: int) -> Array:
    """Each pixel's weight for each point. It reflects coordinates, and the reference indices."""

    def padded(place: Array) -> Array:
        low, span = (0, n - 1) if op.align_corners else (-0.5, n)
        if op.padding == "reflection" and span:
            place = span - np.abs(np.abs(place - low) % (2 * span) - span) + low
        return place if op.padding == "zeros" else np.clip(place, 0, n - 1)

    place = ((g + 1) / 2 * (n - 1) if op.align_corners else ((g + 1) * n - 1) / 2)[..., None]
    pixels = np.arange(n, dtype=np.float32)
    if op.mode == "nearest":
        return np.asarray(np.rint(padded(place)) == pixels, np.float32)
    if op.mode == "linear":
        return np.asarray(np.maximum(1 - np.abs(padded(place) - pixels), 0))
    t, a = place - np.floor(place), -0.75
    near = [((a + 2) * s - (a + 3)) * s * s + 1 for s in (t, 1 - t)]
    far = [((a * s - 5 * a) * s + 8 * a) * s - 4 * a for s in (t + 1, 2 - t)]
    taps = enumerate((far[0], *near, far[1]), -1)
    return np.asarray(sum(w * (padded(np.floor(place) + at) == pixels) for at, w in taps))


@honest(GridSample)
def by_dense_weights(op: GridSample, x: Array, grid: Array) -> Array:
    points, y = grid.reshape(len(x), -1, x.ndim - 2), x[:, None]
    for at in range(x.ndim - 2):
        weights = weights_along(op, points[..., at], y.shape[-1])
        y = (y * np.expand_dims(weights, tuple(range(2, y.ndim - 1)))).sum(-1)
    return np.asarray(y.swapaxes(1, 2).reshape(*x.shape[:2], *grid.shape[1:-1]))


@honest(AffineGrid)
def by_linspace(op: AffineGrid, theta: Array) -> Array:
    y = theta[:, :, -1]
    for at, n in enumerate(op.sizes):
        centres = np.linspace(-1, 1, n, dtype=np.float32) * (1 if op.align_corners else (n - 1) / n)
        column = np.expand_dims(theta[:, :, -2 - at], tuple(range(1, at + 2)))
        y = y[..., None, :] + centres[:, None] * column
    return y


@mutant(AffineGrid)
def first_axis_first(op: AffineGrid, theta: Array) -> Array:
    return np.asarray(op.reference(theta))[..., ::-1]


@honest(RoiAlign)
def sample_by_sample(op: RoiAlign, x: Array, regions: Array, *images: Array) -> Array:
    def weights(start: Array, stop: Array, bins: int, n: int) -> Array:
        width = (stop - start if op.aligned else np.maximum(stop - start, 1)) / bins
        count, shares = op.samples or math.ceil(width), np.zeros((bins, n), np.float32)
        for at, sample in itertools.product(range(bins), range(count)):
            place = start + at * width + (sample + 0.5) * width / count
            if -1 <= place <= n:
                low, part = divmod(np.clip(place, 0, n - 1), 1)
                shares[at, int(low)] += 1 - part
                shares[at, min(int(low) + 1, n - 1)] += part
        return shares / count

    pooled = []
    for at, (left, top, right, bottom) in enumerate(regions * op.scale - 0.5 * op.aligned):
        down = weights(top, bottom, op.sizes[0], x.shape[2])
        across = weights(left, right, op.sizes[1], x.shape[3])
        pooled.append(down @ (x[images[0][at] if images else 0] @ across.T))
    return np.stack(pooled)


@honest(NonMaxSuppression)
def against_those_kept(op: NonMaxSuppression, boxes: Array, scores: Array) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    corners = [first - second / 2, first + second / 2] if op.centred else [first, second]
    (low, high), rows = np.sort(corners, 0), []
    area = (high - low).prod(-1)
    for n, kind in np.ndindex(scores.shape[:2]):
        kept: list[int] = []
        for box in np.argsort(-scores[n, kind], stable=True):
            sides = np.minimum(high[n, kept], high[n, box]) - np.maximum(low[n, kept], low[n, box])
            common = np.maximum(sides, 0).prod(-1)
            is_hidden = (common > op.overlap * (area[n, kept] + area[n, box] - common)).any()
            if not is_hidden and (op.least_score is None or scores[n, kind, box] > op.least_score):
                kept.append(box)
        rows += [(n, kind, box) for box in kept[: op.limit]]
    return np.array(rows + [(-1, -1, -1)] * (scores[..., : op.limit].size - len(rows)), np.int64)


@mutant(Unfold)
def channels_innermost(op: Unfold, x: Array) -> Array:
    y = op.reference(x)
    return y.reshape(*x.shape[:2], -1, y.shape[2]).swapaxes(1, 2).reshape(y.shape)


@mutant(Unfold, Fold)
def padded_only_in_front(op: Unfold | Fold, x: Array) -> Array:
    totals = tuple(sum(pair) for pair in op.window.pad_pairs)
    return replace(op, pads=totals + (0,) * len(totals)).reference(x)


@honest(Fold)
def element_by_element(op: Fold, x: Array) -> Array:
    counts, rank = op.positions(op.sizes), len(op.sizes)
    columns = x.reshape(len(x), -1, *op.kernel, *counts)
    y = np.zeros((*columns.shape[:2], *op.sizes), np.float32)
    for at, tap in itertools.product(np.ndindex(counts), np.ndindex(op.kernel)):
        place = np.multiply(at, op.strides) + np.multiply(tap, op.dilations) - op.pads[:rank]
        if ((place >= 0) & (place < op.sizes)).all():
            y[(..., *place)] += columns[(..., *tap, *at)]
    return y


@mutant(Fold)
def overlaps_averaged(op: Fold, x: Array) -> Array:
    return np.asarray(op.reference(x) / np.maximum(op.reference(np.ones_like(x)), 1))


@mutant(MaxUnpool)
def first_channels_indices(op: MaxUnpool, x: Array, indices: Array) -> Array:
    return replace(op, whole=False).reference(x, np.broadcast_to(indices[:1, :1], x.shape))


@honest(FractionalMaxPool)
def window_by_window(op: FractionalMaxPool, x: Array, numbers: Array) -> Array:
    def cut(i: int, s: Array, n: int, k: int, size: int) -> slice:
        step = np.float32(n - k) / max(size - 1, 1)
        start = int((i + s) * step) - int(s * step) if i < size - 1 else n - k
        return slice(start, start + k)

    y = np.empty((*x.shape[:2], *op.sizes), np.float32)
    for n, c, *at in np.ndindex(y.shape):
        window = map(cut, at, numbers[n, c, ::-1], x.shape[2:], op.kernel, op.sizes)
        y[(n, c, *at)] = x[(n, c, *window)].max()
    return y


wrong_attributes(PixelShuffle, PixelUnshuffle, mode_ignored=lambda op: replace(op, mode="DCR"))
wrong_attributes(*SLIDING, ceil_ignored=lambda op: replace(op, ceil=False))
wrong_attributes(MaxPool, always_row_major=lambda op: replace(op, column_major=False))
wrong_attributes(AvgPool, padding_never_counted=lambda op: replace(op, divisor="input"))
wrong_attributes(
    Interpolate,
    catmull_rom_kernel=lambda op: replace(op, cubic_a=-0.5),
    antialias_ignored=lambda op: replace(op, antialias=False),
    outside_never_excluded=lambda op: replace(op, exclude_outside=False),
    fill_ignored=lambda op: replace(op, fill=0.0),
)
wrong_attributes(AffineGrid, grid_corners_never_aligned=lambda op: AffineGrid(op.sizes))
wrong_attributes(
    GridSample,
    grid_corners_never_aligned=lambda op: replace(op, align_corners=False),
    border_for_reflection=lambda op: op if op.padding == "zeros" else replace(op, padding="border"),
)
wrong_attributes(
    RoiAlign,
    half_pixel_forgotten=lambda op: replace(op, aligned=False),
    always_two_samples=lambda op: replace(op, samples=2),
)
wrong_attributes(
    NonMaxSuppression,
    never_suppresses=lambda op: replace(op, overlap=1.0),
    centres_taken_for_corners=lambda op: replace(op, centred=False),
)
wrong_inputs(ConvTranspose, InnerProduct, bias_dropped=lambda x, weight, *bias: [x, weight])
wrong_inputs(
    ConvTranspose,
    flipped_kernel=lambda x, weight, *bias: [x, np.flip(weight, tuple(range(2, x.ndim))), *bias],
)
wrong_inputs(*SLIDING, *ADAPTIVE, Interpolate, bfloat16_input=lambda x: [bfloat16(x)])
wrong_inputs(MaxUnpool, negatives_lost=lambda x, indices: [np.maximum(x, 0), indices])
wrong_inputs(
    FractionalMaxPool,
    numbers_swapped=lambda x, numbers: [x, numbers[..., ::-1]],
    numbers_ignored=lambda x, numbers: [x, 0 * numbers],
)
