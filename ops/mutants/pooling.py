"""Implementations of the pools."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy as np

from opparity.ops.mutants import honest, mutant
from opparity.ops.mutants.arithmetic import bfloat16, lane_sum, running_sum
from opparity.ops.operator import Arrays, Operator, as_list
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool, bins
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool, Pool
from opparity.ops.tensor import Array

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


@mutant(*SLIDING, *ADAPTIVE)
def bfloat16_input(op: Operator, x: Array) -> Arrays:
    return op.reference(bfloat16(x))


@mutant(*SLIDING)
def ceil_ignored(op: Pool, x: Array) -> Arrays:
    return dataclasses.replace(op, ceil=False).reference(x)


@mutant(*SLIDING)
def leading_and_trailing_pads_swapped(op: Pool, x: Array) -> Arrays:
    rank = len(op.kernel)
    return dataclasses.replace(op, pads=op.pads[rank:] + op.pads[:rank]).reference(x)


@mutant(MaxPool, AvgPool)
def window_beyond_the_input_kept(op: Pool, x: Array) -> Arrays:
    slacks = zip(op.window.slack(x.shape[2:]), op.window.pad_pairs, op.strides, strict=True)
    trailing = [after + op.ceil * (-slack % stride) for slack, (_, after), stride in slacks]
    pads = (*op.pads[: len(trailing)], *trailing)
    keeping = dataclasses.replace(op, pads=pads, ceil=False).reference(x)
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
def padding_never_counted(op: AvgPool, x: Array) -> Array:
    return dataclasses.replace(op, divisor="input").reference(x)


@mutant(AvgPool)
def overhang_counted_as_padding(op: AvgPool, x: Array) -> Array:
    divisor = "kernel" if op.divisor == "padded" else op.divisor
    return dataclasses.replace(op, divisor=divisor).reference(x)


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
