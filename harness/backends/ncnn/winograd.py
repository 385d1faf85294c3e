"""Where ncnn convolves by Winograd's algorithm, and what that adds to the rounding error.

A tile of outputs is A [sum over channels of (G g G') * (B d B')] A', for a 3x3 filter g and a tile
of inputs d. The transforms mix the whole tile, so large neighbours leave their rounding errors in
outputs whose windows never touch them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.polynomial import polyfromroots, polyvander

from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import U
from opparity.ops.tensor import Array

TRANSFORM_ROUNDINGS = 36
"""Along each of two axes: 4 in G, 7 in B and 7 in A, their rounded constants included."""

WIDEST_TILE_CHANNELS = 64
"""From so many input channels on, ncnn on x86 no longer picks F(6, 3)."""


@dataclass(frozen=True)
class Transforms:
    """Scaling a row of one matrix against the others changes no error, so the points fix it all."""

    filter: Array
    input: Array
    output: Array

    @classmethod
    def at(cls, *points: float) -> Self:
        """Toom-Cook's matrices, for these interpolation points and infinity."""
        others = [[q for q in points if q != p] for p in points]
        scales = [math.prod(p - q for q in rest) for p, rest in zip(points, others, strict=True)]
        outputs = len(points) - 1
        return cls(
            np.vstack([polyvander(points, 2) / np.c_[scales], [0, 0, 1]]),
            np.vstack([*([*polyfromroots(rest), 0] for rest in others), polyfromroots(points)]),
            np.vstack([polyvander(points, outputs - 1), np.eye(outputs)[-1]]).T,
        )

    def squared(self) -> Self:
        return type(self)(self.filter**2, self.input**2, self.output**2)

    def convolve(self, x: Array, weight: Array, groups: int) -> Array:
        """The valid convolution of a batch, tile by tile from the top left."""
        step, tile = self.output.shape
        height, width = (extent - 2 for extent in x.shape[2:])
        filters = (self.filter @ weight @ self.filter.T).reshape(
            groups, -1, len(weight[0]), tile**2
        )
        filters = np.ascontiguousarray(filters.transpose(3, 0, 1, 2))
        y = np.empty((len(x), len(weight), height, width))
        for image, result in zip(x, y, strict=True):
            whole = np.pad(image, [(0, 0), (0, -height % step), (0, -width % step)])
            tiles = sliding_window_view(whole, (tile, tile), (1, 2))[:, ::step, ::step]
            rows, columns = tiles.shape[1:3]
            inputs = np.kron(self.input, self.input) @ tiles.reshape(-1, tile**2).T
            sums = filters @ inputs.reshape(tile**2, groups, -1, rows * columns)
            outputs = np.kron(self.output, self.output) @ sums.reshape(tile**2, -1)
            grid = outputs.reshape(step, step, -1, rows, columns).transpose(2, 3, 0, 4, 1)
            result[...] = grid.reshape(-1, rows * step, columns * step)[:, :height, :width]
        return y


F23 = Transforms.at(0, 1, -1)
F43 = Transforms.at(0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5))
F63 = Transforms.at(0, 1, -1, 2, -2, 0.5, -0.5)


def applies(case: Case, least: int = 9) -> bool:
    """The test in ncnn's Convolution, which also runs each group of a grouped one.

    The `least` number of channels is 9 on x86, 8 on ARM, and 16 in ARM's float16 arithmetic.
    """
    op = case.op
    if not isinstance(op, Conv) or case.invalid:
        return False
    filters, channels, *kernel = case.inputs[1].shape
    dense = kernel == [3, 3] and op.strides == op.dilations == (1, 1)
    return dense and max(channels, filters // op.groups) >= least


def tiles_of_x86(channels: int, filters: int) -> Sequence[Transforms]:
    """Shape hints choose the tile, so the worst one counts."""
    return (F23, F43, F63)[: 3 if channels < WIDEST_TILE_CHANNELS else 2]


def tiles_of_arm(channels: int, filters: int, least: int = 8) -> Sequence[Transforms]:
    fewer, more = sorted((channels, filters))
    return [F63 if more <= 128 else F43 if fewer >= least else F23]


def extra_bound(
    case: Case,
    values: Sequence[Array],
    expected: Expected,
    tiles: Callable[[int, int], Sequence[Transforms]] = tiles_of_x86,
    roundoff: float = U,
) -> Array:
    """4 sqrt(36 + C) u R, where R is the root of the sum of the squares of all the terms.

    The algorithm itself, run on squares, gives R^2. With signed data every intermediate value
    reaches the output at about the size R, and the roundings of the transforms and of the sum over
    C channels add like a random walk.
    """
    op = case.op
    assert isinstance(op, Conv)
    x, weight = (np.square(value, dtype=np.float64) for value in values[:2])
    x = np.pad(x, [(0, 0), (0, 0), *op.window(weight.shape).pad_pairs])
    channels = weight.shape[1]
    squares = np.zeros(expected.value.shape)
    for transforms in tiles(channels, len(weight) // op.groups):
        np.maximum(squares, transforms.squared().convolve(x, weight, op.groups), out=squares)
    # The transforms spread a NaN over its whole tile.
    squares[np.isnan(squares)] = np.inf
    return np.asarray(4 * roundoff * np.sqrt((TRANSFORM_ROUNDINGS + channels) * squares))
