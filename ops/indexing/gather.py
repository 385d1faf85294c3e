"""Taking elements by their indices."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.data import EXTREME, DataSet, Random
from opparity.ops.draws import Draws
from opparity.ops.movement import Movement
from opparity.ops.operator import Errors, Example, filled
from opparity.ops.tensor import (
    Array,
    Shape,
    Tensor,
    Tensors,
    require_axis,
    require_count,
    require_indices,
    require_scope,
    with_extent,
)


def longs(*shape: int) -> Tensor:
    return Tensor(shape, "int64")


@dataclass(frozen=True, kw_only=True)
class Gathering(Movement):
    """Inputs: x, and integer indices that are in range.

    With `from_end`, a negative index counts from the end; only the extreme data has any.
    """

    from_end: bool = False

    @abstractmethod
    def shape(self, x: Shape, indices: Shape) -> Shape:
        """The output's shape."""

    @abstractmethod
    def extents(self, x: Shape, indices: Shape) -> Array | int:
        """The extents that the indices select from. They broadcast against the indices."""

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 2)
        x, indices = inputs
        require_indices(indices)
        return [Tensor(self.shape(x.shape, indices.shape), x.dtype)]

    def takes_empty(self, inputs: Tensors) -> bool:
        """No indices, as after a detector that has found nothing."""
        return len(inputs) == 2 and not inputs[1].size

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[Array | int, Array | int]]:
        extents = self.extents(inputs[0].shape, inputs[1].shape)
        return {1: (-extents if self.from_end else 0, extents)}

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return np.asarray(self.reference(filled(values, errors)[0], values[1]))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        x, indices = inputs
        extents = np.broadcast_to(self.extents(x.shape, indices.shape), indices.shape)
        chosen = np.asarray(rng.integers(0, extents, indices.shape))
        chosen.flat[-1:] = extents.flat[-1:] - 1
        return [
            super().data(dataset, [x], rng)[0],
            self.some_from_end(dataset, chosen, extents, rng),
        ]

    def some_from_end(
        self, dataset: DataSet, at: Array, extents: Array | int, rng: Random
    ) -> Array:
        if not self.from_end or dataset not in EXTREME:
            return at
        return np.where(rng.random(at.shape) < 0.5, at - extents, at)

    def shrink(self, inputs: Tensors) -> Example:
        return self, inputs


@dataclass(frozen=True)
class Gather(Gathering):
    """y[a..., i..., b...] = x[a..., indices[i...], b...], where the index stands at `axis`."""

    name = "gather"

    axis: int = 0

    def shape(self, x: Shape, indices: Shape) -> Shape:
        require_axis(self.axis, len(x))
        return (*x[: self.axis], *indices, *x[self.axis + 1 :])

    def extents(self, x: Shape, indices: Shape) -> int:
        return x[self.axis]

    def reference(self, *values: Array) -> Array:
        return np.asarray(np.take(values[0], values[1], self.axis))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(1), [(3, 4, 4), longs(2, 3)]
        yield cls(2, from_end=True), [(2, 3, 17), Tensor((19,), "int32")]
        yield cls(0), [Tensor((5, 3), "int32"), longs()]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        x = draws.shape(1, 4)
        indices = draws.several(draws.integer(0, 2), draws.extent)
        op = cls(draws.axis(len(x)), from_end=draws.flag())
        return op, [x, Tensor(indices, draws.choice("int64", "int32"))]


@dataclass(frozen=True)
class GatherElements(Gathering):
    """y[a..., i, b...] = x[a..., indices[a..., i, b...], b...], where i stands at `axis`.

    The indices have x's rank, and along the other axes are no longer than x.
    """

    name = "gather_elements"

    axis: int = 0

    def shape(self, x: Shape, indices: Shape) -> Shape:
        require_axis(self.axis, len(x))
        require_scope(len(x) == len(indices), "needs indices of x's rank")
        others = zip(with_extent(indices, self.axis, 0), x, strict=True)
        require_scope(all(own <= most for own, most in others), "has indices longer than x")
        return indices

    def extents(self, x: Shape, indices: Shape) -> int:
        return x[self.axis]

    def reference(self, x: Array, indices: Array) -> Array:
        places: list[Array] = list(np.indices(indices.shape, sparse=True))
        places[self.axis] = indices
        return np.asarray(x[tuple(places)])

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        """`partial`: whether the indices are shorter than x along another axis."""
        return {"partial": len({with_extent(t.shape, self.axis, 0) for t in inputs}) > 1}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(1), [(3, 3, 3), longs(3, 5, 3)]
        yield cls(1, from_end=True), [(2, 17), Tensor((2, 19), "int32")]
        yield cls(0), [(3, 4, 5), longs(2, 3, 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        x = draws.shape(1, 4)
        op = cls(draws.axis(len(x)), from_end=draws.flag())
        shape = tuple(draws.choice(n, n, n, draws.integer(1, n)) for n in x)
        indices = with_extent(shape, op.axis, draws.extent())
        return op, [x, Tensor(indices, draws.choice("int64", "int32"))]


@dataclass(frozen=True)
class GatherND(Gathering):
    """y[n..., i..., b...] = x[n..., *indices[n..., i..., :], b...], for `batch_axes` axes n."""

    name = "gather_nd"

    batch_axes: int = 0

    def shape(self, x: Shape, indices: Shape) -> Shape:
        batch = self.batch_axes
        require_scope(0 <= batch < min(len(x), len(indices)), "has too many batch axes")
        require_scope(x[:batch] == indices[:batch], "has indices of another batch")
        require_scope(batch + indices[-1] <= len(x), "indexes more axes than x has")
        return (*indices[:-1], *x[batch + indices[-1] :])

    def extents(self, x: Shape, indices: Shape) -> Array:
        return np.array(x[self.batch_axes :][: indices[-1]], np.int64)

    def reference(self, x: Array, indices: Array) -> Array:
        batch = np.indices(indices.shape[:-1], sparse=True)[: self.batch_axes]
        taken = x[(*batch, *np.moveaxis(indices, -1, 0))]
        return np.array(np.broadcast_to(taken, self.shape(x.shape, indices.shape)))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [(4, 4, 3), longs(2, 3, 2)]
        yield cls(1), [(2, 5, 3), longs(2, 4, 1)]
        yield cls(from_end=True), [(3, 5), longs(17, 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        x = draws.shape(1, 4)
        batch = draws.choice(0, draws.axis(len(x)))
        lookups = draws.several(draws.integer(1, 2), draws.extent)
        indices = longs(*x[:batch], *lookups, draws.integer(1, len(x) - batch))
        return cls(batch, from_end=draws.flag()), [x, indices]


def flat_places(gathering: Gathering, x: Shape, indices: Array) -> Array:
    """Where in the flattened x each output comes from."""
    return np.asarray(gathering.reference(np.arange(math.prod(x)).reshape(x), indices))
