"""Arithmetic that carries an error beside each value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opparity.ops.rounding import (
    function_error,
    in_force,
    long_sum_error,
    overflow,
    power_error,
    roundoff,
    squashing,
    sum_error,
    tiny,
)
from opparity.ops.tensor import Array


@dataclass(frozen=True, eq=False)
class Inexact:
    """The right value, and how far from it float32 arithmetic may have come."""

    value: Array
    error: Array

    @classmethod
    def of(cls, x: "InexactLike", error: Array | float | None = None) -> "Inexact":
        if isinstance(x, Inexact):
            return x
        return cls(np.asarray(x), np.broadcast_to(0.0 if error is None else error, np.shape(x)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def reach(self) -> Array:
        """The largest magnitude that it may have."""
        return np.asarray(np.abs(self.value) + self.error)

    def moved(self, move: Callable[[Array], Array]) -> "Inexact":
        """The result of a function that only moves elements, or takes the largest of several."""
        return Inexact(move(self.value), move(self.error))

    def __getitem__(self, index: Any) -> "Inexact":
        return self.moved(lambda x: x[index])

    def reshape(self, *shape: int) -> "Inexact":
        return self.moved(lambda x: x.reshape(shape))

    def transpose(self, *order: int) -> "Inexact":
        return self.moved(lambda x: x.transpose(*order))

    def __neg__(self) -> "Inexact":
        return Inexact(-self.value, self.error)

    def __abs__(self) -> "Inexact":
        return Inexact(np.abs(self.value), self.error)

    def __add__(self, operand: "InexactLike") -> "Inexact":
        """The error is a share of both magnitudes, so that terms may be added in any order."""
        other = Inexact.of(operand)
        own = 2 * roundoff() * (self.reach + other.reach)
        return Inexact(self.value + other.value, self.error + other.error + own)

    def __sub__(self, operand: "InexactLike") -> "Inexact":
        return self + -Inexact.of(operand)

    def __rsub__(self, operand: float) -> "Inexact":
        return -self + operand

    def product(self, other: "Inexact", times: Callable[..., Array], share: float) -> "Inexact":
        """The result of `times`, which sums products of the two and rounds by this share."""
        error = times(self.error + share * self.reach, other.reach) + tiny()
        if other.error.any():
            error = error + times(np.abs(self.value), other.error)
        value = times(self.value, other.value)
        return Inexact(value, error + overflow(value))

    def __mul__(self, operand: "InexactLike") -> "Inexact":
        return self.product(Inexact.of(operand), np.multiply, 2 * roundoff())

    def __matmul__(self, other: "Inexact") -> "Inexact":
        terms, alike = self.shape[-1], in_force().likeness
        if alike is None:
            return self.product(other, np.matmul, sum_error(terms + 2))
        y = self.product(other, np.matmul, 0.0)
        own = long_sum_error(terms, y.value, self.reach @ other.reach, alike, more=2)
        return Inexact(y.value, y.error + own)

    def affine(self, weight: "Inexact", *bias: "Inexact") -> "Inexact":
        """self @ weight + bias. A kernel may start its sum at the bias, and round it each time."""
        share = sum_error(self.shape[-1])
        return sum((Inexact(b.value, b.error + share * b.reach) for b in bias), self @ weight)

    def __truediv__(self, operand: "InexactLike") -> "Inexact":
        """The quotient by a positive divisor."""
        return self * Inexact.of(operand).through(lambda x: 1 / np.maximum(x, 0), function_error())

    def __pow__(self, power: float) -> "Inexact":
        """The power of a base that is not negative."""
        y = self.through(lambda x: np.maximum(x, 0) ** power)
        return Inexact(y.value, y.error + power_error(y.reach) + tiny() + overflow(y.value))

    def sum(self, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> "Inexact":
        total = np.asarray(self.value.sum(axis, keepdims=keepdims))
        terms = self.value.size // max(total.size, 1)
        error = self.error + sum_error(terms) * self.reach
        return Inexact(total, np.asarray(error.sum(axis, keepdims=keepdims) + overflow(total)))

    def mean(self, axis: int | None = None) -> "Inexact":
        return self.sum(axis) * (1 / (self.value.size if axis is None else self.shape[axis]))

    def through(
        self, function: Callable[[Array], Array], relative: float = 0, absolute: float = 0
    ) -> "Inexact":
        """A monotone function, which adds errors of its own."""
        x, error = self.value, self.error
        y, low, high = function(x), function(x - error), function(x + error)
        moved = np.maximum(np.abs(low - y), np.abs(high - y))
        return Inexact(y, moved + relative * (np.abs(y) + moved) + absolute)

    def at_least(self, floor: float) -> "Inexact":
        return self.through(lambda x: np.maximum(x, floor))

    def sigmoid(self) -> "Inexact":
        return self.through(sigmoid, absolute=squashing())

    def tanh(self) -> "Inexact":
        return self.through(np.tanh, absolute=squashing())

    def log(self) -> "Inexact":
        return self.through(np.log, function_error(), function_error())

    def softplus(self) -> "Inexact":
        """Its stable forms cancel terms as large as x."""
        y = self.through(lambda x: np.logaddexp(0, x), function_error(), 2 * function_error())
        return Inexact(y.value, y.error + 2 * roundoff() * self.reach)

    def exp(self) -> "Inexact":
        """A change of base rounds the argument twice."""
        x = Inexact(self.value, self.error + 2 * roundoff() * self.reach)
        return x.through(np.exp, function_error(), tiny())

    def wave(self, function: Callable[[Array], Array]) -> "Inexact":
        """Its sine or cosine, for which a rounded multiple of pi is subtracted."""
        y = function(self.value)
        return Inexact(y, self.error + 2 * roundoff() * self.reach + function_error() * np.abs(y))

    def reciprocal(self) -> "Inexact":
        return Inexact(1 / self.value, (abs(self) ** -1).error)

    def switch(
        self, below: "InexactLike", above: "InexactLike", edge: "InexactLike" = 0.0
    ) -> "Inexact":
        """`below` under the edge and `above` over it; on the edge, anything between them."""
        low, high, at = map(Inexact.of, (below, above, edge))
        half = (high.value - low.value) / 2
        either = Inexact(low.value + half, np.abs(half) + np.maximum(low.error, high.error))
        lead, doubt = self.value - at.value, self.error + at.error
        return high.where(lead > doubt, low.where(lead < -doubt, either))

    def where(self, condition: Array, operand: "InexactLike") -> "Inexact":
        """Itself where the condition holds, and the operand elsewhere."""
        other = Inexact.of(operand)
        return Inexact(
            np.where(condition, self.value, other.value),
            np.where(condition, self.error, other.error),
        )

    def undefined_where(self, condition: Array | bool) -> "Inexact":
        return Inexact(self.value, np.where(condition, np.inf, self.error))


InexactLike = Inexact | Array | float


def stacked(parts: Sequence[Inexact], axis: int = 0) -> Inexact:
    return Inexact(
        np.stack([part.value for part in parts], axis),
        np.stack([part.error for part in parts], axis),
    )


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))
