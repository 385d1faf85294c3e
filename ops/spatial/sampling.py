"""Reading an image at coordinates that are data."""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opparity.ops.adjoints import joined, places_of, scattered
from opparity.ops.data import NO_INFINITY, DataSet, Random, activation, sprinkle
from opparity.ops.draws import Draws
from opparity.ops.formula import Formula
from opparity.ops.inexact import Inexact, stacked
from opparity.ops.linear.matmul import Matmul
from opparity.ops.operator import Example, Value, shrink_extent, shrink_tensor
from opparity.ops.reshaping import Permute
from opparity.ops.rounding import roundoff, sum_error
from opparity.ops.spatial.interpolate import CUBIC_A, keys
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_scope

Mode = Literal["linear", "nearest", "cubic"]
Padding = Literal["zeros", "border", "reflection"]

CUBIC_SLOPE = 1.5
"""The cubic kernel is nowhere steeper."""
CUBIC_ROUNDINGS = 48
"""Its polynomials cancel terms of up to 15, and a runtime may take one weight from the others."""
EDGES = (-1.0, 1.0, 0.0, 3.0, -3.0, 1.25, -6.5, 20.25)


def hat(distance: Inexact) -> Inexact:
    """The weight of linear interpolation."""
    return (1 - abs(distance)).at_least(0)


