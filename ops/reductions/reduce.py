"""Reductions over any set of axes."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from opparity.ops import rounding
from opparity.ops.adjoints import groups_along, shares_of_largest
from opparity.ops.data import ALL_SPECIAL, MASK_VALUES, OFFSET, DataSet, Random, normal
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.integers import ends, exact_except, is_whole, overflows, quotient
from opparity.ops.operator import LONG, Errors, Example, Operator
from opparity.ops.tensor import (
    FLOATS,
    NUMBERS,
    Array,
    DTypes,
    Shape,
    Tensor,
    Tensors,
    require_axis,
    require_scope,
)
from opparity.ops.traits import Monotone, Summing, through_magnitudes

EXACT_TERMS = 1 << 20
"""So many squares of small integers still sum to less than 2^24."""


def norm_error(norm: Array, p: float, terms: int) -> Array:
    """The error of (sum of K terms |x|^p)^(1/p): (K + 4) u + (2 + 2 |log norm|) f of it.

    The log covers a rounded exponent 1/p, and powers taken as exp(p log x). Terms that underflow
    add at most (K tiny)^(1/p).
    """
    logs = np.abs(np.log(np.maximum(norm, rounding.TINY)))
    share = rounding.sum_error(terms + 4) + (2 + 2 * logs) * rounding.function_error()
    return np.asarray(
        norm * share + (terms * rounding.tiny()) ** (1 / p) + rounding.overflow(norm**p)
    )


def past_exp(tensor: Tensor, axes: Shape, rng: Random) -> Array:
    """Data in whose groups along `axes`, by turns, all values or one leave the range of exp."""
    groups = tuple(1 if axis in axes else n for axis, n in enumerate(tensor.shape))
    first = tuple(slice(1 if axis in axes else None) for axis in range(tensor.rank))
    x = normal(tensor, rng) + np.resize([OFFSET, 0, -1000, 0, 1000], groups)
    x[first] += np.resize([0, 95, 0, -120, 0], groups)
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
        return replace(resolved, axes=tuple(sorted(resolved.axes)))

    def infer(self, inputs: Tensors) -> list[Tensor]:
        (x,) = self.unpack(inputs, 1)
        require_scope(self.axes, "names no axis")
        require_scope(len(set(self.axes)) == len(self.axes), "names an axis twice")
        for axis in self.axes:
            require_axis(axis, x.rank)
        return [x]

    def terms(self, shape: Shape) -> int:
        return math.prod(shape[axis] for axis in self.axes)


@dataclass(frozen=True)
class Reduction(OverAxes, Monotone):
    """y = coeff * (a value for each group along `axes`), which remain as 1s with `keepdims`.

    Integer results are exact, and undefined where the terms' magnitudes sum past the dtype.
    """

    of_nothing: ClassVar[float | None] = None
    """The value of an empty group; None if empty tensors are out of scope."""
    also_in: ClassVar[DTypes] = ()
    """The other dtypes of the edge cases."""
    long_axes: ClassVar[Shape] = ()
    """The axes of a matrix along which its `long_sums` run."""
    special_values = ALL_SPECIAL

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
        alike = rounding.likeness(x, self.axes, terms)
        return rounding.long_sum_error(terms, self.reduce(x), self.reduce(np.abs(x)), alike, more)

    def takes_empty(self, inputs: Tensors) -> bool:
        return self.of_nothing is not None

    def infer(self, inputs: Tensors) -> list[Tensor]:
        [x] = super().infer(inputs)
        require_scope(x.is_float or self.coeff == 1, "has a coefficient for integers")
        is_nan = self.terms(x.shape) == 0 and math.isnan(self.of_nothing or 0)
        require_scope(x.is_float or not is_nan, "has no integer result for an empty group")
        kept = (1,) if self.keepdims else ()
        extents = (kept if axis in self.axes else (n,) for axis, n in enumerate(x.shape))
        return [Tensor(sum(extents, ()), x.dtype)]

    def reference(self, *values: Array) -> Array:
        y = self.reduce(values[0]) if values[0].size else self.without_terms(values[0])
        y = y.astype(values[0].dtype) if is_whole(values[0]) else self.coeff * y
        return y if self.keepdims else y.squeeze(self.axes)

    def without_terms(self, x: Array) -> Array:
        assert self.of_nothing is not None
        shape = [1 if axis in self.axes else n for axis, n in enumerate(x.shape)]
        low, high = ends(x.dtype) if is_whole(x) else (-np.inf, np.inf)
        value = (
            low if self.of_nothing < low else high if self.of_nothing > high else self.of_nothing
        )
        return np.full(shape, value, x.dtype)

    def integer_error(self, x: Array) -> Array | None:
        """The bound of `reduce` for integers."""
        return exact_except(overflows(self.reduce(np.abs(x * 1.0)), x.dtype))

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return max(1, room // max(1, self.terms(inputs[0].shape)))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """The row's own error, and two roundings for a coefficient and the product with it."""
        if is_whole(values[0]):
            whole = self.integer_error(values[0])
            return None if whole is None else whole.reshape(expected[0].shape)
        error = abs(self.coeff) * self.error(values[0]).reshape(expected[0].shape)
        if self.coeff == 1:
            return error
        unscaled = rounding.overflow(expected[0] / (self.coeff or 1))
        return np.asarray(error + 2 * rounding.roundoff() * np.abs(expected[0]) + unscaled)

    def slope(self, x: Inexact) -> Inexact | None:
        """The slope of a group's value in each element; None leaves it to the decomposition."""
        return None

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact] | None:
        slope = self.slope(inputs[0])
        kept = dy if self.keepdims else dy.moved(lambda each: np.expand_dims(each, self.axes))
        return None if slope is None else [kept * self.coeff * slope]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((1, 2)), [(2, 3, 4)]
        yield cls((1, 3), keepdims=True), [(2, 17, 3, 2)]
        yield cls((0, 1), coeff=-0.5), [(3, 5)]
        yield from ((cls((1,)), [Tensor((5, 19), dtype)]) for dtype in cls.also_in)
        if cls.of_nothing is not None:
            yield cls((1,)), [(2, 0, 3)]

    @classmethod
    def long_sums(cls) -> Iterable[Example]:
        return [(cls((axis,)), [(2, LONG) if axis else (LONG, 3)]) for axis in cls.long_axes]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        coeff = draws.choice(1.0, 1.0, 0.5, -3.0)
        return cls(draw_axes(draws, len(shape)), draws.flag(), coeff), [shape]


