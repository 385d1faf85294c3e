"""The accuracy that a shader's built-in functions may lack.

The numbers are those of Vulkan's "Precision of Individual Operations". WGSL has the same.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.harness.backend import Allowance
from opparity.ops.case import Case
from opparity.ops.oracle.expected import Expected
from opparity.ops.tensor import Array


@dataclass(frozen=True)
class Accuracy:
    ulp: float
    exp_ulps: int
    log_near_one: float
    sine: float
    atan_ulps: int

    def exp(self, x: Array) -> Array:
        """The error of exp(x), as a share of it."""
        return np.asarray((self.exp_ulps + 2 * np.abs(x)) * self.ulp)

    def log(self, y: Array) -> Array:
        """The error of a logarithm whose value is y."""
        return np.where(np.abs(y) <= np.log(2), self.log_near_one, 3 * self.ulp * np.abs(y))


SINGLE, HALF = Accuracy(2**-23, 3, 2**-21, 2**-11, 4096), Accuracy(2**-10, 1, 2**-7, 2**-7, 5)

ERRORS: dict[str, Callable[[Accuracy, Array, Array], Array | float]] = {
    "exp": lambda a, x, y: a.exp(x) * y,
    "expm1": lambda a, x, y: a.exp(x) * (y + 1),
    "sigmoid": lambda a, x, y: a.exp(x) * y * (1 - y),
    "silu": lambda a, x, y: a.exp(x) * y / (1 + np.exp(x)),
    "tanh": lambda a, x, y: a.exp(x) * (1 + np.abs(y)),
    "tan": lambda a, x, y: a.sine * (1 + np.abs(y)) / np.cos(x),
    **dict.fromkeys(("sinh", "cosh"), lambda a, x, y: a.exp(x) * np.cosh(x)),
    **dict.fromkeys(("log", "log1p", "softplus", "asinh", "acosh"), lambda a, x, y: a.log(y)),
    "power": lambda a, x, y: (a.exp(np.log(np.abs(y))) + a.log(np.log(np.abs(y)))) * y,
    "atanh": lambda a, x, y: a.log(2 * y) / 2,
    **dict.fromkeys(("sin", "cos"), lambda a, x, y: a.sine),
    **dict.fromkeys(("asin", "acos", "atan"), lambda a, x, y: a.atan_ulps * a.ulp * y),
}
"""What the built-in functions may add to an operator's result y, given its first input x."""


def _extra(case: Case, values: Sequence[Array], y: Expected) -> Array:
    accuracy = HALF if case.precision == "float16" else SINGLE
    error = ERRORS[case.op.name](accuracy, np.asarray(values[0], np.float64), y.value)
    return np.nan_to_num(np.abs(error), posinf=0)


SHADER_FUNCTIONS = Allowance(
    name="shader-functions",
    reason="The specifications of Vulkan and WGSL let a driver's exp, log, sin, atan and their "
    "relatives be less accurate than C's: sin by 2^-11, for example, and atan by 4,096 units in "
    "the last place. A NaN, an infinity or what a formula loses by cancelling is not allowed for.",
    applies=lambda case: not case.invalid and case.op.name in ERRORS and case.outputs[0].is_float,
    extra=_extra,
)
