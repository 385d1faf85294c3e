"""Operators that take parts of a tensor."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from opparity.ops.draws import Draws
from opparity.ops.movement import Movement, from_front, only, shrink_except
from opparity.ops.operator import Example
from opparity.ops.tensor import (
    Array,
    Shape,
    Tensor,
    Tensors,
    require,
    require_axis,
    require_scope,
    with_extent,
)


@dataclass(frozen=True)
class Split(Movement):
    """Cut `axis` into consecutive parts of the extents `sizes`, one output for each."""

    name = "split"
    may_be_empty = True

    axis: int
    sizes: Shape

    @property
    def points(self) -> Shape:
        """Where each part but the first begins."""
        return tuple(itertools.accumulate(self.sizes[:-1]))

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = only(inputs)
        require_scope(min(self.sizes, default=-1) >= 0, "has no part, or a negative one")
        require_axis(self.axis, x.rank)
        extent = x.shape[self.axis]
        require(
            sum(self.sizes) == extent,
            f"the parts do not add up to the extent {extent}",
            "attribute",
        )
        return [Tensor(with_extent(x.shape, self.axis, size), x.dtype) for size in self.sizes]

    def reference(self, *values: Array) -> list[Array]:
        return np.split(values[0], self.points, self.axis)

    def shrink(self, inputs: Tensors) -> Example:
        return self, [shrink_except(inputs[0], [self.axis])]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(1, (2, 2, 2)), [(2, 6, 2, 3)]
        yield cls(1, (1, 17, 6)), [(1, 24, 2, 3)]
        yield cls(0, (2, 1)), [(3, 4)]
        # Equal extents split along any axis, so the wrong one raises no error.
        yield cls(2, (2, 2)), [(2, 4, 4, 4)]
        yield cls(-1, (3, 3, 1)), [(2, 3, 7)]
        yield cls(1, (3,)), [(2, 3, 2)]
        yield cls(1, (2, 2)), [(2, 5, 2)]
        yield cls(1, (2, 0, 1)), [(2, 3, 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        axis = draws.axis(len(shape))
        more = draws.several(draws.integer(1, 3), lambda: draws.choice(shape[axis], 1, 2, 8))
        sizes = (shape[axis], *more)
        return cls(axis, sizes), [with_extent(shape, axis, sum(sizes))]


@dataclass(frozen=True)
class Slice(Movement):
    """Python's x[start:end:step] along each of `axes`. Empty `steps` mean ones.

    In the canonical form the axes ascend, and starts and ends count from the front and lie within
    the extent n. The one exception is the end -n - 1, by which a negative step reaches element 0.
    """

    name = "slice"
    may_be_empty = True

    axes: Shape
    starts: Shape
    ends: Shape
    steps: Shape = ()

    def canonical(self, inputs: Tensors) -> Self:
        shape = inputs[0].shape
        steps = self.steps or (1,) * len(self.axes)
        lengths = {len(self.axes), len(self.starts), len(self.ends), len(steps)}
        require_scope(self.axes and len(lengths) == 1, "needs a start, end and step for each axis")
        require_scope(all(steps), "has a step of 0")
        axes = [from_front(axis, len(shape)) for axis in self.axes]
        rows = []
        for axis, *stated in sorted(zip(axes, self.starts, self.ends, steps, strict=True)):
            extent = shape[axis] if 0 <= axis < len(shape) else 1
            start, end, step = slice(*stated).indices(extent)
            start, end = (index if index >= 0 else -extent - 1 for index in (start, end))
            rows.append((axis, start, end, step))
        return type(self)(*zip(*rows, strict=True))

    def cuts(self, rank: int) -> tuple[slice, ...]:
        """One slice for every axis."""
        cut = dict(zip(self.axes, map(slice, self.starts, self.ends, self.steps), strict=True))
        return tuple(cut.get(axis, slice(None)) for axis in range(rank))

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = only(inputs)
        require_scope(len(set(self.axes)) == len(self.axes), "names an axis twice")
        for axis in self.axes:
            require_axis(axis, x.rank)
        kept = (len(range(n)[cut]) for n, cut in zip(x.shape, self.cuts(x.rank), strict=True))
        return [Tensor(tuple(kept), x.dtype)]

    def reference(self, *values: Array) -> Array:
        return values[0][self.cuts(values[0].ndim)]

    def shrink(self, inputs: Tensors) -> Example:
        return self, [shrink_except(inputs[0], self.axes)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((1,), (3,), (12,)), [(2, 16, 2, 3)]
        yield cls((0,), (1,), (2,)), [(3, 4)]
        yield cls((2, 3), (1, 0), (-1, 3)), [(1, 2, 5, 4)]
        # Steps that do not divide what they cross.
        yield cls((2, 3), (0, 1), (5, 8), (2, 3)), [(2, 3, 5, 8)]
        yield cls((2,), (-1,), (-6,), (-1,)), [(2, 3, 5)]
        yield cls((1,), (5,), (0,), (-2,)), [(2, 7, 3)]
        # A reversed axis keeps its extent, and so looks untouched beside one that is cut.
        yield cls((0, 1), (2, 1), (-4, 4), (-1, 1)), [(3, 4, 2)]
        yield cls((1,), (3,), (1,)), [(2, 4, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        rows = []
        for axis in sorted({draws.axis(len(shape)), draws.axis(len(shape))}):
            extent, step = shape[axis], draws.choice(1, 1, 2, 3, -1, -2)
            start = draws.axis(extent)
            limits = (start + 1, extent) if step > 0 else (-extent - 1, start - extent - 1)
            rows.append((axis, start, draws.integer(*limits), step))
        return cls(*zip(*rows, strict=True)), [shape]


@dataclass(frozen=True)
class Select(Movement):
    """The elements at `index` along `axis`, without that axis."""

    name = "select"

    axis: int
    index: int

    def canonical(self, inputs: Tensors) -> Self:
        shape = inputs[0].shape
        axis = from_front(self.axis, len(shape))
        extent = shape[axis] if 0 <= axis < len(shape) else 0
        return type(self)(axis, from_front(self.index, extent))

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = only(inputs)
        require_axis(self.axis, x.rank)
        extent = x.shape[self.axis]
        require(
            0 <= self.index < extent,
            f"index {self.index} is outside the extent {extent}",
            "attribute",
        )
        return [Tensor(x.shape[: self.axis] + x.shape[self.axis + 1 :], x.dtype)]

    def reference(self, *values: Array) -> Array:
        return np.asarray(values[0].take(self.index, self.axis))

    def shrink(self, inputs: Tensors) -> Example:
        return self, [shrink_except(inputs[0], [self.axis])]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(0, 1), [(3,)]
        yield cls(1, 5), [(2, 8, 3, 2)]
        # The other axis of extent 1 must stay.
        yield cls(-1, -1), [(2, 1, 4)]
        yield cls(3, 0), [(2, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        axis = draws.axis(len(shape))
        return cls(axis, draws.axis(shape[axis])), [shape]
