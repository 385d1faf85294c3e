"""Implementations of resizing."""

import dataclasses

import numpy as np

from opparity.ops.mutants import honest, mutant
from opparity.ops.mutants.arithmetic import bfloat16
from opparity.ops.mutants.pooling import boxes
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, bins
from opparity.ops.spatial.interpolate import Interpolate, resample
from opparity.ops.tensor import Array


@honest(Interpolate)
def a_matrix_for_each_axis(op: Interpolate, x: Array) -> Array:
    spatial = x.shape[2:]
    for axis, (extent, size) in enumerate(zip(spatial, op.extents(spatial), strict=True)):
        matrix = np.zeros((extent, size), np.float32)
        if op.mode == "area":
            for output, (start, stop) in enumerate(bins(extent, size)):
                matrix[start:stop, output] = 1 / (stop - start)
        else:
            for index, weight in op.taps(op.places(spatial, axis)[0]):
                matrix[index.astype(int).clip(0, extent - 1), np.arange(size)] += weight
        x = np.moveaxis(x, 2, -1) @ matrix
    return x


@honest(Interpolate)
def places_and_weights_in_float32(op: Interpolate, x: Array) -> Array:
    if op.mode == "area":
        return boxes(AdaptiveAvgPool(op.extents(x.shape[2:])), x)
    taps = []
    for axis in range(x.ndim - 2):
        places, step = op.places(x.shape[2:], axis)
        half = np.float32(0.5 if places[0] else 0)
        counts = np.arange(len(places), dtype=np.float32) + half
        taps.append(op.taps(counts / (1 / np.float32(step)) - half))
    return resample(x, taps)


@mutant(Interpolate)
def bfloat16_input(op: Interpolate, x: Array) -> Array:
    return op.reference(bfloat16(x))


@mutant(Interpolate)
def scale_recomputed_from_the_sizes(op: Interpolate, x: Array) -> Array:
    return dataclasses.replace(op, sizes=op.extents(x.shape[2:]), scales=()).reference(x)


@mutant(Interpolate)
def corners_never_aligned(op: Interpolate, x: Array) -> Array:
    aligned = op.coordinates == "align_corners"
    return (dataclasses.replace(op, coordinates="half_pixel") if aligned else op).reference(x)


@mutant(Interpolate)
def single_output_reads_the_first_element(op: Interpolate, x: Array) -> Array:
    centred = op.coordinates == "half_pixel"
    return (dataclasses.replace(op, coordinates="pytorch_half_pixel") if centred else op).reference(
        x
    )


@mutant(Interpolate)
def ties_round_up(op: Interpolate, x: Array) -> Array:
    down = op.rounding == "half_down"
    return (dataclasses.replace(op, rounding="half_up") if down else op).reference(x)


@mutant(Interpolate)
def catmull_rom_kernel(op: Interpolate, x: Array) -> Array:
    return dataclasses.replace(op, cubic_a=-0.5).reference(x)
