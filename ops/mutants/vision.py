"""Implementations of sampling, folding, unpooling and the operators on boxes."""

import itertools
import math
from dataclasses import replace

import numpy as np

from opparity.ops.mutants import honest, mutant
from opparity.ops.operator import Arrays
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import Fold, MaxUnpool, Unfold
from opparity.ops.tensor import Array


def weights_along(op: GridSample, g: Array, n: int) -> Array:
    """Of each pixel for each point. It reflects coordinates, and the reference indices."""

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


@mutant(GridSample, AffineGrid)
def corners_never_aligned(op: GridSample | AffineGrid, *values: Array) -> Arrays:
    return replace(op, align_corners=False).reference(*values)


@mutant(GridSample)
def border_for_reflection(op: GridSample, *values: Array) -> Arrays:
    return (op if op.padding == "zeros" else replace(op, padding="border")).reference(*values)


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


@mutant(RoiAlign)
def half_pixel_forgotten(op: RoiAlign, *values: Array) -> Arrays:
    return replace(op, aligned=False).reference(*values)


@mutant(RoiAlign)
def always_two_samples(op: RoiAlign, *values: Array) -> Arrays:
    return replace(op, samples=2).reference(*values)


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


@mutant(NonMaxSuppression)
def never_suppresses(op: NonMaxSuppression, *values: Array) -> Arrays:
    return replace(op, overlap=1.0).reference(*values)


@mutant(NonMaxSuppression)
def centres_taken_for_corners(op: NonMaxSuppression, *values: Array) -> Arrays:
    return replace(op, centred=False).reference(*values)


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
def negatives_lost(op: MaxUnpool, x: Array, indices: Array) -> Array:
    return op.reference(np.maximum(x, 0), indices)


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


@mutant(FractionalMaxPool)
def numbers_swapped(op: FractionalMaxPool, x: Array, numbers: Array) -> Arrays:
    return op.reference(x, numbers[..., ::-1])


@mutant(FractionalMaxPool)
def numbers_ignored(op: FractionalMaxPool, x: Array, numbers: Array) -> Arrays:
    return op.reference(x, 0 * numbers)
