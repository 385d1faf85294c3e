"""Activations built on exp or a quotient.

Their textbook formulas add or subtract 1, so their bounds are absolute where the result is small.
"""

from dataclasses import dataclass

import numpy as np

from opparity.ops.binary import Minimum, magnitude
from opparity.ops.data import ALL_SPECIAL, NO_INFINITY
from opparity.ops.inexact import Inexact, sigmoid
from opparity.ops.operator import Value
from opparity.ops.rounding import function_error, roundoff, squashing
from opparity.ops.tensor import FLOATS, Array, require_scope
from opparity.ops.unary import Exp, Log, Unary, around
from opparity.ops.unary.piecewise import ReLU, Threshold

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805

FAR = 200.0
"""exp(-FAR) is zero in float32."""


def exponential_unit(x: Array, alpha: float, width: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0) / width))


def exponential_unit_error(y: Array, alpha: float) -> Array:
    return np.asarray((function_error() + 4 * roundoff()) * abs(alpha) + 4 * roundoff() * np.abs(y))


@dataclass(frozen=True)
class ELU(Unary):
    """y = x where x > 0, else alpha * (exp(x) - 1)."""

    name = "elu"
    designed = ((1.0,), (2.5,))
    special_values = ALL_SPECIAL

    alpha: float = 1.0

    def apply(self, x: Array) -> Array:
        return exponential_unit(x, self.alpha)

    def error(self, x: Array, y: Array) -> Array:
        """(f + 4u) |alpha| + 4u |y|: exp is rounded before 1 is subtracted."""
        return exponential_unit_error(y, self.alpha)

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return x.switch(y + self.alpha, 1.0)

    def decomposed(self, x: Value) -> Value:
        return x.then(ReLU()) + (x.then(Minimum(0.0)).then(Exp()) - 1) * self.alpha


class SELU(Unary):
    """y = 1.0507... * elu(x), with alpha = 1.6732..."""

    name = "selu"
    special_values = ALL_SPECIAL

    def apply(self, x: Array) -> Array:
        return SELU_SCALE * exponential_unit(x, SELU_ALPHA)

    def error(self, x: Array, y: Array) -> Array:
        """That of elu, with the product of the two constants for alpha."""
        return exponential_unit_error(y, SELU_SCALE * SELU_ALPHA)

    def decomposed(self, *inputs: Value) -> Value:
        return inputs[0].then(ELU(SELU_ALPHA)) * SELU_SCALE


@dataclass(frozen=True)
class CELU(Unary):
    """y = x where x > 0, else alpha * (exp(x / alpha) - 1), for positive alpha."""

    name = "celu"
    designed = ((1.0,), (0.4,))
    special_values = ALL_SPECIAL

    alpha: float = 1.0

    def check(self) -> None:
        require_scope(self.alpha > 0, "needs a positive alpha")

    def apply(self, x: Array) -> Array:
        return exponential_unit(x, self.alpha, self.alpha)

    def error(self, x: Array, y: Array) -> Array:
        """That of elu."""
        return exponential_unit_error(y, self.alpha)

    def decomposed(self, *inputs: Value) -> Value:
        return (inputs[0] / self.alpha).then(ELU()) * self.alpha


class Sigmoid(Unary):
    """y = 1 / (1 + exp(-x))."""

    name = "sigmoid"
    dtypes = FLOATS
    special_values = ALL_SPECIAL

    def apply(self, x: Array) -> Array:
        return sigmoid(x)

    def error(self, x: Array, y: Array) -> float:
        """f + 2u, absolute: (1 + tanh(x / 2)) / 2 is an honest formula."""
        return squashing()

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return y * (1 - y)

    def decomposed(self, *inputs: Value) -> Value:
        return 1 / ((-inputs[0]).then(Exp()) + 1)


class Tanh(Unary):
    """y = tanh(x)."""

    name = "tanh"
    function = np.tanh
    dtypes = FLOATS
    also_in = ("float64",)
    special_values = ALL_SPECIAL

    def error(self, x: Array, y: Array) -> float:
        """f + 2u, absolute: 2 sigmoid(2x) - 1 is an honest formula."""
        return squashing()

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return 1 - y * y

    def decomposed(self, *inputs: Value) -> Value:
        return (inputs[0] * 2).then(Sigmoid()) * 2 - 1


