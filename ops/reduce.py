"""Reductions over any set of axes."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from opparity.ops.data import DataSet, Random, normal
from opparity.ops.draws import Draws
from opparity.ops.operator import Example, Operator
from opparity.ops.rounding import FUNCTION, TINY, U, likeness, long_sum_error, sum_error
from opparity.ops.tensor import (
    Array,
    Shape,
    Tensor,
    Tensors,
    require_axis,
    require_count,
    require_float32,
    require_scope,
)

EXACT_TERMS = 1 << 20
"""So many squares of small integers still sum to less than 2^24."""


def norm_error(norm: Array, p: float, terms: int) -> Array:
    """The error of (sum of K terms |x|^p)^(1/p): (K + 4) u + (2 + 2 |log norm|) f of it.

    The log covers a rounded exponent 1/p, and powers taken as exp(p log x). Terms that underflow
    add at most (K tiny)^(1/p).
    """
    logs = np.abs(np.log(np.maximum(norm, TINY)))
    share = sum_error(terms + 4) + (2 + 2 * logs) * FUNCTION
    return np.asarray(norm * share + (terms * TINY) ** (1 / p))


def past_exp(tensor: Tensor, axes: Shape, rng: Random) -> Array:
    """By turns, groups along `axes` in which one value, or all, leave the range of exp."""
    groups = tuple(1 if axis in axes else n for axis, n in enumerate(tensor.shape))
    first = tuple(slice(1 if axis in axes else None) for axis in range(tensor.rank))
    x = normal(tensor, rng) + np.resize([0, 1000, 0, -1000, 0], groups)
    x[first] += np.resize([95, 0, -120, 0, 0], groups)
    return np.asarray(x)


def draw_axes(draws: Draws, rank: int) -> Shape:
    """The axes from some axis on, one axis, or any few."""
    axis = draws.axis(rank)
    others = (a for a in range(rank) if a != axis)
    kind = draws.choice("trailing", "one", "any")
    if kind == "trailing":
        return tuple(range(axis, rank))
    return tuple(sorted([axis, *(a for a in others if kind == "any" and draws.flag())]))


@dataclass(frozen=True)
class OverAxes(Operator):
    """An operator that treats the elements of x along `axes` as one group."""

    axes: Shape

    def canonical(self, inputs: Tensors) -> Self:
        resolved = super().canonical(inputs)
        return dataclasses.replace(resolved, axes=tuple(sorted(resolved.axes)))

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 1)
        require_float32(inputs)
        require_scope(self.axes, "names no axis")
        require_scope(len(set(self.axes)) == len(self.axes), "names an axis twice")
        for axis in self.axes:
            require_axis(axis, inputs[0].rank)
        return [inputs[0]]

    def terms(self, shape: Shape) -> int:
        return math.prod(shape[axis] for axis in self.axes)


@dataclass(frozen=True)
class Reduction(OverAxes):
    """y = coeff * (a value for each group along `axes`), which remain as 1s with `keepdims`."""

    keepdims: bool = False
    coeff: float = 1.0

    @abstractmethod
    def reduce(self, x: Array) -> Array:
        """Each group's value, with the axes kept."""

    @abstractmethod
    def error(self, x: Array) -> Array:
        """The bound of `reduce`."""

    def signed_error(self, x: Array, more: int = 0) -> Array:
        """The bound of a `reduce` that is a sum of x, and then rounds `more` times."""
        terms = self.terms(x.shape)
        alike = likeness(x, self.axes, terms)
        return long_sum_error(terms, self.reduce(x), self.reduce(np.abs(x)), alike, more)

    def infer(self, inputs: Tensors) -> list[Tensor]:
        [x] = super().infer(inputs)
        kept = (1,) if self.keepdims else ()
        extents = (kept if axis in self.axes else (n,) for axis, n in enumerate(x.shape))
        return [Tensor(sum(extents, ()))]

    def reference(self, *values: Array) -> Array:
        y = self.coeff * self.reduce(values[0])
        return y if self.keepdims else y.squeeze(self.axes)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """The row's own error, and two roundings for a coefficient and the product with it."""
        error = abs(self.coeff) * self.error(values[0]).reshape(expected[0].shape)
        return error if self.coeff == 1 else error + 2 * U * np.abs(expected[0])

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [
            (cls((1, 2)), [(2, 3, 4)]),
            (cls((1, 3), keepdims=True), [(2, 17, 3, 2)]),
            (cls((0, 1), coeff=-0.5), [(3, 5)]),
        ]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        coeff = draws.choice(1.0, 1.0, 0.5, -3.0)
        return cls(draw_axes(draws, len(shape)), draws.flag(), coeff), [shape]


