"""Caffe's Power layer."""

from dataclasses import dataclass

import numpy as np

from opparity.ops.binary import RESULT_BINADES as RESULT_BINADES
from opparity.ops.binary import Pow, safe_base
from opparity.ops.data import NO_INFINITY
from opparity.ops.operator import Value
from opparity.ops.rounding import power_error, roundoff
from opparity.ops.tensor import Array, require_scope
from opparity.ops.unary import Unary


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
    special_values = NO_INFINITY
    may_skip_zero_factors = True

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
        slip = 3 * roundoff() * (abs(self.shift) + np.abs(self.scale * x))
        ends = (base + slip, np.maximum(base - slip, 0))
        moved = np.maximum(*(np.abs(end**self.power - np.abs(y)) for end in ends))
        return np.asarray(moved if self.power == 1 else moved + power_error(y))

    def decomposed(self, x: Value) -> Value:
        base = x if self.scale == 1 else x * self.scale
        return (base + self.shift if self.shift else base).then(Pow(self.power))

    def into_domain(self, x: Array) -> Array:
        if not self.scale:
            return x
        base = self.shift + self.scale * x.astype(np.float64)
        # The floor keeps the base's sign safe from the rounding of x.
        safe = safe_base(base, self.power, floor=abs(self.shift) / 1024)
        return np.where(safe == base, x, (safe - self.shift) / self.scale)
