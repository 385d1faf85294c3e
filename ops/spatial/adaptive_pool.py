"""Pooling to a given output size, and so global pooling."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opparity.ops.adjoints import places_of, scattered, to_largest
from opparity.ops.data import ALL_SPECIAL
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Example, shrink_extent
from opparity.ops.rounding import SHORT_SUM, likeness, long_sum_error
from opparity.ops.spatial.pool import MaxPooling
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_scope
from opparity.ops.traits import Monotone, Summing
from opparity.ops.workload import ELEMENT_STEPS, LOOP_STEPS, Workload


def bins(extent: int, size: int) -> list[tuple[int, int]]:
    """Where each of `size` windows starts, and where it stops."""
    return [(i * extent // size, -(-(i + 1) * extent // size)) for i in range(size)]


def shrink_resizing(x: Tensor, sizes: Shape) -> tuple[Tensor, Shape]:
    """A smaller input and smaller output sizes, in the same ratios."""
    pairs = []
    for extent, size in zip(x.shape[2:], sizes, strict=True):
        common = math.gcd(extent, size)
        kept = min(common, 3 + common % 2)
        in_ratio = (extent // common * kept, size // common * kept)
        pairs.append((shrink_extent(extent), 1) if size == 1 else in_ratio)
    extents, smaller = zip(*pairs, strict=True)
    return Tensor((min(x.shape[0], 2), x.shape[1], *extents), x.dtype), smaller


@dataclass(frozen=True)
class AdaptivePool(Monotone):
    """Pools x (N, C, *spatial) to (N, C, *sizes); sizes of 1 make it global.

    Along an axis of extent n and size m, window i runs from floor(i n / m) to just before
    ceil((i + 1) n / m), so windows may overlap and differ in length.
    """

    special_values = ALL_SPECIAL

    sizes: Shape

    def infer(self, inputs: Tensors) -> list[Tensor]:
        (x,) = self.unpack(inputs, 1)
        rank = x.rank - 2
        require_scope(1 <= rank <= 3, "takes 1 to 3 spatial axes")
        require_scope(len(self.sizes) == rank, f"needs sizes for {rank} axes")
        require_scope(min(self.sizes) > 0, "has a size below 1")
        return [Tensor((*x.shape[:2], *self.sizes))]

    def pool(self, x: Array, reduce: Callable[[Array, int], Array]) -> Array:
        """A box's maximum and mean can both be taken one axis at a time."""
        for axis, size in enumerate(self.sizes, 2):
            rows = np.moveaxis(x, axis, 0)
            x = np.stack([reduce(rows[a:b], 0) for a, b in bins(len(rows), size)], axis)
        return x

    def shrink(self, inputs: Tensors) -> Example:
        x, sizes = shrink_resizing(inputs[0], self.sizes)
        return replace(self, sizes=sizes), [x]

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        """`divides`: the windows are of one length and do not overlap."""
        axes = zip(inputs[0].shape[2:], self.sizes, strict=True)
        return {"divides": all(extent % size == 0 for extent, size in axes)}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((1, 1)), [(2, 17, 5, 7)]
        yield cls((3, 2)), [(1, 3, 6, 8)]
        yield cls((3, 4)), [(2, 2, 5, 3)]
        yield cls((4,)), [(2, 3, 10)]
        yield cls((2, 1, 3)), [(1, 2, 3, 4, 5)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape(3, 5)
        largest = draws.choice(1, 3, 8)
        return cls(draws.several(len(shape) - 2, lambda: draws.integer(1, largest))), [shape]

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        return resizing_workload(inputs[0].shape, outputs[0].shape)


@dataclass(frozen=True)
class AdaptiveMaxPool(MaxPooling, AdaptivePool):
    """The largest element of each of the windows that pool x to `sizes`."""

    name = "adaptive_max_pool"

    def reference(self, *values: Array) -> Array:
        return self.pool(values[0], np.max)

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        windows = AdaptiveAvgPool(self.sizes).windows(places_of(inputs[0].shape))
        return [to_largest(dy, inputs[0], windows)]


@dataclass(frozen=True)
class AdaptiveAvgPool(AdaptivePool, Summing):
    """The mean of each of the windows that pool x to `sizes`."""

    name = "adaptive_avg_pool"

    def reference(self, *values: Array) -> Array:
        return self.pool(values[0], np.mean)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """`rounding.long_sum_error` of the largest window, and two roundings for each count."""
        [x], [y] = values, expected
        axes = zip(x.shape[2:], self.sizes, strict=True)
        terms = math.prod(max(b - a for a, b in bins(extent, size)) for extent, size in axes)
        alike = 1.0 if terms <= SHORT_SUM else likeness(self.windows(x), (x.ndim,), terms)[..., 0]
        return long_sum_error(terms, y, self.reference(np.abs(x)), alike, 2 * len(self.sizes))

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        windows = self.windows(places_of(inputs[0].shape))
        each = dy / np.count_nonzero(windows, -1)
        return [scattered(each[..., None], windows, inputs[0].shape)]

    def windows(self, x: Array) -> Array:
        """Each window's elements along a new last axis. Zeros fill up the shorter ones."""
        rank = x.ndim
        for axis, size in enumerate(self.sizes, 2):
            starts, stops = np.array(bins(x.shape[axis], size)).T[..., None]
            places = starts + np.arange((stops - starts).max())
            taken = np.moveaxis(x, axis, -1).take(places, -1, mode="clip") * (places < stops)
            x = np.moveaxis(taken, -2, axis)
        return x.reshape(*x.shape[:rank], -1)

    @classmethod
    def long_sums(cls) -> Iterable[Example]:
        yield cls((1, 1)), [(1, 2, 65, 65)]


def resizing_workload(x: Shape, y: Shape, by_image: bool = False) -> Workload:
    """The workload of resizing one axis at a time. A stage can be larger than both ends."""
    stages = [math.prod(y[:axis] + x[axis:]) for axis in range(3, len(x) + 1)]
    loops = 10 * x[0] * len(stages) if by_image else 2 * sum(y[2:])
    largest = max(stages) // (x[0] if by_image else 1)
    return Workload(ELEMENT_STEPS * sum(stages) + loops * LOOP_STEPS, largest, largest)