class Sum(Reduction):
    """A reduction that only adds, so that small integers leave no error."""

    @property
    def exact_on_integers(self) -> bool:
        return self.coeff == 1

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        [x] = super().data(dataset, inputs, rng)
        terms = self.terms(x.shape)
        if dataset == "integers" and terms > EXACT_TERMS:
            x *= rng.random(x.shape, np.float32) < EXACT_TERMS / terms
        return [x]


class ReduceSum(Sum):
    """coeff times the sum along `axes`."""

    name = "reduce_sum"

    def reduce(self, x: Array) -> Array:
        return np.asarray(x.sum(self.axes, keepdims=True))

    def error(self, x: Array) -> Array:
        """`rounding.long_sum_error`."""
        return self.signed_error(x)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [*super().edge_cases(), (cls((2,)), [(2, 3)])]


class ReduceMean(Reduction):
    """coeff times the mean along `axes`."""

    name = "reduce_mean"

    def reduce(self, x: Array) -> Array:
        return np.asarray(x.mean(self.axes, keepdims=True))

    def error(self, x: Array) -> Array:
        """`rounding.long_sum_error`, and two roundings for each axis's count."""
        return self.signed_error(x, more=2 * len(self.axes))


class ReduceAsum(Sum):
    """coeff times the sum of |x| along `axes`."""

    name = "reduce_asum"

    def reduce(self, x: Array) -> Array:
        return np.asarray(np.abs(x).sum(self.axes, keepdims=True))

    def error(self, x: Array) -> Array:
        """K u of the sum: terms of one sign can all be rounded away alike."""
        return sum_error(self.terms(x.shape)) * self.reduce(x)


class ReduceSumsq(Sum):
    """coeff times the sum of x^2 along `axes`."""

    name = "reduce_sumsq"

    def reduce(self, x: Array) -> Array:
        return np.asarray(np.square(x).sum(self.axes, keepdims=True))

    def error(self, x: Array) -> Array:
        """K u of the sum, and f for squares taken as powers."""
        return (sum_error(self.terms(x.shape)) + FUNCTION) * self.reduce(x)


class ReduceMax(Reduction):
    """coeff times the largest value along `axes`."""

    name = "reduce_max"

    def reduce(self, x: Array) -> Array:
        return np.asarray(x.max(self.axes, keepdims=True))

    def error(self, x: Array) -> Array:
        """None: a maximum only moves data."""
        return np.zeros_like(self.reduce(x))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        [x] = super().data(dataset, inputs, rng)
        return [(1 + np.abs(x)) * -1e30 if dataset == "edges" else x]


class ReduceLogsumexp(Reduction):
    """coeff times log(sum of exp(x)) along `axes`, which is finite for any finite x."""

    name = "reduce_logsumexp"

    def reduce(self, x: Array) -> Array:
        top = x.max(self.axes, keepdims=True)
        return np.asarray(top + np.log(np.exp(x - top).sum(self.axes, keepdims=True)))

    def error(self, x: Array) -> Array:
        """2 (K + 2) u + 2 f, since the sum's relative error is the log's absolute one.

        The log itself and the sum with the maximum add (f + 2u) (|y| + |max|).
        """
        size = np.abs(self.reduce(x)) + np.abs(x.max(self.axes, keepdims=True))
        floor = 2 * sum_error(self.terms(x.shape) + 2) + 2 * FUNCTION
        return np.asarray(floor + (FUNCTION + 2 * U) * size)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        if dataset == "edges":
            return [past_exp(inputs[0], self.axes, rng)]
        return super().data(dataset, inputs, rng)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [
            (cls((1,), keepdims=True), [(1, 2)]),
            (cls((1, 2)), [(5, 3, 4)]),
            (cls((1, 3), coeff=-0.5), [(2, 17, 3, 2)]),
        ]
