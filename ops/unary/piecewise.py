"""Activations made of straight pieces."""

from dataclasses import dataclass

import numpy as np

from opparity.ops.binary import Maximum, Minimum
from opparity.ops.data import ALL_SPECIAL, NO_INFINITY, NO_NAN
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Value
from opparity.ops.rounding import roundoff
from opparity.ops.tensor import NUMBERS, Array, Tensor, Tensors, require_scope
from opparity.ops.unary import Exact, Unary


@dataclass(frozen=True)
class ReLU(Unary):
    """y = x where x > 0, else negative_slope * x."""

    name = "relu"
    # A slope above 1 defeats the shortcut max(x, slope * x).
    designed = ((0.0,), (0.2,), (2.5,), (-0.5,))
    dtypes = NUMBERS
    also_in = ("int32",)
    special_values = ALL_SPECIAL

    negative_slope: float = 0.0

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(inputs[0].is_float or not self.negative_slope, "has a slope for integers")
        return super().infer(inputs)

    def apply(self, x: Array) -> Array:
        if not self.negative_slope:
            return np.asarray(np.maximum(x, 0))
        return np.where(x > 0, x, self.negative_slope * x)

    def error(self, x: Array, y: Array) -> Array | None:
        """Exact without a slope; else 3u |y|, for the slope, the product and a sum of the sides."""
        return 3 * roundoff() * np.abs(y) if self.negative_slope else None

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return x.switch(self.negative_slope, 1.0)

    def decomposed(self, x: Value) -> Value:
        above = x.then(Maximum(0.0))
        return above + x.then(Minimum(0.0)) * self.negative_slope if self.negative_slope else above


class ReLU6(Exact):
    """y = x, clipped to [0, 6]."""

    name = "relu6"
    dtypes = NUMBERS
    special_values = ALL_SPECIAL

    def apply(self, x: Array) -> Array:
        return np.asarray(np.clip(x, 0, 6))

    def decomposed(self, *inputs: Value) -> Value:
        return inputs[0].then(HardTanh(0.0, 6.0))


@dataclass(frozen=True)
class HardTanh(Exact):
    """y = x, clipped to [min_value, max_value]."""

    name = "hardtanh"
    designed = ((-1.0, 1.0), (0.3, 2.5), (-2.0, 0.7))
    dtypes = NUMBERS
    also_in = ("int64",)
    special_values = ALL_SPECIAL

    min_value: float = -1.0
    max_value: float = 1.0

    def check(self) -> None:
        require_scope(self.min_value <= self.max_value, "has its minimum above its maximum")

    @property
    def kinks(self) -> tuple[float, ...]:
        return self.min_value, self.max_value

    def apply(self, x: Array) -> Array:
        return np.asarray(np.clip(x, *np.array(self.kinks, x.dtype)))

    def decomposed(self, *inputs: Value) -> Value:
        return inputs[0].then(Maximum(self.min_value)).then(Minimum(self.max_value))


@dataclass(frozen=True)
class Threshold(Exact):
    """y = x where x > threshold, else value."""

    name = "threshold"
    designed = ((1.0, 0.0), (-0.5, 20.0))
    special_values = NO_NAN
    jumps = True

    threshold: float
    value: float

    @property
    def kinks(self) -> tuple[float, ...]:
        return (self.threshold,)

    def apply(self, x: Array) -> Array:
        return np.where(x > np.float32(self.threshold), x, self.value)

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return x.switch(0.0, 1.0, float(np.float32(self.threshold)))


@dataclass(frozen=True)
class HardShrink(Exact):
    """y = x where |x| > lambd, else 0."""

    name = "hardshrink"
    designed = ((0.5,), (2.0,))
    special_values = NO_NAN
    jumps = True

    lambd: float = 0.5

    def check(self) -> None:
        require_scope(self.lambd >= 0, "has a negative lambd")

    @property
    def kinks(self) -> tuple[float, ...]:
        return -self.lambd, self.lambd

    def apply(self, x: Array) -> Array:
        return np.where(np.abs(x) > np.float32(self.lambd), x, 0)

    def decomposed(self, x: Value) -> Value:
        beyond = Threshold(self.lambd, 0.0)
        return x.then(beyond) - (-x).then(beyond)


@dataclass(frozen=True)
class HardSigmoid(Unary):
    """y = alpha * x + beta, clipped to [0, 1]. PyTorch's alpha is 1/6; ONNX's default is 0.2."""

    name = "hardsigmoid"
    designed = ((1 / 6, 0.5), (0.2, 0.5), (0.5, 0.6))
    special_values = ALL_SPECIAL

    alpha: float = 0.16666667
    beta: float = 0.5

    def apply(self, x: Array) -> Array:
        return np.asarray(np.clip(self.alpha * x + self.beta, 0, 1))

    def error(self, x: Array, y: Array) -> float:
        """4u (1 + 2 |beta|): four roundings of terms that the clipping keeps this small."""
        return 4 * roundoff() * (1 + 2 * abs(self.beta))

    def decomposed(self, *inputs: Value) -> Value:
        return (inputs[0] * self.alpha + self.beta).then(HardTanh(0.0, 1.0))


class HardSwish(Unary):
    """y = x * (x / 6 + 1/2, clipped to [0, 1])."""

    name = "hardswish"
    special_values = NO_INFINITY
    turns = (-1.5,)

    def apply(self, x: Array) -> Array:
        return np.asarray(x * np.clip(x / 6 + 0.5, 0, 1))

    def error(self, x: Array, y: Array) -> Array:
        """10u |x|: the gate's 8u, as in hardsigmoid, and two roundings of the product."""
        return np.asarray(10 * roundoff() * np.abs(x))

    def decomposed(self, x: Value) -> Value:
        return x * x.then(HardSigmoid())
