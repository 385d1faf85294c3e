"""Implementations of the reductions, the running sums and the softmax family."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opparity.ops.mutants import (
    honest,
    mutant,
    variants,
    wrong_attributes,
    wrong_formulas,
    wrong_inputs,
)
from opparity.ops.mutants.arithmetic import bfloat16, pairwise_sum, terms_first, total
from opparity.ops.reductions.cumulative import CumProd, CumSum, Cumulative, LogCumSumExp
from opparity.ops.reductions.min_prod_l2 import ReduceL2, ReduceMin, ReduceProd
from opparity.ops.reductions.reduce import (
    ReduceAsum,
    ReduceLogsumexp,
    ReduceMax,
    ReduceMean,
    ReduceSum,
    ReduceSumsq,
    Reduction,
)
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, SoftmaxFamily, Softmin
from opparity.ops.tensor import Array, Shape, Tensor

REDUCTIONS = (ReduceSum, ReduceMean, ReduceAsum, ReduceSumsq, ReduceMax, ReduceLogsumexp)


SOFTMAXES = (Softmax, Softmin, LogSoftmax)


def finished(op: Reduction, x: Array, groups: Array) -> Array:
    y = groups.astype(x.dtype) * x.dtype.type(op.coeff)
    return np.asarray(y).reshape(op.infer([Tensor(x.shape)])[0].shape)


def softmax_with(op: SoftmaxFamily, x: Array, shift: Callable[[Array, Shape], Array]) -> Array:
    axes = op.group_axes(x.ndim)
    x = -x if isinstance(op, Softmin) else x
    top = shift(x, axes)
    exps = np.exp(x - top)
    if isinstance(op, LogSoftmax):
        return np.asarray(x - top - np.log(total(exps, axes)))
    return np.asarray(exps * (1 / total(exps, axes)))


TERMS: dict[type[Reduction], Callable[[Array, int], Array]] = {
    ReduceSum: lambda x, count: x,
    ReduceMean: lambda x, count: x * (1 / count) if x.dtype.kind == "f" else x / count,
    ReduceAsum: lambda x, count: np.maximum(x, -x),
    ReduceSumsq: lambda x, count: x * x,
}


@honest(*TERMS)
def one_term_after_another(op: Reduction, x: Array) -> Array:
    return finished(op, x, total(TERMS[type(op)](x, op.terms(x.shape)), op.axes))


@honest(*TERMS)
def pairwise_sums(op: Reduction, x: Array) -> Array:
    terms = TERMS[type(op)](x, op.terms(x.shape))
    return finished(op, x, pairwise_sum(terms_first(terms, op.axes)))


@honest(ReduceMax)
def last_in_order(op: ReduceMax, x: Array) -> Array:
    return finished(op, x, np.sort(terms_first(x, op.axes), 0)[-1])


@honest(ReduceLogsumexp)
def maximum_added_back(op: ReduceLogsumexp, x: Array) -> Array:
    top = x.max(op.axes, keepdims=True)
    return finished(op, x, np.log(total(np.exp(x - top), op.axes)) + top)


@honest(ReduceLogsumexp)
def folded_pair_by_pair(op: ReduceLogsumexp, x: Array) -> Array:
    groups = x
    for axis in op.axes:
        groups = np.logaddexp.reduce(groups, axis, keepdims=True)
    return finished(op, x, groups)


@honest(*SOFTMAXES)
def shifted_by_the_maximum(op: SoftmaxFamily, x: Array) -> Array:
    return softmax_with(op, x, lambda logits, axes: logits.max(axes, keepdims=True))


@mutant(*REDUCTIONS)
def last_element_left_out(op: Reduction, x: Array) -> Array:
    axis = op.axes[-1]
    return op.reference(x.take(range(max(1, x.shape[axis] - 1)), axis))


@mutant(ReduceMean)
def divided_by_one_axis(op: ReduceMean, x: Array) -> Array:
    return finished(op, x, total(x, op.axes) / x.shape[op.axes[0]])


@mutant(ReduceAsum)
def magnitude_of_the_sum(op: ReduceAsum, x: Array) -> Array:
    return finished(op, x, np.abs(total(x, op.axes)))


@mutant(ReduceLogsumexp)
def log_of_unshifted_exps(op: ReduceLogsumexp, x: Array) -> Array:
    return finished(op, x, np.log(total(np.exp(x), op.axes)))


@mutant(LogSoftmax)
def maximum_added_back_first(op: LogSoftmax, x: Array) -> Array:
    return np.asarray(x - ReduceLogsumexp(op.group_axes(x.ndim), keepdims=True).reference(x))


@mutant(LogSoftmax)
def log_of_the_softmax(op: LogSoftmax, x: Array) -> Array:
    return np.asarray(np.log(Softmax(op.axis, op.flatten).reference(x)))


STEPS: dict[type[Cumulative], tuple[np.ufunc, float]] = {
    CumSum: (np.add, 0),
    CumProd: (np.multiply, 1),
    LogCumSumExp: (np.logaddexp, -np.inf),
}


@honest(*STEPS)
def by_doubling_strides(op: Cumulative, x: Array) -> Array:
    (step, neutral), order = STEPS[type(op)], -1 if op.reverse else 1
    y, stride = np.moveaxis(x, op.axis, 0)[::order].copy(), 1
    if op.exclusive:
        y[1:], y[:1] = y[:-1].copy(), neutral
    while stride < len(y):
        y[stride:], stride = step(y[stride:], y[:-stride]), 2 * stride
    return np.moveaxis(y[::order], 0, op.axis)


@mutant(CumSum, CumProd)
def not_turned_back(op: Cumulative, x: Array) -> Array:
    return np.flip(op.reference(x), op.axis) if op.reverse else op.reference(x)


@mutant(LogCumSumExp)
def shifted_by_the_whole_row(op: LogCumSumExp, x: Array) -> Array:
    top = x.max(op.axis, keepdims=True)
    return np.asarray(top + np.log(np.exp(x - top).cumsum(op.axis)))


@honest(ReduceMin)
def first_in_order(op: ReduceMin, x: Array) -> Array:
    return finished(op, x, np.sort(terms_first(x, op.axes), 0)[0])


@honest(ReduceProd)
def last_factor_first(op: ReduceProd, x: Array) -> Array:
    return finished(op, x, np.cumprod(terms_first(x, op.axes)[::-1], 0, x.dtype)[-1])


@honest(ReduceL2)
def root_of_a_running_sum(op: ReduceL2, x: Array) -> Array:
    return finished(op, x, np.sqrt(total(x * x, op.axes)))


wrong_attributes(*REDUCTIONS, coefficient_ignored=lambda op: replace(op, coeff=1.0))
wrong_attributes(
    *SOFTMAXES, later_axes_flattened_or_not=lambda op: replace(op, flatten=not op.flatten)
)
wrong_attributes(CumSum, CumProd, never_exclusive=lambda op: replace(op, exclusive=False))
wrong_inputs(*REDUCTIONS, *SOFTMAXES, bfloat16_input=lambda x: [bfloat16(x)])
wrong_inputs(ReduceMax, maximum_starts_at_zero=lambda x: [np.maximum(x, 0)])
wrong_inputs(
    *STEPS,
    ReduceMin,
    ReduceProd,
    ReduceL2,
    inputs_in_bfloat16=lambda x: [bfloat16(x) if x.dtype.kind == "f" else x],
)
wrong_inputs(ReduceMin, ReduceProd, signs_lost=lambda x: [np.abs(x)])
variants(
    mutant(*SOFTMAXES),
    softmax_with,
    not_shifted={"shift": lambda logits, _: np.zeros_like(logits)},
    shifted_by_the_maximum_of_all_groups={"shift": lambda logits, _: logits.max(keepdims=True)},
)
wrong_formulas(ReduceL2, root_not_taken=lambda op, x: op.reference(x) ** 2)
