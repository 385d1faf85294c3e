"""Operators that give the same elements another shape."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from opparity.ops.draws import Draws
from opparity.ops.movement import Movement, from_front, only
from opparity.ops.operator import Example, Value, shrink_tensor
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require, require_axis, require_scope


@dataclass(frozen=True)
class Reshape(Movement):
    """The same elements in C order, with the extents `shape`.

    Every extent is explicit: to write one as 0 or -1 is a dialect's spelling.
    """

    name = "reshape"
    may_be_empty = True

    shape: Shape

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = only(inputs)
        least = 1 if x.size else 0
        require_scope(all(extent >= least for extent in self.shape), "needs positive extents")
        y = Tensor(self.shape, x.dtype)
        require(x.size == y.size, f"{x.size} elements do not fill a shape of {y.size}")
        return [y]

    def reference(self, *values: Array) -> Array:
        return values[0].reshape(self.shape)

    def shrink(self, inputs: Tensors) -> Example:
        """Axes that were kept, merged or divided still are. The channels keep their extent."""
        (x,) = inputs
        if x.size != math.prod(self.shape) or not x.size:
            return self, inputs
        source, target = list(x.shape), list(self.shape)
        small_source, small_target = (shrink_tensor(t).shape for t in (x, Tensor(self.shape)))
        for old, new in matching_runs(x.shape, self.shape):
            if len(new) == 1:
                for axis in old:
                    source[axis] = small_source[axis]
                target[new[0]] = math.prod(source[axis] for axis in old)
            elif len(old) == 1 and old != [1]:
                for axis in new:
                    target[axis] = small_target[axis]
                source[old[0]] = math.prod(target[axis] for axis in new)
        return type(self)(tuple(target)), [Tensor(tuple(source), x.dtype)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((2, 12, 5)), [(2, 3, 4, 5)]
        yield cls((2, 2, 4, 3, 5)), [(2, 8, 3, 5)]
        yield cls((2, 3, 20)), [(2, 3, 4, 5)]
        # No axis survives, so a runtime that packs channels must unpack them.
        yield cls((4, 3, 4)), [(1, 8, 6)]
        yield cls((6,)), [(1, 2, 1, 3)]
        yield cls((2, 3, 1, 1)), [(2, 3)]
        yield cls(()), [(1, 1)]
        yield cls((2, 5)), [(2, 3, 2)]
        # Some formats write "keep this extent" as 0.
        yield cls((3, 0)), [(0, 4)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        factors = draws.shape(2, 6)

        def grouped() -> Shape:
            extents = [factors[0]]
            for factor in factors[1:]:
                merges = len(extents) == 5 or draws.flag()
                extents.append(extents.pop() * factor if merges else factor)
            return tuple(extents)

        source, target = grouped(), grouped()
        return cls(target[::-1] if draws.integer(0, 3) == 3 else target), [source]


def matching_runs(source: Shape, target: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes, one from each shape, with the same elements. Ones stay out."""
    olds, news = (iter([a for a, n in enumerate(shape) if n > 1]) for shape in (source, target))
    for first in olds:
        old, new = [first], [next(news)]
        while excess := math.prod(source[a] for a in old) - math.prod(target[a] for a in new):
            if excess > 0:
                new.append(next(news))
            else:
                old.append(next(olds))
        yield old, new


@dataclass(frozen=True)
class Flatten(Movement):
    """Merge the axes from `axis` to `end_axis`, both included, into one."""

    name = "flatten"
    may_be_empty = True

    axis: int
    end_axis: int = -1

    def canonical(self, inputs: Tensors) -> Self:
        rank = inputs[0].rank
        return type(self)(from_front(self.axis, rank), from_front(self.end_axis, rank))

    def merged(self, shape: Shape) -> Shape:
        stop = self.end_axis + 1
        return (*shape[: self.axis], math.prod(shape[self.axis : stop]), *shape[stop:])

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = only(inputs)
        require_scope(x.rank > 0, "takes at least one axis")
        require_axis(self.axis, x.rank)
        require_axis(self.end_axis, x.rank)
        # Caffe inserts an axis here, and PyTorch refuses.
        require_scope(self.end_axis != self.axis - 1, "merges no axis")
        require(self.axis <= self.end_axis, "the last axis comes before the first", "axis")
        return [Tensor(self.merged(x.shape), x.dtype)]

    def reference(self, *values: Array) -> Array:
        return values[0].reshape(self.merged(values[0].shape))

    def decomposed(self, x: Value) -> Value:
        return x.then(Reshape(self.merged(x.shape)))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(1), [(2, 8, 2, 3)]
        yield cls(0), [(2, 3, 4)]
        yield cls(2), [(2, 3, 4, 5)]
        yield cls(1, 2), [(2, 3, 4, 5)]
        yield cls(1, 1), [(2, 3, 4)]
        yield cls(3, 1), [(2, 3, 4, 5)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        axis = draws.axis(len(shape))
        return cls(axis, draws.integer(axis, len(shape) - 1)), [shape]


@dataclass(frozen=True)
class Unsqueeze(Movement):
    """Insert an axis of extent 1, which is the output's `axis`."""

    name = "unsqueeze"
    may_be_empty = True

    axis: int

    def canonical(self, inputs: Tensors) -> Self:
        return self.with_axes_from_front(inputs[0].rank + 1)

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = only(inputs)
        require_axis(self.axis, x.rank + 1)
        return [Tensor((*x.shape[: self.axis], 1, *x.shape[self.axis :]), x.dtype)]

    def reference(self, *values: Array) -> Array:
        return np.expand_dims(values[0], self.axis)

    def decomposed(self, x: Value) -> Value:
        return x.then(Reshape((*x.shape[: self.axis], 1, *x.shape[self.axis :])))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(0), [(2, 3)]
        yield cls(1), [(2, 8, 3)]
        yield cls(-1), [(2, 3, 4)]
        yield cls(4), [(2, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape(1, 4)
        return cls(draws.axis(len(shape) + 1)), [shape]


@dataclass(frozen=True)
class Permute(Movement):
    """The output's axis i is the input's axis `order[i]`.

    Axes that `order` leaves out follow it in their own order; the canonical form names them all.
    """

    name = "permute"
    may_be_empty = True

    order: Shape

    def canonical(self, inputs: Tensors) -> Self:
        rank = inputs[0].rank
        named = [from_front(axis, rank) for axis in self.order]
        rest = [axis for axis in range(rank) if axis not in named]
        return dataclasses.replace(self, order=(*named, *rest[: max(0, rank - len(named))]))

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = only(inputs)
        require(
            sorted(self.order) == list(range(x.rank)),
            "the order does not name each axis once",
            "axis",
        )
        return [Tensor(tuple(x.shape[axis] for axis in self.order), x.dtype)]

    def reference(self, *values: Array) -> Array:
        return values[0].transpose(self.order)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((1, 0)), [(9, 17)]
        yield cls((0, 2, 3, 1)), [(2, 8, 3, 5)]
        # On equal extents, the inverse order gives the right shape.
        yield cls((0, 3, 1, 2)), [(2, 3, 3, 3)]
        yield cls((0, 2, 1, 3)), [(2, 3, 4, 5)]
        yield cls((2, 0, 4, 1, 3)), [(2, 3, 1, 4, 2)]
        yield cls((0, 1, 1)), [(2, 3, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape(2, 5)
        left = list(range(len(shape)))
        return cls(draws.several(len(shape), lambda: left.pop(draws.axis(len(left))))), [shape]