class Sum(Reduction):
    """A reduction that only adds, so that small integers leave no error."""

    of_nothing = 0.0
    dtypes = NUMBERS
    long_axes: ClassVar[Shape] = (1,)

    @property
    def exact_on_integers(self) -> bool:
        return self.coeff == 1

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        [x] = super().data(dataset, inputs, rng)
        terms = self.terms(x.shape)
        if dataset == "integers" and terms > EXACT_TERMS:
            x *= rng.random(x.shape, np.float32) < EXACT_TERMS / terms
        return [x]


class ReduceSum(Sum, Summing):
    """coeff times the sum along `axes`."""

    name = "reduce_sum"
    also_in = ("int64", "float64")
    long_axes = (1, 0)

    def reduce(self, x: Array) -> Array:
        return np.asarray(x.sum(self.axes, keepdims=True))

    def error(self, x: Array) -> Array:
        """`rounding.long_sum_error`."""
        return self.signed_error(x)

    def slope(self, x: Inexact) -> Inexact:
        return Inexact.of(1.0)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [*super().edge_cases(), (cls((2,)), [(2, 3)])]


class ReduceMean(Reduction, Summing):
    """coeff times the mean along `axes`. No standard says which way one of integers rounds."""

    name = "reduce_mean"
    of_nothing = math.nan
    dtypes = NUMBERS
    also_in = ("int32",)
    long_axes = (1, 0)

    def integer_error(self, x: Array) -> Array:
        count = np.asarray(self.terms(x.shape))
        total = x.sum(self.axes, keepdims=True)
        too_large = overflows(np.abs(x * 1.0).sum(self.axes, keepdims=True), x.dtype)
        return np.where(too_large, np.inf, total % count.astype(total.dtype) != 0)

    def reduce(self, x: Array) -> Array:
        total = x.sum(self.axes, keepdims=True)
        if is_whole(x):
            return quotient(total, np.asarray(self.terms(x.shape), total.dtype))
        # NumPy's mean of nothing prints a warning that `errstate` does not silence.
        return np.asarray(total / self.terms(x.shape))

    def error(self, x: Array) -> Array:
        """`rounding.long_sum_error`, and two roundings for each axis's count."""
        return self.signed_error(x, more=2 * len(self.axes))

    def slope(self, x: Inexact) -> Inexact:
        return Inexact.of(1.0) / self.terms(x.shape)


