"""Implementations of the unary family."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opparity.ops.inexact import sigmoid
from opparity.ops.integers import ends
from opparity.ops.mutants import honest, mutant, wrong_attributes, wrong_formulas, wrong_inputs
from opparity.ops.mutants.arithmetic import tf32
from opparity.ops.operator import operators
from opparity.ops.tensor import Array
from opparity.ops.unary import Abs, Exp, Log, Neg, Sqrt, Unary
from opparity.ops.unary import elementary as e
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.elementary import Sign
from opparity.ops.unary.gaussian import CUBIC, GELU, SLOPE, Erf
from opparity.ops.unary.glu import GLU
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
from opparity.ops.unary.prelu import PReLU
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
    Abs: lambda op, x: np.where(x < 0, -x, x + 0),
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


@mutant(Abs, HardTanh)
def int64_cut_to_32_bits(op: Unary, x: Array) -> Array:
    return op.apply(x.astype(np.int32) if x.dtype == np.int64 else x)


@mutant(ReLU, HardTanh, HardShrink, HardSigmoid, ELU, CELU, Softplus, Power)
def attributes_ignored(op: Unary, x: Array) -> Array:
    return type(op)().apply(x)


@mutant(Threshold)
def threshold_itself_kept(op: Threshold, x: Array) -> Array:
    return np.where(x >= op.threshold, x, op.value)


@mutant(ELU)
def sides_blended_by_a_mask(op: ELU, x: Array) -> Array:
    """Zero times the overflow of the unused side is NaN."""
    return np.asarray((x > 0) * x + (x <= 0) * op.alpha * np.expm1(x))


@mutant(SELU)
def alpha_of_four_digits(op: SELU, x: Array) -> Array:
    return SELU_SCALE * ELU(round(SELU_ALPHA, 3)).apply(x)


@mutant(Softplus)
def exp_overflows(op: Softplus, x: Array) -> Array:
    return np.where(np.isinf(np.exp(op.beta * x)) & (op.threshold is None), np.inf, op.apply(x))


@mutant(Softplus)
def threshold_compared_with_x(op: Softplus, x: Array) -> Array:
    return replace(op, threshold=op.threshold and op.threshold * op.beta).apply(x)


Formulas = dict[type[Unary], Callable[[Array], Array]]


def polynomial_erf(x: Array) -> Array:
    """Formula 7.1.26 of Abramowitz and Stegun, which is made for float32."""
    if x.dtype == np.float64:
        return np.asarray(1 - np.vectorize(math.erfc, otypes=[float])(x))
    t, total = 1 / (1 + 0.3275911 * np.abs(x)), np.zeros_like(x)
    for coefficient in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592):
        total = (total + coefficient) * t
    return np.asarray(np.copysign(1 - total * np.exp(-x * x), x))


USUAL: Formulas = {
    e.Sin: lambda x: 2 * np.sin(x / 2) * np.cos(x / 2),
    e.Cos: lambda x: np.cos(np.abs(x)),
    e.Tan: lambda x: np.sin(x) / np.cos(x),
    e.Asin: lambda x: np.arctan2(x, np.sqrt((1 - x) * (1 + x))),
    e.Acos: lambda x: math.pi / 2 - np.arcsin(x),
    e.Atan: lambda x: np.copysign(math.pi / 2 - np.arctan2(1, np.abs(x)), x),
    e.Sinh: lambda x: (np.exp(x) - np.exp(-x)) / 2,
    e.Cosh: lambda x: (np.exp(x) + 1 / np.exp(x)) / 2,
    e.Asinh: lambda x: np.copysign(np.log(np.abs(x) + np.sqrt(x * x + 1)), x),
    e.Acosh: lambda x: np.log(x + np.sqrt(x * x - 1)),
    e.Atanh: lambda x: np.log((1 + x) / (1 - x)) / 2,
    e.Log1p: lambda x: np.where(1 + x == 1, x, np.log(1 + x) * (x / ((1 + x) - 1))),
    e.Expm1: lambda x: np.tanh(x / 2) * (np.exp(x) + 1),
    Erf: polynomial_erf,
}


MISTAKEN: Formulas = {
    e.Sin: lambda x: np.sin(np.fmod(x, 6.2832)),
    e.Cos: lambda x: np.cos(np.fmod(x, 6.2832)),
    e.Tan: lambda x: np.tan(np.fmod(x, 3.1416)),
    e.Asin: lambda x: np.arctan(x / np.sqrt(1 - x * x + 1e-7)),
    e.Acos: lambda x: np.arccos(np.abs(x)),
    e.Atan: lambda x: np.arctan(np.clip(x, -100, 100)),
    e.Sinh: lambda x: np.sinh(np.clip(x, -80, 80)),
    e.Cosh: lambda x: np.cosh(np.clip(x, -80, 80)),
    e.Asinh: lambda x: np.log(x + np.sqrt(x * x + 1)),
    e.Acosh: lambda x: np.log(x + np.sqrt(x * x - 1 + 1e-5)),
    e.Atanh: lambda x: np.arctanh(np.clip(x, -0.99, 0.99)),
    e.Log1p: lambda x: np.log(1 + x),
    e.Expm1: lambda x: np.exp(x) - 1,
    e.Floor: np.trunc,
    e.Ceil: lambda x: np.floor(x) + 1,
    e.Round: lambda x: np.floor(x + 0.5),
    e.Sign: lambda x: np.where(x < 0, -1, 1),
    Erf: lambda x: np.tanh(1.1283792 * x + 0.1009 * x**3),
}


@honest(*USUAL)
def usual_elementary_formula(op: Unary, x: Array) -> Array:
    return USUAL[type(op)](x)


@honest(GELU)
def through_sigmoid_or_a_polynomial(op: GELU, x: Array) -> Array:
    if op.approximate == "tanh":
        return np.asarray(x / (1 + np.exp(-2 * SLOPE * x * (1 + CUBIC * x * x))))
    return np.asarray(0.5 * x * (1 + polynomial_erf(x * math.sqrt(0.5))))


@honest(Cast)
def direct(op: Cast, x: Array) -> Array:
    stops = op.saturate and op.to.startswith(("float8", "float4"))
    return (np.clip(1.0 * x, *ends(op.to)) if stops else x).astype(op.to)


wrong_attributes(Cast, saturate_inverted=lambda op: Cast(op.to, not op.saturate))


@mutant(Cast)
def float16_ties_away_from_zero(op: Cast, x: Array) -> Array:
    return np.asarray(np.nextafter(x, 2 * x)) if op.to == "float16" else x


@mutant(Cast)
def float16_ties_away_from_zero_in_the_tail(op: Cast, x: Array) -> Array:
    y = x.copy()
    y.flat[-1] = float16_ties_away_from_zero(op, x).flat[-1]
    return y


@honest(GLU)
def divided_by_one_plus_exp(op: GLU, x: Array) -> Array:
    a, b = np.split(x, 2, op.axis)
    return np.asarray(a / (1 + np.exp(-b)))


@mutant(GLU)
def halves_swapped(op: GLU, x: Array) -> Array:
    return op.reference(np.roll(x, x.shape[op.axis] // 2, op.axis))


@mutant(GLU)
def halves_interleaved(op: GLU, x: Array) -> Array:
    return op.reference(x.take(np.arange(x.shape[op.axis]).reshape(-1, 2).T.ravel(), op.axis))


def sloped(x: Array, slope: Array) -> Array:
    return np.asarray(x.swapaxes(1, -1) * slope).swapaxes(1, -1)


@honest(PReLU)
def sum_of_the_two_sides(op: PReLU, x: Array, slope: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + sloped(np.minimum(x, 0), slope))


wrong_inputs(PReLU, first_slope_for_all=lambda x, slope: [x, slope[:1]])
wrong_formulas(*FAMILY, ten_bit_input=lambda op, x: op.apply(tf32(x)))
wrong_formulas(ReLU, Abs, HardTanh, identity=lambda op, x: x)
wrong_formulas(ReLU, larger_of_the_two_sides=lambda op, x: np.maximum(x, op.negative_slope * x))
wrong_formulas(ReLU6, no_ceiling=lambda op, x: ReLU().apply(x))
wrong_formulas(HardShrink, lambd_itself_kept=lambda op, x: np.where(np.abs(x) >= op.lambd, x, 0))
wrong_formulas(HardSwish, gate_not_clipped_above=lambda op, x: x * np.maximum(x + 3, 0) / 6)
wrong_formulas(CELU, argument_not_divided=lambda op, x: ELU(op.alpha).apply(x))
wrong_formulas(Sigmoid, exp_over_one_plus_exp=lambda op, x: np.exp(x) / (1 + np.exp(x)))
wrong_formulas(Tanh, sinh_over_cosh=lambda op, x: np.sinh(x) / np.cosh(x))
wrong_formulas(TanhShrink, tanh_saturates_early=lambda op, x: x - np.tanh(np.clip(x, -5, 5)))
wrong_formulas(SiLU, gate_from_a_short_table=lambda op, x: x * sigmoid(np.clip(x, -10, 10)))
wrong_formulas(Softsign, magnitude_not_taken=lambda op, x: x / (1 + x))
wrong_formulas(Exp, argument_clamped=lambda op, x: op.apply(np.clip(x, -80, 80)))
wrong_formulas(Log, Sqrt, epsilon_added=lambda op, x: op.apply(x + 1e-12))
wrong_formulas(Sqrt, times_the_reciprocal_root=lambda op, x: x * x**-0.5)
wrong_formulas(Neg, sign_set_instead_of_flipped=lambda op, x: -np.abs(x))
wrong_formulas(
    Power,
    shifted_before_scaling=lambda op, x: replace(op, shift=op.shift * op.scale).apply(x),
    always_through_a_logarithm=lambda op, x: np.exp(op.power * np.log(op.shift + op.scale * x)),
)
wrong_formulas(Dropout, scaled_at_inference=lambda op, x: x * (1 - op.ratio))
wrong_formulas(*MISTAKEN, tempting_formula=lambda op, x: MISTAKEN[type(op)](x))
wrong_formulas(e.Sign, quotient_by_the_magnitude=lambda op, x: x / np.abs(x))
wrong_formulas(GELU, always_by_tanh=lambda op, x: GELU("tanh").apply(x))
wrong_formulas(
    Cast,
    integers_rounded_down=lambda op, x: np.floor(x) if "int" in op.to else x,
    bool_through_an_integer=lambda op, x: np.trunc(x) if op.to == "bool" else x,
    everything_through_float32=lambda op, x: x.astype(np.float32),
)
wrong_formulas(PReLU, larger_of_the_two_slopes=lambda op, x, slope: np.maximum(x, sloped(x, slope)))
