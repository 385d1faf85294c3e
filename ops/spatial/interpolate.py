"""Resizing by nearest, linear, cubic or area interpolation."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal, Self, get_args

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
Usual = Literal["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]
Coordinates = Literal[Usual, "half_pixel_symmetric", "tf_crop_and_resize"]
Aspect = Literal["stretch", "not_larger", "not_smaller"]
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
ANTIALIASED: dict[str, Any] = {
    "coordinates": "half_pixel",
    "cubic_a": -0.5,
    "antialias": True,
    "exclude_outside": True,
}
"""How Pillow resizes, and PyTorch with `antialias`."""


@dataclass(frozen=True)
class Interpolate(Operator):
    """Resizes the spatial axes of x (N, C, *spatial) to `sizes`, or to floor(extent * `scales`).

    Output i of m reads x, of extent n, at a place that `coordinates` gives. The step is n / m, or
    1 / scale where scales are given:

    - "asymmetric": i * step
    - "half_pixel": (i + 0.5) * step - 0.5; "pytorch_half_pixel" is ONNX's name for 0 if m is 1
    - "align_corners": i * (n - 1) / (m - 1), and 0 if m is 1
    - "half_pixel_symmetric": "half_pixel", moved so that the middles of x and y meet
    - "tf_crop_and_resize": aligned corners of the `region`, which holds each start and then each
      end as a share of n - 1; its middle if m is 1. A place outside x gives `fill`

    "nearest" takes the element that `rounding` picks. "linear" weighs two neighbours along each
    axis, and "cubic" four, with Keys' kernel of parameter `cubic_a`. An index outside x takes the
    edge. "area" is adaptive average pooling, and has no coordinates.

    `antialias` widens the kernel by a step above 1, and `exclude_outside` drops the indices outside
    x. The weights are then divided by their sum. An `aspect` other than "stretch" gives all axes
    the smallest, or the largest, of the scales that `sizes` imply, and rounds their extents.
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
    antialias: bool = False
    exclude_outside: bool = False
    aspect: Aspect = "stretch"
    region: tuple[float, ...] = ()
    fill: float = 0.0

    def canonical(self, inputs: Tensors) -> Self:
        antialias = self.antialias and self.mode in ("linear", "cubic")
        return replace(
            self,
            antialias=antialias,
            # Of two neighbours, to leave out the one that is outside is to take the edge.
            exclude_outside=self.exclude_outside and (antialias or self.mode == "cubic"),
            aspect=self.aspect if self.sizes else "stretch",
            fill=self.fill if self.region else 0.0,
            coordinates="asymmetric" if self.mode == "area" else self.coordinates,
            rounding=self.rounding if self.mode == "nearest" else "floor",
            cubic_a=self.cubic_a if self.mode == "cubic" else CUBIC_A,
        )

    def has_rare_options(self, inputs: Tensors) -> bool:
        is_usual = self.coordinates in get_args(Usual) and self.aspect == "stretch"
        return self.antialias or self.exclude_outside or not is_usual or inputs[0].rank > 5

    def factors(self, spatial: Shape) -> Sequence[float | Fraction]:
        """Each axis's scale: as stated, or as the sizes imply."""
        own = list(map(Fraction, self.sizes, spatial))
        if self.scales or self.aspect == "stretch":
            return self.scales or own
        return [min(own) if self.aspect == "not_larger" else max(own)] * len(own)

    def extents(self, spatial: Shape) -> Shape:
        """The output's spatial extents."""
        if self.sizes and self.aspect != "stretch":
            return tuple(int(n * self.factors(spatial)[0] + Fraction(1, 2)) for n in spatial)
        return self.sizes or tuple(
            math.floor(n * scale) for n, scale in zip(spatial, self.scales, strict=True)
        )

    def infer(self, inputs: Tensors) -> list[Tensor]:
        (x,) = self.unpack(inputs, 1)
        spatial = x.shape[2:]
        require_scope(spatial and (x.rank < 6 or self.mode != "area"), "has no axes to resize")
        require_scope(
            sorted((len(self.sizes), len(self.scales))) == [0, len(spatial)],
            f"needs either sizes or scales for {len(spatial)} axes",
        )
        require_scope(-1 <= self.cubic_a <= 0, "has an error bound only for cubic_a from -1 to 0")
        corners = 2 * len(spatial) * (self.coordinates == "tf_crop_and_resize")
        require_scope(len(self.region) == corners, f"needs a region of {corners} numbers")
        extents = self.extents(spatial)
        require_scope(min(extents) > 0, "has an empty output")
        is_derived = self.scales or self.aspect != "stretch"
        for n, size, scale in zip(spatial, extents, self.factors(spatial), strict=True):
            product = n * float(np.float32(scale)) + (0 if self.scales else 0.5)
            settled = size <= product < (size + 1) * (1 - 2 * FLOAT32.roundoff)
            require_scope(settled or not is_derived, "has a size that rounding its scale changes")
        return [Tensor((*x.shape[:2], *extents))]

    def places(self, spatial: Shape, axis: int) -> tuple[Array, float]:
        """Where each output reads x along a spatial axis, and the step from one to the next."""
        n, m = spatial[axis], self.extents(spatial)[axis]
        scale = self.factors(spatial)[axis]
        count, span = scale.as_integer_ratio() if isinstance(scale, Fraction) else (scale, 1)
        if self.region:
            start, end = np.array(self.region[axis :: len(spatial)], np.float32).tolist()
            shares = np.arange(m) / (m - 1) if m > 1 else np.full(1, 0.5)
            return (start + shares * (end - start)) * (n - 1), 0.0
        if self.coordinates == "align_corners":
            span, count = n - 1, max(m - 1, 1)
        centred = {"asymmetric": False, "align_corners": False, "pytorch_half_pixel": m > 1}
        half = 0.5 * centred.get(self.coordinates, True)
        spare = (n - m * span / count) * (self.coordinates == "half_pixel_symmetric")
        return (np.arange(m) + half) * span / count - half + spare / 2, span / count

    def doubt(self, spatial: Shape, axis: int) -> Array:
        """How far rounding can move each place, in units of roundoff."""
        places, step = self.places(spatial, axis)
        if self.region:
            return np.asarray(8 * (abs(places[0]) + np.abs(places - places[0])))
        if self.coordinates == "half_pixel_symmetric":
            return np.asarray(4 * (np.abs(places) + 1 + spatial[axis]))
        return np.asarray(4 * (np.abs(places) + 1) * (math.frexp(step)[0] not in (0, 0.5)))

    def taps(self, places: Array, stretch: float = 1.0) -> Taps:
        if self.mode == "nearest":
            return [(ROUNDINGS[self.rounding](places), np.ones_like(places))]
        radius = 1 if self.mode == "linear" else 2
        reach = math.ceil(radius * stretch)
        indices = np.add.outer(range(1 - reach, 1 + reach), np.floor(places))
        distances = np.minimum(np.abs(indices - places) / stretch, radius)
        weights = 1 - distances if self.mode == "linear" else keys(distances, self.cubic_a)
        return list(zip(indices, weights, strict=True))

    def weighed(self, spatial: Shape, axis: int, shift: Array | float = 0) -> tuple[Taps, Array]:
        """An axis's final taps, and the factor by which normalising them grows their errors."""
        stretch = max(1.0, 1 / float(self.factors(spatial)[axis])) if self.antialias else 1.0
        taps = self.taps(self.places(spatial, axis)[0] + shift, stretch)
        if not (self.antialias or self.exclude_outside):
            return taps, np.ones(1)
        indices, weights = map(np.array, zip(*taps, strict=True))
        weights *= (indices >= 0) & (indices < spatial[axis]) | (not self.exclude_outside)
        total = np.where(weights.any(0), weights.sum(0), 1)
        growth = (1 + len(taps) * np.abs(weights / total).max(0)) / np.abs(total)
        return list(zip(indices, weights / total, strict=True)), growth

    def ends(self, spatial: Shape, axis: int, unit: float) -> tuple[Taps, Taps, Array]:
        """The taps at both ends of a place's doubt, and how far a weight may be off."""
        doubt = unit * self.doubt(spatial, axis)
        (low, growth), (high, _) = (self.weighed(spatial, axis, s * doubt) for s in (-1, 1))
        return low, high, growth * (1.5 * doubt + (64 if self.mode == "cubic" else 8) * roundoff())

    def inside(self, spatial: Shape, unit: float = 0.0) -> Array:
        """Which outputs of a region read x, if the places in doubt go in, or out if `unit` < 0."""
        axes = []
        for axis, n in enumerate(spatial):
            places, margin = self.places(spatial, axis)[0], unit * self.doubt(spatial, axis)
            axes.append((places + margin >= 0) & (places - margin <= n - 1))
        return functools.reduce(np.logical_and.outer, axes)

    def reference(self, x: Array) -> Array:
        spatial = x.shape[2:]
        if self.mode == "area":
            return AdaptiveAvgPool(self.extents(spatial)).reference(x)
        y = resample(x, [self.weighed(spatial, axis)[0] for axis in range(len(spatial))])
        return np.where(self.inside(spatial), y, np.float32(self.fill)) if self.region else y

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """A place p is off by up to d = 4 u (|p| + 1), unless the step is a power of two.

        "nearest" may then take either side of a tie, and is exact elsewhere. In the other modes, a
        weight is off by 1.5 d, for the kernel's slope, and by its own rounding: 8 u, or 64 u for
        the cubic's cancelling terms. Each axis adds that share of the sum of |x| within reach.
        A place of a region that rounding can take out of x may also give the fill.
        """
        [x], [y] = values, expected
        if self.mode == "area":
            return AdaptiveAvgPool(y.shape[2:]).bound(values, expected)
        spatial, unit = x.shape[2:], FLOAT32.roundoff
        ends = [self.ends(spatial, axis, unit) for axis in range(len(spatial))]
        if self.mode == "nearest":
            bound = either_side(x, y, [(low, high) for low, high, _ in ends])
        else:
            reach = [
                [*((at, np.ones_like(at)) for at, _ in low), (high[-1][0], moved(low, high))]
                for low, high, _ in ends
            ]
            bound = resample(np.abs(x, dtype=np.float32), reach)
            bound *= functools.reduce(np.add.outer, (share for _, _, share in ends))
        if not self.region:
            return bound
        near, surely = self.inside(spatial, unit), self.inside(spatial, -unit)
        jump = abs(self.fill) + 2 ** len(spatial) * np.abs(x).max()
        return np.where(surely, np.zeros_like(y) if bound is None else bound, near * jump)

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Arrays:
        if self.mode != "cubic":
            return monotone(self, values, errors, outputs)
        [e] = filled(values, errors)
        axes = [self.weighed(e.shape[2:], axis)[0] for axis in range(e.ndim - 2)]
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
        if self.region:
            in_doubt = self.inside(spatial, roundoff()) != self.inside(spatial, -roundoff())
            dy = Inexact(dy.value * self.inside(spatial), dy.error + in_doubt * dy.reach)
        for axis, extent in enumerate(spatial):
            low, high, share = self.ends(spatial, axis, roundoff())
            own = self.weighed(spatial, axis)[0]
            if self.mode == "nearest":
                error = np.abs(as_matrix(high, extent) - as_matrix(low, extent))
            else:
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
            matrix = as_matrix(self.weighed(spatial, axis - 2)[0], extent)[:, :, None, None]
            rows = x.reshaped(math.prod(x.shape[:axis]), extent, 1, math.prod(x.shape[axis + 1 :]))
            x = rows.then(Conv(), x.sketch.constant(matrix)).reshaped(
                *with_extent(x.shape, axis, size)
            )
        if not self.region:
            return x
        inside = self.inside(spatial)
        return x * x.sketch.constant(inside) + x.sketch.constant(~inside * self.fill)

    def shrink(self, inputs: Tensors) -> Example:
        if self.scales:
            return super().shrink(inputs)
        if self.aspect != "stretch":
            return self, inputs
        x, sizes = shrink_resizing(inputs[0], self.sizes)
        return replace(self, sizes=sizes), [x]

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        """`truncated`: a scale gives a fraction of an element, so that 1 / scale is not n / m."""
        axes = zip(inputs[0].shape[2:], self.factors(inputs[0].shape[2:]), strict=False)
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
        yield cls("linear", (3, 4), (), "half_pixel", antialias=True), [(1, 2, 7, 9)]
        yield cls("cubic", (3, 7), **ANTIALIASED), [(1, 2, 8, 5)]
        yield cls("linear", (5, 9), (), "half_pixel_symmetric", aspect="not_larger"), [(1, 2, 3, 4)]
        cropping = cls("linear", (3, 4), (), "tf_crop_and_resize", fill=2.5)
        yield replace(cropping, region=(0.25, -0.3, 0.75, 0.9)), [(1, 2, 4, 5)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        mode = draws.choice(*get_args(Mode))
        shape = draws.shape(4, 4) if mode == "cubic" or draws.flag() else draws.shape(3, 5)
        op = cls(
            mode,
            coordinates=draws.choice(*get_args(Usual)),
            antialias=draws.choice(False, False, False, True),
            exclude_outside=draws.choice(False, False, False, True),
            rounding=draws.choice("floor", *get_args(Rounding)),
            cubic_a=draws.choice(CUBIC_A, CUBIC_A, -0.5),
        )
        if draws.flag():
            scales = tuple(
                draws.choice(2.0, 1.0, 3.0, 1.5, 1.25, 2.25, 0.5 if n > 1 else 2.5)
                for n in shape[2:]
            )
            return replace(op, scales=scales), [shape]
        sizes = draws.several(len(shape) - 2, lambda: draws.integer(1, 9))
        return replace(op, sizes=sizes), [shape]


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
