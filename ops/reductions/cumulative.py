"""Running sums and products."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from opparity.ops.adjoints import through_sums
from opparity.ops.data import ALL_SPECIAL, MASK_VALUES, DataSet, Random
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact, stacked
from opparity.ops.integers import exact_except, is_whole, overflows
from opparity.ops.operator import LONG, Errors, Example, Operator, filled
from opparity.ops.reductions.factors import binades, factors_in_range, product_error
from opparity.ops.reductions.reduce import past_exp
from opparity.ops.rounding import function_error, in_force, roundoff
from opparity.ops.tensor import (
    FLOATS,
    WIDE_NUMBERS,
    Array,
    Tensor,
    Tensors,
    require_axis,
    require_scope,
)


@dataclass(frozen=True)
class Cumulative(Operator):
    """y[i] combines x[0] to x[i] along `axis`.

    With `exclusive`, it leaves x[i] itself out. With `reverse`, it starts from the end.
    """

    function: ClassVar[np.ufunc]
    dtypes = WIDE_NUMBERS
    special_values = ALL_SPECIAL
    may_be_empty = True

    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer(self, inputs: Tensors) -> list[Tensor]:
        (x,) = self.unpack(inputs, 1)
        require_axis(self.axis, x.rank)
        return [x]

    def running(self, function: np.ufunc, x: Array) -> Array:
        rows = np.moveaxis(x, self.axis, 0)[:: -1 if self.reverse else 1]
        if self.exclusive:
            rows = np.concatenate([np.full_like(rows[:1], function.identity), rows[:-1]])
        y = function.accumulate(rows, 0, x.dtype)
        return np.moveaxis(y[:: -1 if self.reverse else 1], 0, self.axis)

    def reference(self, *values: Array) -> Array:
        return self.running(self.function, values[0])

    def passed_back(self, function: np.ufunc, dy: Array) -> Array:
        """For each element, the function over all outputs that it is a part of."""
        return replace(self, reverse=not self.reverse).running(function, dy)

    def counts(self, x: Array) -> Array:
        return self.running(np.add, np.ones(x.shape))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(2), [(2, 3, 19)]
        yield cls(1, exclusive=True, reverse=True), [(2, 5, 5)]
        yield cls(0, exclusive=True), [Tensor((5, 3), "int32")]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        return cls(draws.axis(len(shape)), draws.flag(), draws.flag()), [shape]


class CumSum(Cumulative):
    """The running sum."""

    name = "cumsum"
    function = np.add
    exact_on_integers = True

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """K u of the magnitudes' sum, for the K terms so far. Integers are exact."""
        (x,) = values
        size = self.reference(np.abs(1.0 * x))
        if is_whole(x):
            return exact_except(overflows(size, x.dtype))
        return np.asarray((self.counts(x) * in_force().summing + in_force().stored_sum) * size)

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        return [through_sums(dy.shape[self.axis], lambda each: self.passed_back(np.add, each), dy)]

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return room // max(1, inputs[0].shape[self.axis])

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return self.reference(*filled(values, errors))

    @classmethod
    def long_sums(cls) -> Iterable[Example]:
        yield cls(1), [(2, LONG)]


class CumProd(Cumulative):
    """The running product."""

    name = "cumprod"
    function = np.multiply

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """`factors.product_error`."""
        (x,) = values
        return product_error(expected[0], x.shape[self.axis], self.running(np.add, binades(x)))

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        """The product of the earlier factors, times what the later ones make of the cotangents."""
        way, n = -1 if self.reverse else 1, dy.shape[self.axis]
        x, dy = (
            v.moved(lambda each: np.moveaxis(each, self.axis, 0)[::way]) for v in (inputs[0], dy)
        )
        before, later = [Inexact.of(np.ones(x.shape[1:]))], [dy[-1] * (not self.exclusive)]
        for at in range(1, n):
            before.append(before[-1] * x[at - 1])
            later.append(dy[n - at - 1 + self.exclusive] + x[n - at] * later[-1])
        dx = stacked(before) * stacked(later[::-1]) * Inexact.of(1.0, function_error())
        return [dx.moved(lambda each: np.moveaxis(each[::way], 0, self.axis))]

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        grown = self.reference(np.abs(values[0]) + filled(values, errors)[0])
        return np.asarray(grown - np.abs(outputs[0]))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        return [factors_in_range(super().data(dataset, inputs, rng)[0], (self.axis,))]


class LogCumSumExp(Cumulative):
    """The log of the running sum of exp(x), which is finite for any finite x."""

    name = "logcumsumexp"
    function = np.logaddexp
    dtypes = FLOATS
    special_values = MASK_VALUES
    mask_value = -np.inf

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(not self.exclusive, "has no exclusive form")
        return super().infer(inputs)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """K (2f + 2u |y|): each step takes an exp and a log, and rounds a partial result."""
        size = np.abs(expected[0])
        return np.asarray(self.counts(size) * (2 * function_error() + 2 * roundoff() * size))

    def backward(self, dy: Inexact, y: Inexact, x: Inexact) -> list[Inexact]:
        """The sum of dy exp(x - y), which runtimes take in logarithms, once for each sign."""
        is_real = np.isfinite(y.value)

        def total(weights: Array) -> Array:
            logs = np.where(is_real, np.log(np.maximum(weights, 0)) - y.value, -np.inf)
            return np.asarray(np.exp(x.value + self.passed_back(np.logaddexp, logs)))

        largest, error = (
            np.where(is_real, v, 0).max(self.axis, keepdims=True) for v in (y.reach, y.error)
        )
        logs = (
            largest + x.reach + np.abs(np.log(np.where(dy.value != 0, np.abs(dy.value), 1))).max()
        )
        own = (dy.shape[self.axis] + 2) * (function_error() + 2 * roundoff() * logs)
        moved = total(dy.error) + np.expm1(error + x.error + own) * total(dy.reach)
        return [Inexact(total(dy.value) - total(-dy.value), moved)]

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return self.running(np.maximum, *filled(values, errors))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        if dataset == "edges":
            return [past_exp(inputs[0], (self.axis,), rng)]
        return super().data(dataset, inputs, rng)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls(1), [(5, 7, 2)])]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        return cls(draws.axis(len(shape))), [shape]
