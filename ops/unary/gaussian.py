"""The error function, and GELU."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from opparity.ops.data import ALL_SPECIAL, NO_INFINITY
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Value
from opparity.ops.rounding import roundoff, squashing
from opparity.ops.tensor import FLOATS, Array, Tensors
from opparity.ops.unary import Unary
from opparity.ops.unary.smooth import Tanh
from opparity.ops.workload import ELEMENT_STEPS, Workload

CUBIC = 0.044715
SLOPE = math.sqrt(2 / math.pi)


ERF_STEPS, ERF_END = 1024, 6
KNOTS = np.arange(ERF_END * ERF_STEPS + 1) / ERF_STEPS
AT_KNOTS = np.fromiter(map(math.erf, KNOTS), float), np.exp(-(KNOTS**2)) * 2 / math.sqrt(math.pi)


def erf(x: Array) -> Array:
    """NumPy has none, and Python's is slow. Four Taylor terms from a knot miss by 3e-18."""
    y = np.minimum(np.abs(x, dtype=float), ERF_END).ravel()
    for part in np.array_split(y, 1 + y.size // 8192):  # each stays in the processor's cache
        at = (np.fmin(part, ERF_END) * ERF_STEPS + 0.5).astype(np.intp)
        a, value, slope = (table[at] for table in (KNOTS, *AT_KNOTS))
        h, square = part - a, a * a
        rest = h * (h * ((2 * square - 1) / 3 - h * a * (2 * square - 3) / 6) - a)
        part[:] = value + slope * h * (1 + rest)
    return np.asarray(np.copysign(y.reshape(x.shape), x), x.dtype)


class Erf(Unary):
    """y = 2 / sqrt(pi) times the integral of exp(-t^2) from 0 to x."""

    name = "erf"
    dtypes = FLOATS
    special_values = ALL_SPECIAL

    def apply(self, x: Array) -> Array:
        return erf(x)

    def error(self, x: Array, y: Array) -> float:
        """f + 2u, absolute: the usual formulas subtract from 1."""
        return squashing()

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        """Erf takes many passes."""
        return Workload(10 * ELEMENT_STEPS * inputs[0].size)

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return (-x * x).exp() * (2 / math.sqrt(math.pi))


@dataclass(frozen=True)
class GELU(Unary):
    """y = x (1 + g) / 2, with g = erf(x / sqrt 2), or tanh(sqrt(2 / pi) (x + 0.044715 x^3))."""

    name = "gelu"
    dtypes = FLOATS
    designed = (("none",), ("tanh",))
    special_values = NO_INFINITY

    approximate: Literal["none", "tanh"] = "none"

    @property
    def turns(self) -> tuple[float, ...]:
        return (-0.7524614220710162 if self.approximate == "tanh" else -0.7517915246935644,)

    def apply(self, x: Array) -> Array:
        if self.approximate == "tanh":
            return np.asarray(x * (1 + np.tanh(SLOPE * (x + CUBIC * x**3))) / 2)
        return np.asarray(x * (1 + erf(x / math.sqrt(2))) / 2)

    def error(self, x: Array, y: Array) -> Array:
        """(f + 2u) |x| for g and its argument, and 2u |y| for the products."""
        return np.asarray(squashing() * np.abs(x) + 2 * roundoff() * np.abs(y))

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        return Erf().workload(inputs, outputs)

    def decomposed(self, x: Value) -> Value:
        if self.approximate == "tanh":
            return x * (((x + x * x * x * CUBIC) * SLOPE).then(Tanh()) + 1) * 0.5
        return x * ((x / math.sqrt(2)).then(Erf()) + 1) * 0.5
