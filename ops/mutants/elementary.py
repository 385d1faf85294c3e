"""Implementations of the elementary functions, erf and GELU."""

import math
from collections.abc import Callable

import numpy as np

from opparity.ops.mutants import honest, mutant
from opparity.ops.tensor import Array
from opparity.ops.unary import Unary
from opparity.ops.unary import elementary as e
from opparity.ops.unary.gaussian import CUBIC, GELU, SLOPE, Erf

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
def usual_formula(op: Unary, x: Array) -> Array:
    return USUAL[type(op)](x)


@mutant(*MISTAKEN)
def tempting_formula(op: Unary, x: Array) -> Array:
    return MISTAKEN[type(op)](x)


@mutant(e.Sign)
def quotient_by_the_magnitude(op: Unary, x: Array) -> Array:
    return np.asarray(x / np.abs(x))


@honest(GELU)
def through_sigmoid_or_a_polynomial(op: GELU, x: Array) -> Array:
    if op.approximate == "tanh":
        return np.asarray(x / (1 + np.exp(-2 * SLOPE * x * (1 + CUBIC * x * x))))
    return np.asarray(0.5 * x * (1 + polynomial_erf(x * math.sqrt(0.5))))


@mutant(GELU)
def always_by_tanh(op: GELU, x: Array) -> Array:
    return GELU("tanh").apply(x)
