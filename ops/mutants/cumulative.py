"""Implementations of running sums and products, and of the minimum, product and norm."""

import dataclasses

import numpy as np

from opparity.ops.mutants import honest, mutant
from opparity.ops.mutants.arithmetic import bfloat16, terms_first, total
from opparity.ops.mutants.reductions import finished
from opparity.ops.reductions.cumulative import CumProd, CumSum, Cumulative, LogCumSumExp
from opparity.ops.reductions.min_prod_l2 import ReduceL2, ReduceMin, ReduceProd
from opparity.ops.reductions.reduce import Reduction
from opparity.ops.tensor import Array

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


@mutant(*STEPS, ReduceMin, ReduceProd, ReduceL2)
def inputs_in_bfloat16(op: Cumulative | Reduction, x: Array) -> Array:
    return op.reference(bfloat16(x) if x.dtype.kind == "f" else x)


@mutant(CumSum, CumProd)
def never_exclusive(op: Cumulative, x: Array) -> Array:
    return dataclasses.replace(op, exclusive=False).reference(x)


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


@mutant(ReduceMin, ReduceProd)
def signs_lost(op: Reduction, x: Array) -> Array:
    return op.reference(np.abs(x))


@mutant(ReduceL2)
def root_not_taken(op: ReduceL2, x: Array) -> Array:
    return np.asarray(op.reference(x) ** 2)