class TanhShrink(Unary):
    """y = x - tanh(x)."""

    name = "tanhshrink"
    special_values = NO_INFINITY

    def apply(self, x: Array) -> Array:
        return np.asarray(x - np.tanh(x))

    def error(self, x: Array, y: Array) -> Array:
        """That of tanh, plus 2u |y|."""
        return np.asarray(squashing() + 2 * roundoff() * np.abs(y))

    def decomposed(self, x: Value) -> Value:
        return x - x.then(Tanh())


class SiLU(Unary):
    """y = x * sigmoid(x)."""

    name = "silu"
    special_values = NO_INFINITY
    turns = (-1.278464542761074,)

    def apply(self, x: Array) -> Array:
        return np.asarray(x * sigmoid(x))

    def error(self, x: Array, y: Array) -> Array:
        """|x| times that of sigmoid, plus u |y|."""
        return np.asarray(squashing() * np.abs(x) + roundoff() * np.abs(y))

    def decomposed(self, x: Value) -> Value:
        return x * x.then(Sigmoid())


class Softsign(Unary):
    """y = x / (1 + |x|)."""

    name = "softsign"
    special_values = NO_INFINITY

    def apply(self, x: Array) -> Array:
        return np.asarray(x / (1 + np.abs(x)))

    def error(self, x: Array, y: Array) -> Array:
        """(f + 2u) |y|: a sum, a reciprocal and a product."""
        return np.asarray((function_error() + 2 * roundoff()) * np.abs(y))

    def decomposed(self, x: Value) -> Value:
        return x / (magnitude(x) + 1)


@dataclass(frozen=True)
class Softplus(Unary):
    """y = log(1 + exp(beta * x)) / beta; or x where a threshold is set and beta * x exceeds it."""

    name = "softplus"
    designed = ((1.0, None), (1.0, 20.0), (2.0, 3.0))
    special_values = NO_INFINITY

    beta: float = 1.0
    threshold: float | None = None

    @property
    def turns(self) -> tuple[float, ...]:
        return () if self.threshold is None else around(self.threshold / self.beta)

    def check(self) -> None:
        require_scope(self.beta > 0, "needs a positive beta")

    def apply(self, x: Array) -> Array:
        curve = np.asarray(np.logaddexp(0, self.beta * x) / self.beta)
        if self.threshold is None:
            return curve
        return np.where(self.beta * x > self.threshold, x, curve)

    def error(self, x: Array, y: Array) -> Array:
        """(f + 4u) (1 / beta + |y|), plus the jump where rounding decides the threshold's side."""
        error = np.asarray((function_error() + 4 * roundoff()) * (1 / self.beta + np.abs(y)))
        if self.threshold is None:
            return error
        undecided = np.abs(self.beta * x - self.threshold) <= 4 * roundoff() * abs(self.threshold)
        return np.asarray(error + undecided * np.logaddexp(0, -self.threshold) / self.beta)

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        scaled = x * self.beta
        curve = scaled.sigmoid()
        return curve if self.threshold is None else scaled.switch(curve, 1.0, self.threshold)

    def decomposed(self, *inputs: Value) -> Value:
        scaled = inputs[0] if self.beta == 1 else inputs[0] * self.beta
        if self.threshold is None:
            y = log_one_plus_exp(scaled)
        else:
            # Past the threshold, the curve is taken so far to the left that it is zero.
            edge = float(np.nextafter(np.float32(-self.threshold), np.float32(-np.inf)))
            curve = log_one_plus_exp(-(-scaled).then(Threshold(edge, FAR)))
            y = curve + scaled.then(Threshold(self.threshold, 0.0))
        return y if self.beta == 1 else y / self.beta


def log_one_plus_exp(x: Value) -> Value:
    """log(1 + exp(x)) in the form that cannot overflow, as some runtimes' own softplus does."""
    return x.then(ReLU()) + ((-magnitude(x)).then(Exp()) + 1).then(Log())
