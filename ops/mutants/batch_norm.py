"""Implementations of batch normalisation."""

from collections.abc import Callable, Sequence

import numpy as np

from opparity.ops.batch_norm import BatchNorm
from opparity.ops.mutants import honest, mutant, variants, wrong_formulas, wrong_inputs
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


def normalise(op: BatchNorm, *values: Array, measure: Statistics) -> Array:
    named = parameters(op, values, measure)
    inverse = 1 / np.sqrt(named["variance"] + op.epsilon)
    return np.asarray((values[0] - named["mean"]) * inverse * named["scale"] + named["bias"])


def two_passes(total: Callable[[Array], Array]) -> Statistics:
    def measure(rows: Array) -> tuple[Array, Array]:
        mean = total(rows) / len(rows)
        return mean, total((rows - mean) ** 2) / len(rows)

    return measure


def altered(op: BatchNorm, *values: Array, **changes: Callable[[Array], Array]) -> Array:
    named = op.per_channel(values)
    named |= {name: change(named[name]) for name, change in changes.items()}
    return standardise(values[0], epsilon=op.epsilon, **named)


variants(
    honest(BatchNorm),
    normalise,
    pairwise_sums={"measure": two_passes(pairwise_sum)},
    running_sums={"measure": two_passes(running_sum)},
)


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

    return normalise(op, *values, measure=measure)


@mutant(BatchNorm)
def statistics_of_each_image(op: BatchNorm, x: Array, *others: Array) -> Array:
    named = op.per_channel([x, *others])
    if op.training and x.ndim > 2:
        named["mean"], named["variance"] = moments(x, tuple(range(2, x.ndim)))
    return standardise(x, epsilon=op.epsilon, **named)


@mutant(BatchNorm)
def default_epsilon(op: BatchNorm, *values: Array) -> Array:
    return standardise(values[0], epsilon=1e-5, **op.per_channel(values))


@mutant(BatchNorm)
def bias_added_before_the_scale(op: BatchNorm, *values: Array) -> Array:
    return altered(op, *values, bias=lambda bias: bias * op.per_channel(values)["scale"])


wrong_inputs(BatchNorm, bfloat16_inputs=lambda *values: map(bfloat16, values))
variants(
    mutant(BatchNorm),
    normalise,
    mean_of_squares_minus_square_of_mean={
        "measure": lambda r: (r.mean(0), np.maximum((r * r).mean(0) - r.mean(0) ** 2, 0))
    },
    unbiased_variance={"measure": lambda r: (r.mean(0), r.var(0, ddof=min(1, len(r) - 1)))},
    float16_sums={"measure": two_passes(lambda rows: running_sum(rows.astype(np.float16)))},
    fresh_statistics_in_training={"measure": lambda r: (np.zeros_like(r[0]), np.ones_like(r[0]))},
)
wrong_formulas(
    BatchNorm,
    epsilon_outside_the_root=lambda op, *values: altered(
        op, *values, variance=lambda v: (np.sqrt(v) + op.epsilon) ** 2 - op.epsilon
    ),
    epsilon_as_a_floor=lambda op, *values: altered(
        op, *values, variance=lambda v: np.maximum(v - op.epsilon, 0)
    ),
    # Which loses its sign.
    scale_moved_under_the_root=lambda op, *values: altered(op, *values, scale=np.abs),
)