@dataclass(frozen=True)
class GridSample(Formula):
    """Interpolates x (N, C, *spatial) at each point of a grid (N, *points, axes).

    A point names the last axis first. -1 and 1 are the image's outer edges, or with
    `align_corners` the centres of its outer pixels. `padding` says what the pixels outside are.
    Either side of a tie is nearest. Cubic sampling within a pixel outside a "border" is not judged,
    since ONNX leaves open whether the point or its pixels are clamped.
    """

    name = "grid_sample"
    special_values = NO_INFINITY
    special_in_first_only = True
    may_skip_zero_factors = True

    mode: Mode = "linear"
    padding: Padding = "zeros"
    align_corners: bool = False

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x, grid = self.unpack(inputs, 2)
        require_scope(x.rank == grid.rank and x.rank in (4, 5), "takes 2 or 3 spatial axes")
        require_scope(x.rank == 4 or self.mode != "cubic", "is cubic only on 2 axes")
        fits = (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.rank - 2)
        require_scope(fits, "needs a grid for each image, with a coordinate for each axis")
        return [Tensor(x.shape[:2] + grid.shape[1:-1])]

    def formula(self, x: Inexact, grid: Inexact) -> Inexact:
        return self.sampled(x, grid).moved(lambda y: np.moveaxis(y, -1, 1))

    def read_together(self, rank: int) -> Shape:
        return tuple(range(2, rank))

    def backward(self, dy: Inexact, y: Inexact, x: Inexact, grid: Inexact) -> list[Inexact]:
        dy = dy.moved(lambda each: np.moveaxis(each, 1, -1))
        corners, numbers = list(self.corners(x.shape, grid)), places_of(x.shape)
        places = np.concatenate([numbers[index].ravel() for index, _ in corners])
        dx = scattered(joined([dy * weight for _, weight in corners]), places, x.shape)
        slopes = [self.sampled(x, grid, axis) for axis in reversed(range(grid.shape[-1]))]
        # A runtime may sum over the channels and the corners at once.
        own = Inexact.of(1.0, sum_error(len(corners) * x.shape[1]))
        return [dx, stacked([(dy * slope * own).sum(-1) for slope in slopes], -1)]

    def corners(
        self, shape: Shape, grid: Inexact, derived: int | None = None
    ) -> Iterator[tuple[tuple[Any, ...], Inexact]]:
        """The index of each pixel that the points may read, with its weight or that one's slope."""
        images = np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 2))
        axes = [self.taps(grid[..., -1 - at], n, at == derived) for at, n in enumerate(shape[2:])]
        for taps in itertools.product(*axes):
            weight = functools.reduce(operator.mul, (weight for _, weight in taps))
            yield (images, slice(None), *(index for index, _ in taps)), weight[..., None]

    def sampled(self, x: Inexact, grid: Inexact, derived: int | None = None) -> Inexact:
        """The samples, channels last. `derived` names the axis along which to take the slope."""
        value, error, size = (np.zeros((*grid.shape[:-1], x.shape[1])) for _ in range(3))
        for index, weight in self.corners(x.shape, grid, derived):
            term = x[index] * weight
            value, error, size = value + term.value, error + term.error, size + term.reach
        terms = (4 if self.mode == "cubic" else 2) ** grid.shape[-1]
        return Inexact(value, error + terms * roundoff() * size)

    def taps(
        self, coordinate: Inexact, n: int, is_derived: bool
    ) -> Iterator[tuple[Array, Inexact]]:
        """The pixels along one axis that a point may read, with their weights."""
        # Runtimes shift by half the extent, so the error is no less at the first pixel.
        place = coordinate * ((n - self.align_corners) / 2) + (n - 1) / 2
        place = Inexact(place.value, place.error + 4 * roundoff() * (place.reach + n))
        undefined = ~(place.error < 1)
        if (self.mode, self.padding) == ("cubic", "border"):
            beyond = np.maximum(-place.value, place.value - (n - 1))
            undefined |= np.abs(beyond - 0.5) < 0.5 + place.error
        place = place.where(place.error < 1, 0)
        for offset in range(-2, 4):
            index = np.floor(place.value).astype(np.int64) + offset
            weight = (
                self.slope(place, index) * ((n - self.align_corners) / 2)
                if is_derived
                else self.weight(place, index)
            )
            if offset == 0 or weight.reach.any():
                inside = (index >= 0) & (index < n) | (self.padding != "zeros")
                yield self.inward(index, n), weight.where(inside, 0).undefined_where(undefined)

    def weight(self, place: Inexact, index: Array) -> Inexact:
        distance = Inexact(np.abs(place.value - index), place.error)
        if self.mode == "linear":
            return hat(distance)
        if self.mode == "nearest":
            tied = np.abs(distance.value - 0.5) <= distance.error
            return Inexact(1.0 * (np.rint(place.value) == index), 1.0 * tied)
        error = (CUBIC_SLOPE * distance.error + CUBIC_ROUNDINGS * roundoff()) * (
            distance.value < 2 + place.error
        )
        return Inexact(keys(np.minimum(distance.value, 2), CUBIC_A), error)

    def slope(self, place: Inexact, index: Array) -> Inexact:
        """The weight's derivative. The cubic's own is nowhere steeper than 5."""
        if self.mode == "linear":
            falling = place.switch(-1.0, 0.0, index + 1)
            return place.switch(0.0, place.switch(1.0, falling, index), index - 1)
        if self.mode == "nearest":
            return Inexact.of(np.zeros(place.shape))
        d, a = np.minimum(np.abs(place.value - index), 2), CUBIC_A
        slope = np.where(d <= 1, (3 * (a + 2) * d - 2 * (a + 3)) * d, a * (3 * d - 4) * (d - 2))
        is_near = np.abs(place.value - index) < 2 + place.error
        error = (5 * place.error + CUBIC_ROUNDINGS * roundoff()) * is_near
        return Inexact(np.sign(place.value - index) * slope, error)

    def inward(self, index: Array, n: int) -> Array:
        if self.padding == "reflection":
            period = max(2 * (n - self.align_corners), 1)
            index = np.minimum(index % period, period - (not self.align_corners) - index % period)
        return np.asarray(np.clip(index, 0, n - 1))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        x, grid = inputs
        points = rng.uniform(-1.3, 1.3, grid.shape)
        if dataset == "integers":
            points = np.round(points * 4) / 4
        return [
            activation(dataset, x, rng),
            sprinkle(points, EDGES, rng) if dataset == "edges" else points,
        ]

    def shrink(self, inputs: Tensors) -> Example:
        x, grid = shrink_tensor(inputs[0]), inputs[1].shape
        return self, [x, (x.shape[0], *map(shrink_extent, grid[1:-1]), grid[-1])]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [(2, 3, 4, 5), (2, 3, 6, 2)]
        yield cls("nearest", "border", True), [(1, 8, 3, 6), (1, 5, 7, 2)]
        yield cls("cubic"), [(1, 2, 5, 4), (1, 3, 9, 2)]
        yield cls("linear", "reflection", True), [(1, 4, 2, 3, 4), (1, 2, 3, 3, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        x = draws.shape(4, 5)
        modes: tuple[Mode, ...] = ("linear", "nearest", "cubic")
        mode = draws.choice(*modes[: 7 - len(x)])
        op = cls(mode, draws.choice("zeros", "border", "reflection"), draws.flag())
        return op, [x, (x[0], *draws.several(len(x) - 2, draws.extent), len(x) - 2)]


@dataclass(frozen=True)
class AffineGrid(Formula):
    """The grid (N, *sizes, axes) of theta (x, y, 1) or theta (x, y, z, 1), for `grid_sample`.

    x runs over the centres of the last axis's pixels, which `align_corners` puts from -1 to 1.
    """

    name = "affine_grid"
    special_values = NO_INFINITY
    may_skip_zero_factors = True

    sizes: Shape
    align_corners: bool = False

    def infer(self, inputs: Tensors) -> list[Tensor]:
        (x,) = self.unpack(inputs, 1)
        axes, theta = len(self.sizes), x.shape
        require_scope(axes in (2, 3) and theta[1:] == (axes, axes + 1), "takes 2x3 or 3x4 matrices")
        require_scope(min(self.sizes) > self.align_corners, "cannot align the corners of one pixel")
        return [Tensor((theta[0], *self.sizes, axes))]

    def points(self) -> Array:
        """A row for each pixel."""
        centres = [(2 * np.arange(n) + 1 - n) / (n - self.align_corners) for n in self.sizes]
        columns = np.meshgrid(*centres, indexing="ij")[::-1]
        return np.stack([*columns, np.ones(self.sizes)], -1).reshape(-1, len(self.sizes) + 1)

    def formula(self, *inputs: Inexact) -> Inexact:
        # A runtime may reach a centre by adding up steps.
        points = Inexact.of(self.points(), roundoff() * (4 + np.array([*self.sizes[::-1], -4])))
        return (points @ inputs[0].transpose(0, 2, 1)).reshape(-1, *self.sizes, len(self.sizes))

    def decomposed(self, theta: Value) -> Value:
        axes = len(self.sizes)
        rows = theta.reshaped(theta.shape[0] * axes, axes + 1)
        y = rows.then(Matmul(), theta.sketch.constant(self.points().T))
        y = y.reshaped(theta.shape[0], axes, y.shape[1]).then(Permute((0, 2, 1)))
        return y.reshaped(theta.shape[0], *self.sizes, axes)

    def shrink(self, inputs: Tensors) -> Example:
        small = AffineGrid(tuple(map(shrink_extent, self.sizes)), self.align_corners)
        return small, [(min(inputs[0].shape[0], 2), *inputs[0].shape[1:])]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((3, 5)), [(2, 2, 3)]
        yield cls((4, 2), True), [(1, 2, 3)]
        yield cls((2, 3, 4), True), [(2, 3, 4)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        axes, aligned = draws.integer(2, 3), draws.flag()
        sizes = draws.several(axes, lambda: draws.extent() + aligned)
        return cls(sizes, aligned), [(draws.integer(1, 3), axes, axes + 1)]
