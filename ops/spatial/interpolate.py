"""Resizing by nearest, linear, cubic or area interpolation."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np

from opparity.ops.conv import Conv
from opparity.ops.data import NO_INFINITY
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Arrays, Errors, Example, Operator, Value, filled
from opparity.ops.rounding import FLOAT32, roundoff
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, resizing_workload, shrink_resizing
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_scope, with_extent
from opparity.ops.traits import monotone
from opparity.ops.workload import Workload

Mode = Literal["nearest", "linear", "cubic", "area"]
Coordinates = Literal["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]
Rounding = Literal["floor", "ceil", "half_down", "half_up"]

Taps = list[tuple[Array, Array]]
"""Along one axis: for each term of the sum, every output's source index and its weight."""

ROUNDINGS: dict[Rounding, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "half_down": lambda place: np.ceil(place - 0.5),
    "half_up": lambda place: np.floor(place + 0.5),
}
CUBIC_A = -0.75


@dataclass(frozen=True)
class Interpolate(Operator):
    """Resizes the spatial axes of x (N, C, *spatial) to `sizes`, or to floor(extent * `scales`).

    Output i of m reads x, of extent n, at a place that `coordinates` gives. The step is n / m, or
    1 / scale where scales are given:

    - "asymmetric": i * step
    - "half_pixel": (i + 0.5) * step - 0.5; "pytorch_half_pixel" is ONNX's name for 0 if m is 1
    - "align_corners": i * (n - 1) / (m - 1), and 0 if m is 1

    "nearest" takes the element that `rounding` picks. "linear" weighs two neighbours along each
    axis, and "cubic" four, with Keys' kernel of parameter `cubic_a`. An index outside x takes the
    edge. "area" is adaptive average pooling, and has no coordinates.
    """

    name = "interpolate"
    special_values = NO_INFINITY
    special_in_first_only = True
    may_skip_zero_factors = True

    mode: Mode
    sizes: Shape = ()
    scales: tuple[float, ...] = ()
    coordinates: Coordinates = "asymmetric"
    rounding: Rounding = "floor"
    cubic_a: float = CUBIC_A

    def canonical(self, inputs: Tensors) -> Self:
        return dataclasses.replace(
            self,
            coordinates="asymmetric" if self.mode == "area" else self.coordinates,
            rounding=self.rounding if self.mode == "nearest" else "floor",
            cubic_a=self.cubic_a if self.mode == "cubic" else CUBIC_A,
        )

    def extents(self, spatial: Shape) -> Shape:
        """The output's spatial extents."""
        return self.sizes or tuple(
            math.floor(n * scale) for n, scale in zip(spatial, self.scales, strict=True)
        )

    def infer(self, inputs: Tensors) -> list[Tensor]:
        (x,) = self.unpack(inputs, 1)
        spatial = x.shape[2:]
        require_scope(1 <= len(spatial) <= 3, "takes 1 to 3 spatial axes")
        require_scope(
            sorted((len(self.sizes), len(self.scales))) == [0, len(spatial)],
            f"needs either sizes or scales for {len(spatial)} axes",
        )
        require_scope(-1 <= self.cubic_a <= 0, "has an error bound only for cubic_a from -1 to 0")
        extents = self.extents(spatial)
        require_scope(min(extents) > 0, "has an empty output")
        for n, size, scale in zip(spatial, extents, self.scales, strict=False):
            product = n * float(np.float32(scale))
            settled = size <= product < (size + 1) * (1 - 2 * FLOAT32.roundoff)
            require_scope(settled, "has an output size that depends on how its scale is rounded")
        return [Tensor((*x.shape[:2], *extents))]

    def places(self, spatial: Shape, axis: int) -> tuple[Array, float]:
        """Where each output reads x along a spatial axis, and the step from one to the next."""
        n, m = spatial[axis], self.extents(spatial)[axis]
        span, count = (1, self.scales[axis]) if self.scales else (n, m)
        if self.coordinates == "align_corners":
            span, count = n - 1, max(m - 1, 1)
        centred = {"half_pixel": True, "pytorch_half_pixel": m > 1}.get(self.coordinates, False)
        half = 0.5 * centred
        return (np.arange(m) + half) * span / count - half, span / count

    def taps(self, places: Array) -> Taps:
        if self.mode == "nearest":
            return [(ROUNDINGS[self.rounding](places), np.ones_like(places))]
        below = np.floor(places)
        if self.mode == "linear":
            return [(below + offset, 1 - np.abs(below + offset - places)) for offset in (0, 1)]
        return [(below + k, keys(np.abs(below + k - places), self.cubic_a)) for k in (-1, 0, 1, 2)]

    def reference(self, x: Array) -> Array:
        spatial = x.shape[2:]
        if self.mode == "area":
            return AdaptiveAvgPool(self.extents(spatial)).reference(x)
        return resample(x, [self.taps(self.places(spatial, a)[0]) for a in range(len(spatial))])

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """A place p is off by up to d = 4 u (|p| + 1), unless the step is a power of two.

        "nearest" may then take either side of a tie, and is exact elsewhere. In the other modes, a
        weight is off by 1.5 d, for the kernel's slope, and by its own rounding: 8 u, or 64 u for
        the cubic's cancelling terms. Each axis adds that share of the sum of |x| within reach.
        """
        [x], [y] = values, expected
        if self.mode == "area":
            return AdaptiveAvgPool(y.shape[2:]).bound(values, expected)
        ends, shares = [], []
        for axis in range(x.ndim - 2):
            places, step = self.places(x.shape[2:], axis)
            doubt = (
                4 * FLOAT32.roundoff * (np.abs(places) + 1) * (math.frexp(step)[0] not in (0, 0.5))
            )
            ends.append((self.taps(places - doubt), self.taps(places + doubt)))
            shares.append(1.5 * doubt + (64 if self.mode == "cubic" else 8) * roundoff())
        if self.mode == "nearest":
            return either_side(x, y, ends)
        reach = [
            [*((index, np.ones_like(index)) for index, _ in low), (high[-1][0], moved(low, high))]
            for low, high in ends
        ]
        sums = resample(np.abs(x, dtype=np.float32), reach)
        sums *= functools.reduce(np.add.outer, shares)
        return sums

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Arrays:
        if self.mode != "cubic":
            return monotone(self, values, errors, outputs)
        [e] = filled(values, errors)
        axes = [self.taps(self.places(e.shape[2:], axis)[0]) for axis in range(e.ndim - 2)]
        return resample(e, [[(index, np.abs(w)) for index, w in taps] for taps in axes])

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        return resizing_workload(inputs[0].shape, outputs[0].shape, self.mode != "area")

    def read_together(self, rank: int) -> Shape:
        return tuple(range(2, rank))

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact] | None:
        """Along each axis, the transposed matrix of its taps, which are off as `bound` says."""
        if self.mode == "area":
            return None
        spatial = inputs[0].shape[2:]
        for axis, extent in enumerate(spatial):
            places, step = self.places(spatial, axis)
            doubt = 4 * roundoff() * (np.abs(places) + 1) * (math.frexp(step)[0] not in (0, 0.5))
            low, own, high = (self.taps(places + sign * doubt) for sign in (-1, 0, 1))
            if self.mode == "nearest":
                error = np.abs(as_matrix(high, extent) - as_matrix(low, extent))
            else:
                share = 1.5 * doubt + (64 if self.mode == "cubic" else 8) * roundoff()
                error = as_matrix([(index, share) for index, _ in (*low, high[-1])], extent)
            rows = dy.moved(lambda each: np.moveaxis(each, 2, -1))
            dy = rows @ Inexact(as_matrix(own, extent), error)
        return [dy]

    def decomposed(self, x: Value) -> Value:
        """Along each axis, a 1x1 convolution with the matrix of its taps."""
        spatial = x.shape[2:]
        if self.mode == "area":
            return x.then(AdaptiveAvgPool(self.extents(spatial)))
        for axis, (extent, size) in enumerate(zip(spatial, self.extents(spatial), strict=True), 2):
            taps = self.taps(self.places(spatial, axis - 2)[0])
            matrix = as_matrix(taps, extent)[:, :, None, None]
            rows = x.reshaped(math.prod(x.shape[:axis]), extent, 1, math.prod(x.shape[axis + 1 :]))
            x = rows.then(Conv(), x.sketch.constant(matrix)).reshaped(
                *with_extent(x.shape, axis, size)
            )
        return x

    def shrink(self, inputs: Tensors) -> Example:
        if self.scales:
            return super().shrink(inputs)
        x, sizes = shrink_resizing(inputs[0], self.sizes)
        return dataclasses.replace(self, sizes=sizes), [x]

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        """`truncated`: a scale gives a fraction of an element, so that 1 / scale is not n / m."""
        axes = zip(inputs[0].shape[2:], self.scales, strict=False)
        return {"truncated": any(n * scale % 1 for n, scale in axes)}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls("nearest", scales=(2.0, 3.0)), [(2, 3, 3, 2)]
        yield cls("nearest", (7, 3)), [(1, 2, 3, 5)]
        yield cls("nearest", (3,), (), "half_pixel", "half_down"), [(1, 2, 6)]
        yield cls("nearest", scales=(1.5, 2.0, 0.5)), [(1, 2, 3, 2, 4)]
        yield cls("linear", (), (1.5, 2.0), "half_pixel"), [(1, 2, 3, 4)]
        yield cls("linear", (7, 1), (), "half_pixel"), [(2, 2, 3, 4)]
        yield cls("linear", (5, 3), (), "align_corners"), [(1, 3, 3, 6)]
        yield cls("linear", (7,)), [(1, 2, 4)]
        yield cls("cubic", (7, 3), (), "half_pixel"), [(1, 2, 4, 5)]
        yield cls("cubic", (2, 4), (), "align_corners"), [(1, 2, 2, 2)]
        yield cls("area", (2, 3)), [(1, 2, 5, 6)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        mode = draws.choice(*get_args(Mode))
        shape = draws.shape(4, 4) if mode == "cubic" or draws.flag() else draws.shape(3, 5)
        op = cls(
            mode,
            coordinates=draws.choice(*get_args(Coordinates)),
            rounding=draws.choice("floor", *get_args(Rounding)),
            cubic_a=draws.choice(CUBIC_A, CUBIC_A, -0.5),
        )
        if draws.flag():
            scales = tuple(
                draws.choice(2.0, 1.0, 3.0, 1.5, 1.25, 2.25, 0.5 if n > 1 else 2.5)
                for n in shape[2:]
            )
            return dataclasses.replace(op, scales=scales), [shape]
        sizes = draws.several(len(shape) - 2, lambda: draws.integer(1, 9))
        return dataclasses.replace(op, sizes=sizes), [shape]


def keys(distance: Array, a: float) -> Array:
    """The cubic convolution kernel, for distances up to 2."""
    near = (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    far = a * (distance**3 - 5 * distance**2 + 8 * distance - 4)
    return np.asarray(np.where(distance <= 1, near, far))


def as_matrix(taps: Taps, extent: int) -> Array:
    """The taps as a matrix, in which each output's row weights the elements of x."""
    matrix = np.zeros((len(taps[0][0]), extent))
    for index, weight in taps:
        matrix[np.arange(len(matrix)), np.clip(index, 0, extent - 1).astype(int)] += weight
    return matrix


def resample(x: Array, axes: Sequence[Taps]) -> Array:
    """x through the taps, an image at a time: a batch's temporaries would take gigabytes."""
    y = np.empty((*x.shape[:2], *(len(taps[0][0]) for taps in axes)), x.dtype)
    for position, image in enumerate(x):
        result = image
        for taps in axes:
            # Each pass resizes the first spatial axis and moves it to the end.
            rows = np.moveaxis(result, 1, -1)
            result = sum(
                rows.take(index.astype(np.intp), -1, mode="clip") * weight.astype(x.dtype)
                for index, weight in taps
            )
        y[position] = result
    return y


def moved(low: Taps, high: Taps) -> Array:
    """Where the two ends of a place's doubt have different neighbours."""
    return np.asarray(low[0][0] != high[0][0])


def either_side(x: Array, y: Array, ends: Sequence[tuple[Taps, Taps]]) -> Array | None:
    """How far from y lie the other elements that a tie could pick."""
    sides = [(low, high) if moved(low, high).any() else (low,) for low, high in ends]
    if all(len(side) == 1 for side in sides):
        return None
    farthest = np.zeros_like(y)
    for choice, n in itertools.product(itertools.product(*sides), range(len(x))):
        farthest[n] = np.maximum(farthest[n], np.abs(resample(x[n : n + 1], choice)[0] - y[n]))
    return farthest
