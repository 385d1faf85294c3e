"""Trigonometry, the hyperbolic functions and rounding. Each is named as in C."""

from collections.abc import Sequence

import numpy as np

from opparity.ops.data import ALL_SPECIAL, NO_NAN
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Errors, filled
from opparity.ops.rounding import function_error, roundoff
from opparity.ops.tensor import FLOATS, NUMBERS, Array
from opparity.ops.unary import Unary


class Elementary(Unary):
    dtypes = FLOATS
    special_values = ALL_SPECIAL

    def error(self, x: Array, y: Array) -> Array | None:
        """f (1 + |y|): the usual formulas subtract from a constant, or take a log near 1."""
        return np.asarray(function_error() * (1 + np.abs(y)))


class Sinusoid(Elementary):
    def error(self, x: Array, y: Array) -> Array:
        """f |y| + 2u |x|: a rounded multiple of pi is subtracted from x."""
        return np.asarray(function_error() * np.abs(y) + 2 * roundoff() * np.abs(x))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        """Its slope is at most 1."""
        return filled(values, errors)[0]


class InverseSinusoid(Elementary):
    def into_domain(self, x: Array) -> Array:
        return np.where(np.abs(x) <= 1, x, x / (np.abs(x) + 1))


class Hyperbolic(Elementary):
    def error(self, x: Array, y: Array) -> Array:
        """(f + 2u + 2u |x|) cosh(x): half the sum or the difference of two exps."""
        return np.asarray((function_error() + 2 * roundoff() * (1 + np.abs(x))) * np.cosh(x))

    def into_domain(self, x: Array) -> Array:
        return np.asarray(np.clip(x, -88, 88))


class ToWholeNumber(Elementary):
    jumps = True

    @property
    def kinks(self) -> tuple[float, ...]:
        """The last is odd, and too large for a half to be added to it."""
        return (0.5, 1.0, -1.5, 2.5, 2.0**23 + 1)

    def error(self, x: Array, y: Array) -> None:
        """Exact."""

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return Inexact.of(0.0)


class Sin(Sinusoid):
    """y = sin(x)."""

    name = "sin"
    function = np.sin

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return x.wave(np.cos)


class Cos(Sinusoid):
    """y = cos(x)."""

    name = "cos"
    function = np.cos

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return -x.wave(np.sin)


class Tan(Elementary):
    """y = tan(x)."""

    name = "tan"
    function = np.tan

    def error(self, x: Array, y: Array) -> Array:
        """2f |y| for a quotient of two functions, and 2u |x| (1 + y^2) for the argument."""
        return np.asarray(
            2 * function_error() * np.abs(y) + 2 * roundoff() * np.abs(x) * (1 + y * y)
        )

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return y * y + 1

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        """It is steepest on the side of the nearest pole."""
        angle = np.arctan(np.abs(outputs[0]))
        moved = angle + (0 if errors[0] is None else errors[0])
        return np.where(moved < np.pi / 2, np.tan(moved) - np.tan(angle), np.inf)


class Asin(InverseSinusoid):
    """y = arcsin(x), for x from -1 to 1."""

    name = "asin"
    function = np.arcsin

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return (1 - x * x) ** -0.5


class Acos(InverseSinusoid):
    """y = arccos(x), for x from -1 to 1."""

    name = "acos"
    function = np.arccos

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return -((1 - x * x) ** -0.5)


class Atan(Elementary):
    """y = arctan(x)."""

    name = "atan"
    function = np.arctan

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return (x * x + 1) ** -1


class Sinh(Hyperbolic):
    """y = sinh(x), tested up to |x| = 88."""

    name = "sinh"
    function = np.sinh

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return (x.exp() + (-x).exp()) * 0.5


class Cosh(Hyperbolic):
    """y = cosh(x), tested up to |x| = 88."""

    name = "cosh"
    function = np.cosh

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return (x.exp() - (-x).exp()) * 0.5


class Asinh(Elementary):
    """y = arsinh(x)."""

    name = "asinh"
    function = np.arcsinh

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return (x * x + 1) ** -0.5


class Acosh(Elementary):
    """y = arcosh(x), for x from 1 up."""

    name = "acosh"
    function = np.arccosh

    def error(self, x: Array, y: Array) -> Array:
        """f (1 + y), and u x / sqrt(x^2 - 1) for the rounding of x^2."""
        return np.asarray(
            function_error() * (1 + y) + roundoff() * x / np.sqrt(np.maximum(x * x - 1, roundoff()))
        )

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return (x * x - 1) ** -0.5

    def into_domain(self, x: Array) -> Array:
        return np.where(x >= 1, x, 2 - x)


class Atanh(Elementary):
    """y = artanh(x), for x between -1 and 1."""

    name = "atanh"
    function = np.arctanh

    def into_domain(self, x: Array) -> Array:
        return np.where(np.abs(x) < 1, x, x / (np.abs(x) + 1))

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return (1 - x * x) ** -1


class Log1p(Elementary):
    """y = log(1 + x), for x above -1, with all its digits near zero."""

    name = "log1p"
    function = np.log1p

    def error(self, x: Array, y: Array) -> Array:
        """f |y|."""
        return np.asarray(function_error() * np.abs(y))

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return (x + 1) ** -1

    def into_domain(self, x: Array) -> Array:
        return np.where(x > -1, x, x / (np.abs(x) + 1))


class Expm1(Elementary):
    """y = exp(x) - 1, with all its digits near zero; tested up to x = 88."""

    name = "expm1"
    function = np.expm1

    def error(self, x: Array, y: Array) -> Array:
        """(f + 2u max(x, 0)) |y|: a change of base rounds the argument twice."""
        return np.asarray((function_error() + 2 * roundoff() * np.maximum(x, 0)) * np.abs(y))

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return y + 1

    def into_domain(self, x: Array) -> Array:
        return np.asarray(np.minimum(x, 88))


class Floor(ToWholeNumber):
    """y = the largest whole number that is not above x."""

    name = "floor"
    function = np.floor


class Ceil(ToWholeNumber):
    """y = the smallest whole number that is not below x."""

    name = "ceil"
    function = np.ceil


class Round(ToWholeNumber):
    """y = the nearest whole number; a half goes to the even one."""

    name = "round"
    function = np.rint


class Sign(ToWholeNumber):
    """y = -1, 0 or 1, as x is negative, zero or positive."""

    name = "sign"
    function = np.sign
    dtypes = NUMBERS
    special_values = NO_NAN
    kinks = ()


TRIGONOMETRY = (Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh)
NEAR_ZERO = (Log1p, Expm1)
ROUNDINGS = (Floor, Ceil, Round, Sign)
ELEMENTARY = (*TRIGONOMETRY, *NEAR_ZERO, *ROUNDINGS)
