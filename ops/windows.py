"""Sliding windows, as convolution and pooling share them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_scope
from opparity.ops.workload import LOOP_STEPS, Workload


@dataclass(frozen=True)
class Window:
    """A window's geometry. `pads` holds every axis's leading pad, then every trailing one."""

    kernel: Shape
    strides: Shape
    pads: Shape
    dilations: Shape

    @property
    def spans(self) -> Shape:
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    @property
    def pad_pairs(self) -> list[tuple[int, int]]:
        rank = len(self.kernel)
        return list(zip(self.pads[:rank], self.pads[rank:], strict=True))

    @property
    def symmetric_pads(self) -> Shape | None:
        """One pad for each axis, if both ends of every axis have the same."""
        leading = self.pads[: len(self.kernel)]
        return leading if self.pads == leading * 2 else None

    def check(self, rank: int) -> None:
        """Raises `OutOfScope` unless this is a window over `rank` spatial axes."""
        require_scope(1 <= rank <= 3, "takes 1 to 3 spatial axes")
        lengths = tuple(map(len, (self.kernel, self.strides, self.dilations, self.pads)))
        require_scope(lengths == (rank, rank, rank, 2 * rank), f"needs attributes for {rank} axes")
        require_scope(min(self.pads) >= 0, "has negative padding")
        require_scope(min(self.kernel + self.strides + self.dilations) > 0, "has a step below 1")

    def padded_size(self, shape: Shape) -> int:
        rank = len(self.kernel)
        extents = zip(shape[-rank:], self.pad_pairs, strict=True)
        return math.prod(shape[:-rank]) * math.prod(n + sum(pads) for n, pads in extents)

    def workload(self, x: Tensor, outputs: Tensors) -> Workload:
        """The workload of one pass over the outputs for each of its `taps`."""
        padded, each_tap = self.padded_size(x.shape), LOOP_STEPS + sum(y.size for y in outputs)
        return Workload(padded + math.prod(self.kernel) * each_tap, padded)

    def slack(self, spatial: Shape) -> Shape:
        """How far the window can travel along each padded axis; negative if it does not fit."""
        axes = zip(spatial, self.pad_pairs, self.spans, strict=True)
        return tuple(extent + sum(pads) - span for extent, pads, span in axes)

    def positions(self, spatial: Shape) -> Shape:
        axes = zip(self.slack(spatial), self.strides, strict=True)
        return tuple(slack // stride + 1 for slack, stride in axes)

    def same_pads(self, spatial: Shape, odd_first: bool) -> Shape:
        """The least pads that give ceil(extent / stride) positions: what formats call SAME."""
        axes = zip(spatial, self.strides, self.spans, strict=True)
        totals = [max(0, span - (extent - 1) % stride - 1) for extent, stride, span in axes]
        leading = [(total + odd_first) // 2 for total in totals]
        return (*leading, *(total - pad for total, pad in zip(totals, leading, strict=True)))

    def shrunk(self, spatial: Shape) -> Shape:
        """Extents with about five positions each, and the remainders that strides leave."""
        return tuple(
            extent - stride * max(0, min(count - 4 - count % 2, (extent - 2) // stride))
            for extent, stride, count in zip(
                spatial, self.strides, self.positions(spatial), strict=True
            )
        )

    def cuts(self, counts: Shape) -> Iterator[tuple[slice, ...]]:
        """For each kernel element in C order, where it lies at each of `counts` positions."""
        for offsets in itertools.product(*map(range, self.kernel)):
            axes = zip(offsets, self.dilations, self.strides, counts, strict=True)
            yield tuple(slice(o * d, o * d + s * (n - 1) + 1, s) for o, d, s, n in axes)

    def taps(self, x: Array, fill: float = 0.0) -> Iterator[Array]:
        """For each kernel element in C order, what it sees at every position of x's last axes."""
        rank = len(self.kernel)
        padded = np.pad(x, [(0, 0)] * (x.ndim - rank) + self.pad_pairs, constant_values=fill)
        for cuts in self.cuts(self.positions(x.shape[-rank:])):
            yield padded[(slice(None),) * (x.ndim - rank) + cuts]