class ReduceAsum(Sum):
    """coeff times the sum of |x| along `axes`."""

    name = "reduce_asum"

    def reduce(self, x: Array) -> Array:
        return np.asarray(np.abs(x).sum(self.axes, keepdims=True))

    def error(self, x: Array) -> Array:
        """K u of the sum: terms of one sign can all be rounded away alike."""
        return rounding.sum_error(self.terms(x.shape)) * self.reduce(x)

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return through_magnitudes(self, values[0], errors, outputs[0])

    def slope(self, x: Inexact) -> Inexact:
        return x.switch(-1.0, 1.0)


class ReduceSumsq(Sum):
    """coeff times the sum of x^2 along `axes`."""

    name = "reduce_sumsq"

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return math.isqrt(super().largest_input(inputs, room))

    def reduce(self, x: Array) -> Array:
        return np.asarray(np.square(x).sum(self.axes, keepdims=True))

    def error(self, x: Array) -> Array:
        """K u of the sum, and f for squares taken as powers."""
        return (rounding.sum_error(self.terms(x.shape)) + rounding.function_error()) * self.reduce(
            x
        )

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return through_magnitudes(self, values[0], errors, outputs[0])

    def slope(self, x: Inexact) -> Inexact:
        return x * 2


class ReduceMax(Reduction):
    """coeff times the largest value along `axes`."""

    name = "reduce_max"
    of_nothing = -math.inf
    dtypes = (*NUMBERS, "bool")
    also_in = ("int64", "bool")
    mask_value = -np.inf
    chooses = True

    def integer_error(self, x: Array) -> None:
        """Exact."""

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return room

    def reduce(self, x: Array) -> Array:
        return np.asarray(x.max(self.axes, keepdims=True))

    def error(self, x: Array) -> Array:
        """None: a maximum only moves data."""
        return np.zeros_like(self.reduce(x))

    def slope(self, x: Inexact) -> Inexact:
        return shares_of_largest(x, groups_along(x.shape, self.axes))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        [x] = super().data(dataset, inputs, rng)
        if x.dtype == bool and x.size:
            return [x & (rng.random(x.shape) * self.terms(x.shape) < 1.5)]
        return [(1 + np.abs(x)) * -1e30 if dataset == "edges" and inputs[0].is_float else x]


class ReduceLogsumexp(Reduction):
    """coeff times log(sum of exp(x)) along `axes`, which is finite for any finite x."""

    name = "reduce_logsumexp"
    of_nothing = -math.inf
    dtypes = FLOATS
    special_values = MASK_VALUES
    mask_value = -np.inf

    def reduce(self, x: Array) -> Array:
        top = np.nan_to_num(x.max(self.axes, keepdims=True), posinf=0, neginf=0)
        return np.asarray(top + np.log(np.exp(x - top).sum(self.axes, keepdims=True)))

    def error(self, x: Array) -> Array:
        """2 (K + 2) u + 2 f, since the sum's relative error is the log's absolute one.

        The log itself and the sum with the maximum add (f + 2u) (|y| + |max|).
        """
        size = np.abs(self.reduce(x)) + np.abs(x.max(self.axes, keepdims=True))
        floor = 2 * rounding.sum_error(self.terms(x.shape) + 2) + 2 * rounding.function_error()
        return np.asarray(floor + (rounding.function_error() + 2 * rounding.roundoff()) * size)

    def slope(self, x: Inexact) -> Inexact:
        error = self.error(x.value) + x.error.max(self.axes, keepdims=True)
        return (x - Inexact(self.reduce(x.value), error)).exp()

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        if dataset == "edges":
            return [past_exp(inputs[0], self.axes, rng)]
        return super().data(dataset, inputs, rng)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((1,), keepdims=True), [(1, 2)]
        yield cls((1, 2)), [(5, 3, 4)]
        yield cls((1, 3), coeff=-0.5), [(2, 17, 3, 2)]
