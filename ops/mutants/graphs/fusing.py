"""Graphs in which several steps become one operator."""

from dataclasses import replace

import numpy as np

from opparity.ops.binary import Add, Div, Maximum, Mul, Pow, Sub
from opparity.ops.mutants.arithmetic import total
from opparity.ops.mutants.graphs.rewriting import Term, compute, honest_rewrite, wrong_rewrite
from opparity.ops.reductions.reduce import ReduceMax, ReduceMean, ReduceSum
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.tensor import Array
from opparity.ops.unary import Exp, Log, Neg, Sqrt, Unary
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.piecewise import HardSwish, HardTanh, ReLU
from opparity.ops.unary.smooth import Sigmoid, SiLU, Softplus


def layer_norm(centred: Term, deviation: Term, epsilon: float | None = None) -> Array | None:
    """As x a + b, if these are x's deviations and their root mean square."""
    match centred, deviation:
        case (
            Term(Sub(), [x, Term(ReduceMean(axes, True, 1) as mean, [same])]),
            Term(Sqrt(), [Term(Add(float(own)), [Term(second, [Term(Pow(2, False), [base])])])]),
        ) if same is x and base is centred and second == mean:
            count = mean.terms(x.tensor.shape)
            middle = total(x.value, axes) / count
            variance = total(np.square(x.value - middle), axes) / count
            gain = 1 / np.sqrt(variance + (own if epsilon is None else epsilon))
            return np.asarray(x.value * gain - middle * gain)
    return None


def softmax(y: Term, keepdims: bool) -> Array | None:
    match y:
        case Term(Div(), [Term(Exp(), [x]) as powers, Term(ReduceSum([axis], kept, 1), [same])]):
            if same is powers and kept == keepdims:
                match x:
                    case Term(Sub(), [logits, Term(ReduceMax(axes, True, 1), [of])]):
                        x = logits if of is logits and axes == (axis,) else x
                return compute(Softmax(axis), x)
    return None


@honest_rewrite
def fused_layer_norm(y: Term) -> Array | None:
    return layer_norm(y.operands[0], y.operands[1]) if y.op == Div() else None


@honest_rewrite
def fused_softmax(y: Term) -> Array | None:
    return softmax(y, keepdims=True)


@honest_rewrite
def fused_silu(y: Term) -> Array | None:
    match y:
        case Term(Mul(), [x, Term(Sigmoid(), [same])]) if same is x:
            return compute(SiLU(), x)
        case Term(Mul(), [x, Term(Sigmoid(), [Term(Mul(float(beta)), [same])])]) if same is x:
            return np.asarray(x.value / (1 + np.exp(-beta * x.value)))
        case Term(Div(), [x, Term(Add(1), [Term(Exp(), [Term(Neg(), [same])])])]) if same is x:
            return compute(SiLU(), x)
    return None


@honest_rewrite
def fused_softplus(y: Term) -> Array | None:
    match y:
        case Term(Log(), [Term(Add(1), [Term(Exp(), [x])])]):
            return compute(Softplus(), x)
    return None


@honest_rewrite
def fused_hardswish(y: Term) -> Array | None:
    match y:
        case Term(
            Div(6, False), [Term(Mul(), [x, Term(HardTanh(0, 6), [Term(Add(3), [same])])])]
        ) if same is x:
            return compute(HardSwish(), x)
    return None


@wrong_rewrite
def layer_norm_fused_without_its_epsilon(y: Term) -> Array | None:
    return layer_norm(y.operands[0], y.operands[1], epsilon=0) if y.op == Div() else None


@wrong_rewrite
def layer_norm_fused_with_its_division_swapped(y: Term) -> Array | None:
    return layer_norm(y.operands[1], y.operands[0]) if y.op == Div() else None


@wrong_rewrite
def softmax_fused_although_the_sum_drops_its_axis(y: Term) -> Array | None:
    return softmax(y, keepdims=False)


@wrong_rewrite
def silu_fused_without_its_factor(y: Term) -> Array | None:
    match y:
        case Term(Mul(), [x, Term(Sigmoid(), [Term(Mul(), [same])])]) if same is x:
            return compute(SiLU(), x)
    return None


@wrong_rewrite
def maximum_taken_for_a_leaky_relu_of_any_slope(y: Term) -> Array | None:
    match y:
        case Term(Maximum(), [x, Term(Mul(float(slope)), [same])]) if same is x:
            return compute(ReLU(slope), x)
    return None


@wrong_rewrite
def only_the_last_clip_kept(y: Term) -> Array | None:
    match y:
        case Term(HardTanh() as clip, [Term(HardTanh(), [x])]):
            return compute(clip, x)
    return None


@wrong_rewrite
def cast_there_and_back_removed(y: Term) -> Array | None:
    match y:
        case Term(Cast(), [Term(Cast(), [x])]) if x.tensor == y.tensor:
            return x.value
    return None


@wrong_rewrite
def twins_merged_whatever_their_attributes(y: Term) -> Array | None:
    match y.operands:
        case [Term(Unary() as op, [x]) as first, Term(other, [same])]:
            if same is x and type(other) is type(op):
                return replace(y, operands=[first, first]).value
    return None


@wrong_rewrite
def activation_overwrites_what_others_need(y: Term) -> Array | None:
    match y:
        case Term(Unary(), [x]) if x.op:
            x.value = y.value
            return y.value
    return None
