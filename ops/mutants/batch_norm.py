"""Implementations of batch normalisation."""

from collections.abc import Callable, Sequence

import numpy as np

from opparity.ops.batch_norm import BatchNorm
from opparity.ops.mutants import honest, mutant, wrong_inputs
from opparity.ops.mutants.arithmetic import bfloat16, lane_sum, pairwise_sum, running_sum
from opparity.ops.norms.standardise import moments, standardise
from opparity.ops.tensor import Array

Statistics = Callable[[Array], tuple[Array, Array]]
"""From rows of one value per channel to the mean and the variance."""


def parameters(op: BatchNorm, values: Sequence[Array], measure: Statistics) -> dict[str, Array]:
    x, named = values[0], op.per_channel(values)
    if op.training:
        measured = measure(np.moveaxis(x, 1, -1).reshape(-1, x.shape[1]))
        named["mean"], named["variance"] = (v.reshape(named["mean"].shape) for v in measured)
    return named


def normalise(op: BatchNorm, values: Sequence[Array], measure: Statistics) -> Array:
    named = parameters(op, values, measure)
    inverse = 1 / np.sqrt(named["variance"] + op.epsilon)
    return np.asarray((values[0] - named["mean"]) * inverse * named["scale"] + named["bias"])


def two_passes(total: Callable[[Array], Array]) -> Statistics:
    def measure(rows: Array) -> tuple[Array, Array]:
        mean = total(rows) / len(rows)
        return mean, total((rows - mean) ** 2) / len(rows)

    return measure


def altered(op: BatchNorm, values: Sequence[Array], **changes: Callable[[Array], Array]) -> Array:
    named = op.per_channel(values)
    named |= {name: change(named[name]) for name, change in changes.items()}
    return standardise(values[0], epsilon=op.epsilon, **named)


@honest(BatchNorm)
def pairwise_sums(op: BatchNorm, *values: Array) -> Array:
    return normalise(op, values, two_passes(pairwise_sum))


@honest(BatchNorm)
def running_sums(op: BatchNorm, *values: Array) -> Array:
    return normalise(op, values, two_passes(running_sum))


@honest(BatchNorm)
def folded_into_one_multiply_add(op: BatchNorm, *values: Array) -> Array:
    named = parameters(op, values, two_passes(lane_sum))
    gain = named["scale"] * (named["variance"] + op.epsilon) ** -0.5
    return np.asarray(values[0] * gain + (named["bias"] - named["mean"] * gain))


@honest(BatchNorm)
def welford(op: BatchNorm, *values: Array) -> Array:
    def measure(rows: Array) -> tuple[Array, Array]:
        mean, squares = np.zeros_like(rows[0]), np.zeros_like(rows[0])
        for count, row in enumerate(rows, 1):
            step = row - mean
            mean += step / count
            squares += step * (row - mean)
        return mean, squares / len(rows)

    return normalise(op, values, measure)


@mutant(BatchNorm)
def mean_of_squares_minus_square_of_mean(op: BatchNorm, *values: Array) -> Array:
    def measure(rows: Array) -> tuple[Array, Array]:
        mean = rows.mean(0)
        return mean, np.maximum((rows * rows).mean(0) - mean * mean, 0)

    return normalise(op, values, measure)


@mutant(BatchNorm)
def unbiased_variance(op: BatchNorm, *values: Array) -> Array:
    return normalise(op, values, lambda r: (r.mean(0), r.var(0, ddof=min(1, len(r) - 1))))


@mutant(BatchNorm)
def float16_sums(op: BatchNorm, *values: Array) -> Array:
    return normalise(op, values, two_passes(lambda rows: running_sum(rows.astype(np.float16))))


@mutant(BatchNorm)
def statistics_of_each_image(op: BatchNorm, x: Array, *others: Array) -> Array:
    named = op.per_channel([x, *others])
    if op.training and x.ndim > 2:
        named["mean"], named["variance"] = moments(x, tuple(range(2, x.ndim)))
    return standardise(x, epsilon=op.epsilon, **named)


@mutant(BatchNorm)
def fresh_statistics_in_training(op: BatchNorm, *values: Array) -> Array:
    return normalise(op, values, lambda rows: (np.zeros_like(rows[0]), np.ones_like(rows[0])))


@mutant(BatchNorm)
def epsilon_outside_the_root(op: BatchNorm, *values: Array) -> Array:
    return altered(op, values, variance=lambda v: (np.sqrt(v) + op.epsilon) ** 2 - op.epsilon)


@mutant(BatchNorm)
def epsilon_as_a_floor(op: BatchNorm, *values: Array) -> Array:
    return altered(op, values, variance=lambda v: np.maximum(v - op.epsilon, 0))


@mutant(BatchNorm)
def default_epsilon(op: BatchNorm, *values: Array) -> Array:
    return standardise(values[0], epsilon=1e-5, **op.per_channel(values))


@mutant(BatchNorm)
def scale_moved_under_the_root(op: BatchNorm, *values: Array) -> Array:
    """Which loses its sign."""
    return altered(op, values, scale=np.abs)


@mutant(BatchNorm)
def bias_added_before_the_scale(op: BatchNorm, *values: Array) -> Array:
    return altered(op, values, bias=lambda bias: bias * op.per_channel(values)["scale"])


wrong_inputs(BatchNorm, bfloat16_inputs=lambda *values: map(bfloat16, values))
