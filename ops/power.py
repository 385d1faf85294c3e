"""Caffe's Power layer, and what it shares with the binary pow."""

from dataclasses import dataclass

import numpy as np

from opparity.ops.rounding import FUNCTION, U
from opparity.ops.tensor import Array, require_scope
from opparity.ops.unary import Unary

RESULT_BINADES = 60
"""Data keeps a power between 2^-60 and 2^60."""


def power_error(result: Array) -> Array:
    """(f + (f + 2u) |log |y||) |y|: exp(p log b) magnifies its argument's relative error."""
    size = np.abs(result)
    logarithm = np.abs(np.log(np.where(size > 0, size, 1)))
    return np.asarray((FUNCTION + (FUNCTION + 2 * U) * logarithm) * size)


def safe_base(base: Array, exponent: Array | float, floor: float = 0.0) -> Array:
    """The nearest base whose power is real and finite. Only a natural exponent keeps zero."""
    whole = exponent == np.round(exponent)
    ceiling = np.exp2(RESULT_BINADES / np.maximum(np.abs(exponent), 1))
    lowest = np.where(whole & (exponent >= 0), 0, np.maximum(1 / ceiling, floor))
    size = np.maximum(np.minimum(np.abs(base), ceiling), lowest)
    return np.where(whole & (base < 0), -size, size)


@dataclass(frozen=True)
class Power(Unary):
    """y = (shift + scale * x) ^ power, where that is real and finite. 0 ^ 0 is 1."""

    name = "power"
    designed = (
        (1.0, -0.5, 2.0),
        (2.0, 1.0, 0.0),
        (3.0, 0.5, -1.0),
        (0.5, 2.0, 1.0),
        (-1.0, 1.0, 0.25),
        (0.0, 1.0, 0.0),
    )

    power: float = 1.0
    scale: float = 1.0
    shift: float = 0.0

    @property
    def turns(self) -> tuple[float, ...]:
        return (-self.shift / self.scale,) if self.scale else ()

    def check(self) -> None:
        real = self.shift >= 0 or self.power == round(self.power)
        finite = self.shift != 0 or self.power >= 0
        require_scope(self.scale or (real and finite), "is nowhere real and finite")

    def apply(self, x: Array) -> Array:
        return np.asarray((self.shift + self.scale * x) ** self.power)

    def error(self, x: Array, y: Array) -> Array:
        """That of pow, plus the change from a base off by 3u (|shift| + |scale * x|)."""
        base = np.abs(self.shift + self.scale * x)
        slip = 3 * U * (abs(self.shift) + np.abs(self.scale * x))
        ends = (base + slip, np.maximum(base - slip, 0))
        moved = np.maximum(*(np.abs(end**self.power - np.abs(y)) for end in ends))
        return np.asarray(moved if self.power == 1 else moved + power_error(y))

    def into_domain(self, x: Array) -> Array:
        if not self.scale:
            return x
        base = self.shift + self.scale * x.astype(np.float64)
        # The floor keeps the base's sign safe from the rounding of x.
        safe = safe_base(base, self.power, floor=abs(self.shift) / 1024)
        return np.where(safe == base, x, (safe - self.shift) / self.scale)
