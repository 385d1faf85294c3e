"""Convolution."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from opparity.ops.data import NO_INFINITY
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Example, at_most_an_empty_batch
from opparity.ops.rounding import likeness, long_sum_error, sum_error
from opparity.ops.tensor import (
    Array,
    Shape,
    Tensor,
    Tensors,
    require,
    require_groups,
    require_scope,
)
from opparity.ops.traits import SumOfProducts
from opparity.ops.windows import Window
from opparity.ops.workload import LOOP_STEPS, PRODUCTS_PER_STEP, Workload

BAND = 512
"""About so many positions go into one GEMM, so that their windows stay in the processor's cache."""


def rows_in_a_band(positions: Shape) -> int:
    return math.ceil(BAND / max(math.prod(positions[1:]), 1))


def alike_products(x: Array, filters: Array, y: Array) -> Array:
    """The likeness for each image and filter. `filters` is (groups, filters in a group, K)."""
    groups, _, terms = filters.shape
    images = x.reshape(len(x), groups, 1, -1)
    alike = np.maximum(likeness(images, (3,), terms), likeness(filters, (2,), terms))
    return np.asarray(alike.reshape(*y.shape[:2], *[1] * (y.ndim - 2)))


def per_channel(dy: Inexact) -> Inexact:
    """A bias's gradient."""
    return dy.sum((0, *range(2, len(dy.shape))))


@dataclass(frozen=True)
class Convolution(SumOfProducts):
    """What a convolution and its transpose share. Inputs: x, a weight, and optionally a bias."""

    special_values = NO_INFINITY
    fresh_weights = (None, 1.0, 0.0)

    strides: Shape = ()
    pads: Shape = ()
    dilations: Shape = ()
    groups: int = 1

    def canonical(self, inputs: Tensors) -> Self:
        rank = inputs[0].rank - 2
        return replace(
            self,
            strides=self.strides or (1,) * rank,
            pads=self.pads or (0, 0) * rank,
            dilations=self.dilations or (1,) * rank,
        )

    def window(self, weight_shape: Shape) -> Window:
        return Window(weight_shape[2:], self.strides, self.pads, self.dilations)

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {"kernel": inputs[1].shape[2:], "bias": len(inputs) == 3}


