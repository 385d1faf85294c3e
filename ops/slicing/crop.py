"""Caffe's crop."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from opparity.ops.draws import Draws
from opparity.ops.movement import Movement, from_front
from opparity.ops.operator import Example, Value, shrink_extent, shrink_tensor
from opparity.ops.slicing import Slice
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require, require_axis, require_count


@dataclass(frozen=True)
class Crop(Movement):
    """Cut x to a reference's extents on `axis` and every later axis, starting at `offsets`.

    Inputs: x, and the reference, of which only the shape counts. Earlier axes stay whole. No offset
    means zeros and a single one serves every axis; the canonical form has one for each cut axis.
    """

    name = "crop"

    axis: int
    offsets: Shape = ()

    def canonical(self, inputs: Tensors) -> Self:
        rank = inputs[0].rank
        axis = from_front(self.axis, rank)
        if len(self.offsets) > 1 or not 0 <= axis < rank:
            return type(self)(axis, self.offsets)
        return type(self)(axis, (self.offsets or (0,)) * (rank - axis))

    def cuts(self, reference: Shape) -> list[slice]:
        """One slice for each axis from `axis` on."""
        extents = zip(self.offsets, reference[self.axis :], strict=True)
        return [slice(offset, offset + extent) for offset, extent in extents]

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 2)
        x, reference = inputs
        require(x.rank == reference.rank, "the inputs differ in rank")
        require_axis(self.axis, x.rank)
        require(
            len(self.offsets) == x.rank - self.axis,
            "the offsets are not one for each axis",
            "attribute",
        )
        for axis, cut in enumerate(self.cuts(reference.shape), self.axis):
            require(cut.start >= 0 and cut.stop <= x.shape[axis], f"the crop leaves axis {axis}")
        return [Tensor(x.shape[: self.axis] + reference.shape[self.axis :], x.dtype)]

    def reference(self, x: Array, reference: Array) -> Array:
        return x[(slice(None),) * self.axis + tuple(self.cuts(reference.shape))]

    def decomposed(self, x: Value, reference: Value) -> Value:
        ends = tuple(cut.stop for cut in self.cuts(reference.shape))
        return x.then(Slice(tuple(range(self.axis, x.rank)), self.offsets, ends))

    def shrink(self, inputs: Tensors) -> Example:
        """The offsets stay; the crop and what lies past it shrink."""
        x, reference = inputs
        if x.rank != reference.rank or len(self.offsets) != x.rank - self.axis or self.axis < 0:
            return self, inputs
        small = shrink_tensor(reference)
        extents = list(shrink_tensor(x).shape)
        for axis, cut in enumerate(self.cuts(reference.shape), self.axis):
            margin = x.shape[axis] - cut.stop
            if margin < 0 or cut.start < 0:
                return self, inputs
            kept_margin = margin if axis == 1 else shrink_extent(margin)
            extents[axis] = cut.start + small.shape[axis] + kept_margin
        return self, [Tensor(tuple(extents), x.dtype), small]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        # The axes before `axis` stay whole, whatever the reference has there.
        yield cls(2), [(2, 3, 5, 6), (1, 2, 3, 4)]
        yield cls(2, (2,)), [(1, 2, 5, 7), (1, 2, 3, 4)]
        yield cls(1, (1, 0, 2)), [(2, 4, 3, 5), (2, 2, 3, 2)]
        yield cls(0, (1, 2)), [(3, 5), (2, 2)]
        yield cls(-1, (3,)), [(2, 2, 2, 3, 6), (2, 2, 2, 2, 2)]
        yield cls(2, (2,)), [(1, 2, 4, 6), (1, 2, 3, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        reference = draws.shape(2, 4)
        axis = draws.axis(len(reference))
        offsets = draws.several(len(reference) - axis, lambda: draws.integer(0, 2))
        op = cls(axis, offsets if draws.flag() else offsets[:1] * len(offsets))
        needed = (*reference[:axis], *(cut.stop for cut in op.cuts(reference)))
        return op, [tuple(extent + draws.integer(0, 2) for extent in needed), reference]
