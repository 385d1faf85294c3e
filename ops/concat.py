"""Concatenation."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from opparity.ops.draws import Draws
from opparity.ops.movement import Movement
from opparity.ops.operator import Example
from opparity.ops.tensor import (
    Array,
    Tensor,
    Tensors,
    require,
    require_axis,
    require_one_dtype,
    with_extent,
)


@dataclass(frozen=True)
class Concat(Movement):
    """Join one or more inputs, in order, along `axis`. All their other extents are equal."""

    name = "concat"
    may_be_empty = True

    axis: int

    def infer(self, inputs: Tensors) -> list[Tensor]:
        first = inputs[0]
        require_one_dtype(inputs)
        require(all(t.rank == first.rank for t in inputs), "the inputs differ in rank")
        require_axis(self.axis, first.rank)
        others = {with_extent(t.shape, self.axis, 0) for t in inputs}
        require(len(others) == 1, f"the inputs differ outside axis {self.axis}")
        joined = sum(t.shape[self.axis] for t in inputs)
        return [Tensor(with_extent(first.shape, self.axis, joined), first.dtype)]

    def reference(self, *values: Array) -> Array:
        return np.concatenate(values, self.axis)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(1), [(2, 3, 2)]
        yield cls(0), [(3,), (1,), (2,)]
        yield cls(0), [(1, 2, 3, 2), (2, 2, 3, 2)]
        yield cls(1), [(2, 1, 2, 3), (2, 17, 2, 3), (2, 4, 2, 3)]
        # Equal shapes join along any axis, so the wrong one raises no error.
        yield cls(2), [(1, 2, 3, 3), (1, 2, 3, 3)]
        yield cls(-1), [(2, 2, 2, 1), (2, 2, 2, 3)]
        yield cls(-2), [(2, 1, 2, 2, 3), (2, 1, 2, 1, 3)]
        yield cls(1), [(2, 1 + index % 3) for index in range(12)]
        yield cls(1), [(1, 2, 3), (1, 2, 4)]
        yield cls(1), [(2, 2), Tensor((2, 2), "int32")]
        yield cls(2), [(2, 2), (2, 2)]
        yield cls(1), [(2, 0, 3), (2, 2, 3), (2, 0, 3), (2, 1, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        axis = draws.axis(len(shape))
        more = draws.several(draws.integer(0, 3), lambda: draws.choice(shape[axis], 1, 2, 8))
        return cls(axis), [shape, *(with_extent(shape, axis, extent) for extent in more)]
