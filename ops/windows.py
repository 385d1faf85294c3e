"""Sliding windows, as convolution and pooling share them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opparity.ops.tensor import Array, Shape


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

    def slack(self, spatial: Shape) -> Shape:
        """How far the window can travel along each padded axis; negative if it does not fit."""
        axes = zip(spatial, self.pad_pairs, self.spans, strict=True)
        return tuple(extent + sum(pads) - span for extent, pads, span in axes)

    def positions(self, spatial: Shape) -> Shape:
        axes = zip(self.slack(spatial), self.strides, strict=True)
        return tuple(slack // stride + 1 for slack, stride in axes)

    def shrunk(self, spatial: Shape) -> Shape:
        """Extents with about five positions each, and the remainders that strides leave."""
        return tuple(
            extent - stride * max(0, min(count - 4 - count % 2, (extent - 2) // stride))
            for extent, stride, count in zip(
                spatial, self.strides, self.positions(spatial), strict=True
            )
        )

    def taps(self, x: Array, fill: float = 0.0) -> Iterator[Array]:
        """For each kernel element in C order, what it sees at every position of x's last axes."""
        rank = len(self.kernel)
        counts = self.positions(x.shape[-rank:])
        padded = np.pad(x, [(0, 0)] * (x.ndim - rank) + self.pad_pairs, constant_values=fill)
        for offsets in itertools.product(*map(range, self.kernel)):
            axes = zip(offsets, self.dilations, self.strides, counts, strict=True)
            cuts = [slice(o * d, o * d + s * (n - 1) + 1, s) for o, d, s, n in axes]
            yield padded[(slice(None),) * (x.ndim - rank) + tuple(cuts)]