class Conv(Convolution):
    """Cross-correlation over one to three spatial axes, with zero padding.

    Inputs: x (N, C, *spatial), weight (M, C / groups, *kernel), and optionally bias (M).
    y[n, m, p] = bias[m] + sum over c, k of weight[m, c, k] * x[n, g + c, p * stride +
    k * dilation - leading pad], where g is the first channel of the group that m belongs to.
    `pads` holds every leading pad, then every trailing one. An empty attribute means ones, or no
    padding.
    """

    name = "conv"

    def takes_empty(self, inputs: Tensors) -> bool:
        return at_most_an_empty_batch(inputs)

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(len(inputs) in (2, 3), "takes x, a weight and optionally a bias")
        x, weight, *bias = inputs
        rank = x.rank - 2
        require_scope(1 <= rank <= 3 and weight.rank == x.rank, "takes 1 to 3 spatial axes")
        lengths = (len(self.strides), len(self.dilations), len(self.pads))
        require_scope(lengths == (rank, rank, 2 * rank), f"needs attributes for {rank} axes")
        require_scope(min(self.pads) >= 0, "has negative padding")
        require_scope(min(self.groups, *self.strides, *self.dilations) > 0, "has a step below 1")
        self.require_dtype(inputs)
        filters = weight.shape[0]
        require_groups(self.groups, filters, "filters")
        channels = weight.shape[1] * self.groups
        require(x.shape[1] == channels, f"x has {x.shape[1]} channels, the weight needs {channels}")
        require(all(b.shape == (filters,) for b in bias), "the bias is not one value per filter")
        window = self.window(weight.shape)
        fits = min(window.slack(x.shape[2:])) >= 0
        require(fits, "the kernel is larger than the padded input", "window")
        return [Tensor((x.shape[0], filters, *window.positions(x.shape[2:])))]

    def reference(self, x: Array, weight: Array, *bias: Array) -> Array:
        window = self.window(weight.shape)
        positions = window.positions(x.shape[2:])
        filters = weight.reshape(self.groups, len(weight) // self.groups, -1)
        y = np.empty((len(x), *filters.shape[:2], math.prod(positions)), x.dtype)
        row, rows = math.prod(positions[1:]), rows_in_a_band(positions)
        for image, result in zip(x, y, strict=True):
            taps = list(window.taps(image))
            for top in range(0, positions[0], rows):
                columns = np.stack([tap[:, top : top + rows] for tap in taps], 1)
                band = result[..., top * row : (top + rows) * row]
                np.matmul(filters, columns.reshape(self.groups, filters.shape[2], -1), out=band)
            if bias:
                result += bias[0].reshape(self.groups, -1, 1)
        return y.reshape(len(x), len(weight), *positions)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """`rounding.long_sum_error` of K products, and 2 u S for rounding them and adding the bias.

        Products count as alike where a filter's weights are, or the image's values.
        """
        (x, weight, *_), [y] = values, expected
        # A bound needs few digits, and float32 halves its cost.
        size = self.reference(*(np.abs(value, dtype=np.float32) for value in values))
        filters = weight.reshape(self.groups, -1, weight[0].size)
        return long_sum_error(weight[0].size, y, size, alike_products(x, filters, y), more=2)

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        (x, weight, *_), (y,) = inputs, outputs
        taps = math.prod(weight.shape[2:])
        padded = self.window(weight.shape).padded_size(x.shape[1:])
        columns = x.shape[1] * taps * math.prod(y.shape[2:])
        each_image = padded + columns + (taps + 10) * LOOP_STEPS
        work = x.shape[0] * each_image + y.size * weight.shape[1] * taps // PRODUCTS_PER_STEP
        bands = math.ceil(y.shape[2] / rows_in_a_band(y.shape[2:]))
        # One band's columns are alive while the next one's are made.
        return Workload(work, padded, min(bands, 2) * columns // bands)

    def of_weight(self, dy: Inexact, x: Inexact, shape: Shape) -> Inexact:
        """Each tap's gradient is the sum of dy times what that tap sees."""
        window, counts = self.window(shape), dy.shape[2:]

        def correlate(cotangents: Array, images: Array) -> Array:
            total = np.zeros(
                (math.prod(window.kernel), self.groups, shape[0] // self.groups, shape[1])
            )
            for each, image in zip(cotangents, images, strict=True):
                rows = each.reshape(self.groups, -1, math.prod(counts))
                for at, tap in enumerate(window.taps(image)):
                    seen = tap[:, *map(slice, counts)].reshape(self.groups, shape[1], -1)
                    total[at] += rows @ seen.swapaxes(1, 2)
            return np.moveaxis(total, 0, -1).reshape(shape)

        return dy.product(x, correlate, sum_error(dy.value[:, 0].size + 2))

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        x, weight, *bias = inputs

        def spread(dy: Array, w: Array) -> Array:
            return transposed_conv(dy, w, self.window(w.shape), self.groups, x.shape[2:])

        terms = weight.value[:, 0].size // self.groups
        dx = dy.product(weight, spread, sum_error(terms + 2))
        return [dx, self.of_weight(dy, x, weight.shape), *(per_channel(dy) for _ in bias)]

    def shrink(self, inputs: Tensors) -> Example:
        x, weight, *bias = inputs
        spatial = self.window(weight.shape).shrunk(x.shape[2:])
        return self, [Tensor((min(x.shape[0], 2), x.shape[1], *spatial), x.dtype), weight, *bias]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [(1, 1, 1, 1), (1, 1, 1, 1)]
        yield cls(strides=(2,), pads=(1, 1)), [(2, 3, 8), (4, 3, 3), (4,)]
        yield cls(pads=(2, 0), dilations=(2,), groups=2), [(1, 4, 7), (6, 2, 2)]
        yield cls(strides=(2, 1), pads=(0, 1, 2, 0)), [(2, 3, 6, 5), (4, 3, 3, 2), (4,)]
        yield cls(strides=(2, 2), pads=(0, 0, 1, 1)), [(1, 2, 6, 6), (3, 2, 3, 3)]
        yield cls(pads=(2, 1, 2, 1), dilations=(2, 3)), [(1, 2, 5, 8), (3, 2, 3, 2), (3,)]
        yield cls(strides=(2, 2), dilations=(2, 2)), [(1, 3, 8, 9), (2, 3, 2, 3)]
        yield cls(groups=3), [(2, 6, 4, 5), (9, 2, 2, 3), (9,)]
        yield cls(pads=(1, 1, 1, 1), groups=5), [(1, 5, 4, 5), (5, 1, 3, 3), (5,)]
        yield cls(strides=(1, 2), groups=3), [(2, 3, 5, 6), (6, 1, 3, 2), (6,)]
        # A stride past the kernel, padding past the kernel, and a kernel that fills the input.
        yield cls(strides=(3, 4)), [(1, 2, 7, 7), (2, 2, 1, 2)]
        yield cls(pads=(2, 3, 2, 3)), [(1, 2, 2, 3), (2, 2, 1, 2), (2,)]
        yield cls(), [(2, 3, 4, 5), (2, 3, 4, 5), (2,)]
        # One channel, which ncnn also takes as a matrix: of rows that it packs, and of others.
        yield from ((cls(), [(1, 1, rows, 6), (3, 1, 2, 3)]) for rows in (4, 5))
        # One channel past a vector's width, and a sum long enough to show a narrow accumulator.
        yield cls(pads=(1, 1, 1, 1)), [(1, 17, 6, 7), (33, 17, 3, 3), (33,)]
        yield cls(), [(1, 512, 4, 5), (4, 512, 4, 4)]
        yield cls((1, 2, 1), (1, 0, 1, 1, 0, 1)), [(1, 2, 3, 5, 4), (3, 2, 2, 3, 2), (3,)]
        yield cls((2, 1, 1), (0, 1, 0, 1, 0, 0), (1, 1, 2), 2), [(2, 4, 4, 3, 5), (2, 2, 2, 2, 2)]
        # Invalid: mixed dtypes, channels that do not fit, and a kernel past the input.
        yield cls(), [Tensor((1, 2, 4, 4), "float64"), (3, 2, 3, 3)]
        yield cls(groups=2), [(1, 3, 4, 4), (4, 1, 3, 3)]
        yield cls(groups=2), [(1, 4, 4, 4), (3, 2, 3, 3)]
        yield cls(), [(1, 2, 2, 5), (3, 2, 4, 3)]
        yield cls(strides=(2, 2)), [(1, 2, 2, 2), (3, 2, 3, 3)]

    @classmethod
    def long_sums(cls) -> Iterable[Example]:
        yield cls(groups=2), [(1, 2, 33, 34), (2, 1, 33, 33)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        rank = draws.choice(2, 1, 2, 3)
        kernel = draws.several(rank, lambda: draws.choice(1, 2, 3, 3, 5))
        pads = draws.several(rank, lambda: draws.integer(0, 2))
        op = cls(
            strides=draws.several(rank, lambda: draws.choice(1, 1, 2, 3)),
            pads=pads
            + (draws.several(rank, lambda: draws.integer(0, 2)) if draws.flag() else pads),
            dilations=draws.several(rank, lambda: draws.choice(1, 1, 2, 3)),
            groups=draws.choice(1, 1, 2, 3, 8),
        )
        narrow = op.groups > 1
        channels, filters = draws.several(
            2, lambda: draws.integer(1, 3) if narrow else draws.channels()
        )
        weight = (filters * op.groups, channels, *kernel)
        needed = op.window(weight).slack((0,) * rank)
        spatial = [max(1, -slack) + draws.integer(0, 5) for slack in needed]
        x = (draws.integer(1, 2), channels * op.groups, *spatial)
        return op, [x, weight, weight[:1]] if draws.flag() else [x, weight]


def transposed_conv(x: Array, weight: Array, window: Window, groups: int, extents: Shape) -> Array:
    """The adjoint of a convolution whose input has these spatial extents."""
    filters, axes = weight.shape[1] * groups, list(zip(extents, window.pad_pairs, strict=True))
    y = np.zeros((len(x), filters, *(n + sum(pads) for n, pads in axes)), x.dtype)
    taps = weight.reshape(groups, -1, weight.shape[1], math.prod(window.kernel)).T
    for index, cuts in enumerate(window.cuts(x.shape[2:])):
        mixing = np.ascontiguousarray(np.moveaxis(taps[index], -1, 0))
        for image, result in zip(x, y, strict=True):
            products = mixing @ image.reshape(groups, mixing.shape[2], -1)
            result[:, *cuts] += products.reshape(filters, *x.shape[2:])
    return y[:, :, *(slice(pads[0], pads[0] + n) for n, pads in axes)]
