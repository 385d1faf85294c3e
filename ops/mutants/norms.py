"""Implementations of the normalisations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opparity.ops.mutants import honest, mutant, wrong_attributes, wrong_inputs
from opparity.ops.mutants.arithmetic import bfloat16, pairwise_sum, running_sum, terms_first, total
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import (
    GROUP,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    Normalize,
    SampleNorm,
)
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.norms.standardise import moments, standardise
from opparity.ops.tensor import Array


@honest(RmsNorm)
def times_the_reciprocal_root(op: RmsNorm, x: Array, *scale: Array) -> Array:
    mean = total(x * x, tuple(range(op.axis, x.ndim))) * (1 / math.prod(x.shape[op.axis :]))
    return np.asarray(x * ((scale[0] if scale else 1) * (mean + op.epsilon) ** -0.5))


@mutant(RmsNorm)
def epsilon_outside_the_root(op: RmsNorm, x: Array, *scale: Array) -> Array:
    root = np.sqrt(np.square(x).mean(tuple(range(op.axis, x.ndim)), keepdims=True))
    return np.asarray(x / (root + op.epsilon) * (scale[0] if scale else 1))


@mutant(RmsNorm)
def last_axis_only(op: RmsNorm, x: Array, *scale: Array) -> Array:
    return RmsNorm(x.ndim - 1, op.epsilon).reference(x, *scale)


STANDARDISING = (InstanceNorm, LayerNorm, GroupNorm)


def with_variance(
    op: SampleNorm, values: Sequence[Array], variance: Callable[[Array], Array]
) -> Array:
    x, scale, bias = op.operands(values)
    y = standardise(x, x.mean(GROUP, keepdims=True), variance(x), op.epsilon, scale, bias)
    return y.reshape(values[0].shape)


@honest(*STANDARDISING)
def centred_with_pairwise_sums(op: SampleNorm, *values: Array) -> Array:
    def mean(terms: Array) -> Array:
        rows = terms_first(terms, GROUP)
        return np.expand_dims(pairwise_sum(rows) * (1 / len(rows)), GROUP)

    x, scale, bias = op.operands(values)
    centred = x - mean(x)
    inverse = 1 / np.sqrt(mean(centred * centred) + op.epsilon)
    return np.asarray(centred * (inverse * scale) + bias).reshape(values[0].shape)


@honest(*STANDARDISING)
def running_sums_and_one_multiply_add(op: SampleNorm, *values: Array) -> Array:
    x, scale, bias = op.operands(values)
    mean = total(x, GROUP) / x[0, 0].size
    gain = scale * (total((x - mean) ** 2, GROUP) / x[0, 0].size + op.epsilon) ** -0.5
    return np.asarray(x * gain + (bias - mean * gain)).reshape(values[0].shape)


@honest(Normalize)
def times_the_reciprocal(op: Normalize, x: Array) -> Array:
    powers = total(np.abs(x) ** op.p, op.axes)
    if op.guard == "add":
        return np.asarray(x * (powers + op.epsilon) ** (-1 / op.p))
    return np.asarray(x * (1 / np.maximum(powers ** (1 / op.p), op.epsilon)))


@honest(Lrn)
def power_by_exp_and_log(op: Lrn, x: Array) -> Array:
    squares = np.stack(list(op.window(x.ndim).taps(x * x)))
    base = running_sum(squares * (op.alpha / len(squares))) + op.k
    return np.asarray(x / np.exp(op.beta * np.log(base)))


@mutant(*STANDARDISING)
def mean_of_squares_minus_square_of_mean(op: SampleNorm, *values: Array) -> Array:
    def variance(x: Array) -> Array:
        return np.asarray(np.maximum(moments(x * x, GROUP)[0] - moments(x, GROUP)[0] ** 2, 0))

    return with_variance(op, values, variance)


@mutant(*STANDARDISING)
def unbiased_variance(op: SampleNorm, *values: Array) -> Array:
    return with_variance(
        op, values, lambda x: x.var(GROUP, ddof=min(1, x[0, 0].size - 1), keepdims=True)
    )


@mutant(GroupNorm)
def each_channel_on_its_own(op: GroupNorm, *values: Array) -> Array:
    return replace(op, groups=values[0].shape[1]).reference(*values)


@mutant(Lrn)
def alpha_not_divided_by_the_size(op: Lrn, x: Array) -> Array:
    terms = math.prod(op.window(x.ndim).kernel)
    return replace(op, alpha=op.alpha * terms).reference(x)


@mutant(Lrn)
def one_sum_slid_along_the_channels(op: Lrn, x: Array) -> Array:
    if op.region == "within":
        return op.reference(x)
    before, after = op.reach
    sums = np.cumsum(np.pad(x * x, [(0, 0), (before + 1, after), *[(0, 0)] * (x.ndim - 2)]), 1)
    windows = sums[:, op.size :] - sums[:, : -op.size]
    return np.asarray(x * (op.k + op.alpha / op.size * windows) ** -op.beta)


wrong_attributes(*STANDARDISING, default_epsilon=lambda op: replace(op, epsilon=1e-5))
wrong_attributes(
    Normalize,
    unguarded=lambda op: replace(op, epsilon=0.0),
    epsilon_always_added=lambda op: replace(op, guard="add"),
)
wrong_attributes(
    Lrn,
    k_ignored_within_a_channel=lambda op: replace(op, k=1.0 if op.region == "within" else op.k),
    k_kept_in_an_integer=lambda op: replace(op, k=math.floor(op.k)),
    even_window_always_favours_later_channels=lambda op: replace(op, favours="after"),
    region_ignored=lambda op: replace(op, region="across"),
)
wrong_inputs(*STANDARDISING, Normalize, Lrn, bfloat16_inputs=lambda *values: map(bfloat16, values))
