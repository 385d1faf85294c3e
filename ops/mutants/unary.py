"""Implementations of the unary family."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opparity.ops.inexact import sigmoid
from opparity.ops.mutants import honest, mutant
from opparity.ops.mutants.arithmetic import tf32
from opparity.ops.operator import operators
from opparity.ops.tensor import Array
from opparity.ops.unary import Abs, Exp, Log, Neg, Sqrt, Unary
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.elementary import Sign
from opparity.ops.unary.piecewise import (
    HardShrink,
    HardSigmoid,
    HardSwish,
    HardTanh,
    ReLU,
    ReLU6,
    Threshold,
)
from opparity.ops.unary.power import Power
from opparity.ops.unary.smooth import (
    CELU,
    ELU,
    SELU,
    SELU_ALPHA,
    SELU_SCALE,
    Sigmoid,
    SiLU,
    Softplus,
    Softsign,
    Tanh,
    TanhShrink,
)

FAMILY = [kind for kind in operators().values() if issubclass(kind, Unary) and kind is not Sign]


def rectified(x: Array, below: Callable[[Array], Array]) -> Array:
    return np.asarray(np.maximum(x, 0) + below(np.minimum(x, 0)))


FORMULAS: dict[type[Unary], Callable[[Any, Array], Array]] = {
    Abs: lambda op, x: np.maximum(x, -x),
    Neg: lambda op, x: 0 - x,
    Log: lambda op, x: np.log2(x) * math.log(2),
    Sqrt: lambda op, x: np.where(x == 0, x, x * (1 / np.sqrt(x))),
    ReLU: lambda op, x: rectified(x, lambda low: x.dtype.type(op.negative_slope) * low),
    ReLU6: lambda op, x: np.where(x > 6, 6, x * (x > 0)),
    HardTanh: lambda op, x: np.maximum(
        np.minimum(x, x.dtype.type(op.max_value)), x.dtype.type(op.min_value)
    ),
    Threshold: lambda op, x: (x > op.threshold) * x + (x <= op.threshold) * np.float32(op.value),
    HardShrink: lambda op, x: x * ((x < -op.lambd) | (x > op.lambd)),
    HardSigmoid: lambda op, x: np.clip(6 * op.alpha * x + 6 * op.beta, 0, 6) * (1 / 6),
    SELU: lambda op, x: SELU_SCALE * rectified(x, lambda low: SELU_ALPHA * (np.exp(low) - 1)),
    CELU: lambda op, x: rectified(x, lambda low: op.alpha * (np.exp(low * (1 / op.alpha)) - 1)),
    Sigmoid: lambda op, x: 1 / (1 + np.exp(-x)),
    SiLU: lambda op, x: x / (1 + np.exp(-x)),
    Softsign: lambda op, x: x * (1 / (np.maximum(x, -x) + 1)),
    Dropout: lambda op, x: x.copy(),
}


@honest(*FORMULAS)
def usual_formula(op: Unary, x: Array) -> Array:
    return FORMULAS[type(op)](op, x)


@honest(Power)
def exp_of_a_logarithm(op: Power, x: Array) -> Array:
    base = x * op.scale + op.shift
    if op.power == 1:
        return base
    size = np.exp(op.power * np.log(np.abs(base) + (base == 0)))
    return np.asarray(np.sign(base) ** op.power * size)


@honest(Sigmoid, SiLU)
def through_tanh(op: Unary, x: Array) -> Array:
    return np.asarray((0.5 * np.tanh(0.5 * x) + 0.5) * (x if isinstance(op, SiLU) else 1))


@honest(Tanh, TanhShrink)
def through_sigmoid(op: Unary, x: Array) -> Array:
    tanh = 2 / (1 + np.exp(-2 * x)) - 1
    return np.asarray(tanh if isinstance(op, Tanh) else x - tanh)


@honest(ELU)
def exp_minus_one(op: ELU, x: Array) -> Array:
    return np.where(x > 0, x, op.alpha * np.exp(x) - op.alpha)


@honest(Exp)
def in_base_two(op: Exp, x: Array) -> Array:
    return np.asarray(np.exp2(x * math.log2(math.e)))


@honest(Softplus)
def log_of_one_plus_exp(op: Softplus, x: Array) -> Array:
    z = op.beta * x
    curve = (np.maximum(z, 0) + np.log(1 + np.exp(-np.abs(z)))) / op.beta
    return np.where(z > (np.inf if op.threshold is None else op.threshold), x, curve)


@honest(HardSwish)
def through_relu6(op: HardSwish, x: Array) -> Array:
    return np.asarray(x * np.clip(x + 3, 0, 6) * np.float32(1 / 6))


@mutant(*FAMILY)
def ten_bit_input(op: Unary, x: Array) -> Array:
    return op.apply(tf32(x))


@mutant(ReLU, Abs, HardTanh)
def identity(op: Unary, x: Array) -> Array:
    return x


@mutant(Abs, HardTanh)
def int64_cut_to_32_bits(op: Unary, x: Array) -> Array:
    return op.apply(x.astype(np.int32) if x.dtype == np.int64 else x)


@mutant(ReLU)
def larger_of_the_two_sides(op: ReLU, x: Array) -> Array:
    return np.asarray(np.maximum(x, op.negative_slope * x))


@mutant(ReLU, HardTanh, HardShrink, HardSigmoid, ELU, CELU, Softplus, Power)
def attributes_ignored(op: Unary, x: Array) -> Array:
    return type(op)().apply(x)


@mutant(ReLU6)
def no_ceiling(op: ReLU6, x: Array) -> Array:
    return ReLU().apply(x)


@mutant(Threshold)
def threshold_itself_kept(op: Threshold, x: Array) -> Array:
    return np.where(x >= op.threshold, x, op.value)


@mutant(HardShrink)
def lambd_itself_kept(op: HardShrink, x: Array) -> Array:
    return np.where(np.abs(x) >= op.lambd, x, 0)


@mutant(HardSwish)
def gate_not_clipped_above(op: HardSwish, x: Array) -> Array:
    return np.asarray(x * np.maximum(x + 3, 0) / 6)


@mutant(ELU)
def sides_blended_by_a_mask(op: ELU, x: Array) -> Array:
    """Zero times the overflow of the unused side is NaN."""
    return np.asarray((x > 0) * x + (x <= 0) * op.alpha * np.expm1(x))


@mutant(SELU)
def alpha_of_four_digits(op: SELU, x: Array) -> Array:
    return SELU_SCALE * ELU(round(SELU_ALPHA, 3)).apply(x)


@mutant(CELU)
def argument_not_divided(op: CELU, x: Array) -> Array:
    return ELU(op.alpha).apply(x)


@mutant(Sigmoid)
def exp_over_one_plus_exp(op: Sigmoid, x: Array) -> Array:
    return np.asarray(np.exp(x) / (1 + np.exp(x)))


@mutant(Tanh)
def sinh_over_cosh(op: Tanh, x: Array) -> Array:
    return np.asarray(np.sinh(x) / np.cosh(x))


@mutant(TanhShrink)
def tanh_saturates_early(op: TanhShrink, x: Array) -> Array:
    return np.asarray(x - np.tanh(np.clip(x, -5, 5)))


@mutant(SiLU)
def gate_from_a_short_table(op: SiLU, x: Array) -> Array:
    return np.asarray(x * sigmoid(np.clip(x, -10, 10)))


@mutant(Softsign)
def magnitude_not_taken(op: Softsign, x: Array) -> Array:
    return np.asarray(x / (1 + x))


@mutant(Softplus)
def exp_overflows(op: Softplus, x: Array) -> Array:
    return np.where(np.isinf(np.exp(op.beta * x)) & (op.threshold is None), np.inf, op.apply(x))


@mutant(Softplus)
def threshold_compared_with_x(op: Softplus, x: Array) -> Array:
    return dataclasses.replace(op, threshold=op.threshold and op.threshold * op.beta).apply(x)


@mutant(Exp)
def argument_clamped(op: Exp, x: Array) -> Array:
    return op.apply(np.clip(x, -80, 80))


@mutant(Log, Sqrt)
def epsilon_added(op: Unary, x: Array) -> Array:
    return op.apply(x + 1e-12)


@mutant(Sqrt)
def times_the_reciprocal_root(op: Sqrt, x: Array) -> Array:
    return np.asarray(x * x**-0.5)


@mutant(Neg)
def sign_set_instead_of_flipped(op: Neg, x: Array) -> Array:
    return np.asarray(-np.abs(x))


@mutant(Power)
def shifted_before_scaling(op: Power, x: Array) -> Array:
    return dataclasses.replace(op, shift=op.shift * op.scale).apply(x)


@mutant(Power)
def always_through_a_logarithm(op: Power, x: Array) -> Array:
    return np.asarray(np.exp(op.power * np.log(op.shift + op.scale * x)))


@mutant(Dropout)
def scaled_at_inference(op: Dropout, x: Array) -> Array:
    return x * (1 - op.ratio)
