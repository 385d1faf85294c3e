"""Implementations of resizing."""

import dataclasses

import numpy as np

from opparity.ops.interpolate import Interpolate, resample
from opparity.ops.mutants import honest, mutant
from opparity.ops.mutants.arithmetic import bfloat16
from opparity.ops.tensor import Array


@honest(Interpolate)
def exact_places(op: Interpolate, x: Array) -> Array:
    return op.reference(x)


@honest(Interpolate)
def places_and_weights_in_float32(op: Interpolate, x: Array) -> Array:
    if op.mode == "area":
        return op.reference(x)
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
