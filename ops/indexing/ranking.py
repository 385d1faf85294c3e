"""The places of the largest or the smallest values along an axis."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from opparity.ops.adjoints import places_of, scattered
from opparity.ops.data import ALL_SPECIAL
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.one_hot import OneHot
from opparity.ops.operator import Arrays, Errors, Example, Operator, Value, filled
from opparity.ops.tensor import (
    NUMBERS,
    Array,
    Tensor,
    Tensors,
    require_axis,
    require_scope,
    with_extent,
)


def order(x: Array, axis: int, largest: bool) -> Array:
    """The indices from the best on. Of equal values the first comes first, and NaN is greatest."""
    if not largest:
        return np.argsort(x, axis, kind="stable").astype(np.int64)
    return np.asarray(np.lexsort((-x if x.dtype.kind == "f" else ~x, x == x), axis), np.int64)


@dataclass(frozen=True)
class Ranking(Operator):
    """Ranks the values of x along `axis`. Indices are int64."""

    dtypes = NUMBERS
    special_values = ALL_SPECIAL
    compares_only = True

    axis: int

    def check(self, inputs: Tensors) -> Tensor:
        (x,) = self.unpack(inputs, 1)
        require_axis(self.axis, x.rank)
        return x

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Arrays | None:
        """Exact."""
        return None

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return room

    def contested(self, x: Array, reach: Array | float, largest: bool, count: int) -> Array:
        """For each of the best `count` places, whether a neighbour is within `reach` of it."""
        ranked = np.take_along_axis(1.0 * x, order(x, self.axis, largest), self.axis)
        gaps = np.abs(np.diff(ranked, 1, self.axis, -np.inf, np.inf))
        before, after = (gaps.take(range(at, at + count), self.axis) for at in (0, 1))
        return np.asarray(np.minimum(before, after) <= reach)

    def in_doubt(self, values: Sequence[Array], errors: Errors, largest: bool, count: int) -> Array:
        reach = 2 * filled(values, errors)[0].max(self.axis, keepdims=True)
        return np.asarray(self.contested(values[0], reach, largest, count) & (reach > 0))


@dataclass(frozen=True)
class TopK(Ranking):
    """The `k` largest or smallest values, from the best on, and their indices.

    Of equal values the first comes first, unless `ties` leaves their order open.
    """

    name = "top_k"
    chooses = True

    k: int
    largest: bool = True
    ties: Literal["first", "open"] = "open"

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = self.check(inputs)
        require_scope(0 < self.k <= x.shape[self.axis], "needs a k from 1 to the axis's extent")
        shape = with_extent(x.shape, self.axis, self.k)
        return [Tensor(shape, x.dtype), Tensor(shape, "int64")]

    def reference(self, *values: Array) -> list[Array]:
        best = order(values[0], self.axis, self.largest).take(range(self.k), self.axis)
        return [np.take_along_axis(values[0], best, self.axis), best]

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Arrays | None:
        """Exact. With open `ties`, nothing is demanded of the indices of equal values."""
        tied = self.contested(values[0], 0, self.largest, self.k)
        if self.ties == "first" or not tied.any():
            return None
        return [np.zeros(tied.shape), np.where(tied, np.inf, 0)]

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        """A value that may be tied may take any cotangent of its row, or none."""
        (x,), n = inputs, inputs[0].shape[self.axis]
        ranked = np.take_along_axis(
            places_of(x.shape), order(x.value, self.axis, self.largest), self.axis
        )
        dx = scattered(dy, ranked.take(range(self.k), self.axis), x.shape)
        is_tied = self.contested(
            x.value, 2 * x.error.max(self.axis, keepdims=True), self.largest, n
        )
        doubt = np.where(is_tied, 2 * dy.reach.max(self.axis, keepdims=True), 0)
        return [Inexact(dx.value, dx.error + scattered(Inexact.of(doubt), ranked, x.shape).value)]

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Arrays:
        moved = filled(values, errors)[0].max(self.axis, keepdims=True)
        return [moved, np.where(self.in_doubt(values, errors, self.largest, self.k), np.inf, 0)]

    @property
    def mask_value(self) -> float:
        return -np.inf if self.largest else np.inf

    def shrink(self, inputs: Tensors) -> Example:
        return self, inputs

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(1, 5), [(3, 37)]
        yield cls(1, 3, largest=False, ties="first"), [(2, 7, 3)]
        yield cls(1, 30, ties="first"), [(2, 40)]  # runtimes sort so many in another way
        yield cls(0, 4, ties="first"), [Tensor((4, 5), "int32")]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        axis = draws.axis(len(shape))
        k = draws.integer(1, shape[axis])
        return cls(axis, k, draws.flag(), draws.choice("open", "first")), [shape]


@dataclass(frozen=True)
class ArgMax(Ranking):
    """The index of the largest value, or the `smallest`: of equal ones, the first, or `last`."""

    name = "argmax"

    keepdims: bool = False
    smallest: bool = False
    last: bool = False

    def infer(self, inputs: Tensors) -> list[Tensor]:
        shape, kept = self.check(inputs).shape, (1,) * self.keepdims
        require_scope(shape[self.axis], "has no value to choose")
        return [Tensor((*shape[: self.axis], *kept, *shape[self.axis + 1 :]), "int64")]

    def reference(self, *values: Array) -> Array:
        x = np.flip(values[0], self.axis) if self.last else values[0]
        at = (x.argmin if self.smallest else x.argmax)(self.axis, keepdims=self.keepdims)
        return np.asarray(x.shape[self.axis] - 1 - at if self.last else at, np.int64)

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        in_doubt = self.in_doubt(values, errors, not self.smallest, 1)
        return np.where(in_doubt, np.inf, 0).reshape(outputs[0].shape)

    @property
    def mask_value(self) -> float:
        return np.inf if self.smallest else -np.inf

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(1), [(3, 37)]
        yield cls(1, keepdims=True, smallest=True, last=True), [(2, 9, 3)]
        yield cls(0, last=True), [Tensor((9, 5), "int32")]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        return cls(draws.axis(len(shape)), *draws.several(3, draws.flag)), [shape]


class Hardmax(Ranking):
    """1 at the first of the largest values, and 0 elsewhere."""

    name = "hardmax"
    dtypes = ("float32",)
    mask_value = -np.inf
    jumps = True

    def infer(self, inputs: Tensors) -> list[Tensor]:
        return [self.check(inputs)]

    def reference(self, *values: Array) -> Array:
        y = np.zeros_like(values[0])
        np.put_along_axis(y, values[0].argmax(self.axis, keepdims=True), 1, self.axis)
        return y

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return np.asarray(1.0 * self.in_doubt(values, errors, True, 1))

    def decomposed(self, x: Value) -> Value:
        return x.then(ArgMax(self.axis)).then(OneHot(x.shape[self.axis], self.axis))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls(1), [(2, 9, 3)])]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape(2, 4)
        return cls(draws.axis(len(shape))), [shape]
