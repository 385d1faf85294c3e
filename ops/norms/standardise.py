"""What the normalisations share: subtracting a mean, dividing by a deviation, and the error."""

import math

import numpy as np

from opparity.ops.binary import Pow
from opparity.ops.data import Random, normal
from opparity.ops.operator import Value
from opparity.ops.reductions.reduce import ReduceMean
from opparity.ops.rounding import TINY, function_error, roundoff, sum_error
from opparity.ops.tensor import Array, Shape, Tensor


def moments(x: Array, axes: Shape) -> tuple[Array, Array]:
    """The mean and the biased variance."""
    return x.mean(axes, keepdims=True), x.var(axes, keepdims=True)


def standardise(
    x: Array, mean: Array, variance: Array, epsilon: float, scale: Array, bias: Array
) -> Array:
    return np.asarray((x - mean) / np.sqrt(variance + epsilon) * scale + bias)


def stored_bound(
    x: Array, mean: Array, variance: Array, epsilon: float, scale: Array, bias: Array
) -> Array:
    """(f + 8u) ((|x| + |mean|) |scale| / deviation + |bias|), with f for the root.

    Runtimes fold the formula into x * a + b, so x and the mean are rounded before they cancel.
    """
    gain = np.abs(scale) / np.sqrt(variance + epsilon)
    size = (np.abs(x) + np.abs(mean)) * gain + np.abs(bias)
    return unless_zero(variance + epsilon, (function_error() + 8 * roundoff()) * size)


def unless_zero(square: Array, bound: Array) -> Array:
    """With an epsilon of 0, nothing is defined where the divisor's square may round to zero."""
    return np.where(square < TINY, np.inf, bound)


def measured_bound(x: Array, axes: Shape, epsilon: float, scale: Array, bias: Array) -> Array:
    """The stored bound, plus what the errors of x's own mean and variance do to the result.

    The mean of K values is off by at most d = (K + 2) u mean|x|. A variance taken around that mean
    grows by d^2; one taken in a single updating pass moves by up to 2 d sigma; and its own sum adds
    (K + 4) u of it. E[x^2] - E[x]^2 is off by u mean^2 instead, which this does not cover.
    """
    count = math.prod(x.shape[axis] for axis in axes)
    mean, variance = moments(x, axes)
    drift = sum_error(count + 2) * np.abs(x).mean(axes, keepdims=True)
    spread = 2 * drift * np.sqrt(variance) + sum_error(count + 4) * variance
    gain = 1 / np.sqrt(variance + epsilon)
    highest = 1 / np.sqrt(np.maximum(variance - spread, 0) + epsilon)
    lowest = 1 / np.sqrt(variance + spread + drift**2 + epsilon)
    moved = np.abs(x - mean) * np.maximum(highest - gain, gain - lowest) + drift * highest
    own = stored_bound(x, mean, variance, epsilon, scale, bias)
    return unless_zero(np.maximum(variance - spread, 0) + epsilon, moved * np.abs(scale) + own)


def hard_statistics(tensor: Tensor, axes: Shape, rng: Random) -> Array:
    """Data whose groups are by turns 1e4 plus noise, constant, or of a variance near epsilon."""
    groups = tuple(1 if axis in axes else n for axis, n in enumerate(tensor.shape))
    offset = np.resize([1e4, 3, 0], groups)
    noise = np.resize([1, 0, 3e-3], groups)
    return np.asarray(offset + noise * normal(tensor, rng))


def standardised(x: Value, axes: Shape, epsilon: float) -> Value:
    """The steps that standardise x by its own statistics."""
    mean = ReduceMean(axes, keepdims=True)
    centred = x - x.then(mean)
    return centred * ((centred * centred).then(mean) + epsilon).then(Pow(-0.5))


def standardised_change(
    x: Array, e: Array, axes: Shape, epsilon: float, scale: Array, of_scale: Array, of_bias: Array
) -> Array:
    """How far the result moves if x is off by e.

    The mean moves by at most the errors' mean, and the deviation by their root mean square.
    """
    centred = np.abs(x - x.mean(axes, keepdims=True))
    deviation, drift = x.std(axes, keepdims=True), np.sqrt(np.square(e).mean(axes, keepdims=True))
    own, highest, lowest = (
        1 / np.sqrt(np.maximum(deviation + change, 0) ** 2 + epsilon)
        for change in (0, -drift, drift)
    )
    moved = centred * np.maximum(highest - own, own - lowest)
    moved += (e + e.mean(axes, keepdims=True)) * highest
    return np.asarray(moved * np.abs(scale) + (centred * own + moved) * of_scale + of_bias)
