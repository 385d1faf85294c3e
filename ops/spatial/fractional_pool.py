"""Fractional maximum pooling, with its random numbers as an input."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.adjoints import places_of, to_largest
from opparity.ops.data import ALL_SPECIAL, DataSet, Random, activation
from opparity.ops.draws import Draws
from opparity.ops.formula import Formula
from opparity.ops.inexact import Inexact, stacked
from opparity.ops.operator import Example
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_scope


@dataclass(frozen=True)
class FractionalMaxPool(Formula):
    """Pools x (N, C, H, W) to (N, C, *sizes), with windows that lie at uneven steps.

    The second input (N, C, 2) has a number s in [0, 1) for each channel's W, and one for its H.
    With a = (extent - kernel) / (size - 1), window i starts at floor((i + s) a) - floor(s a), and
    the last one ends with the axis. A window that rounding could move is not judged.
    """

    name = "fractional_max_pool"
    special_values = ALL_SPECIAL
    special_in_first_only = True
    mask_value = -np.inf
    chooses = True
    fresh_weights = (None, 0.5)

    kernel: Shape
    sizes: Shape

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x, numbers = (each.shape for each in self.unpack(inputs, 2))
        fits = len(x) - 2 == len(self.kernel) == len(self.sizes) == 2 and numbers == (*x[:2], 2)
        require_scope(fits, "takes images, and two numbers for each channel")
        axes = zip(x[2:], self.kernel, self.sizes, strict=True)
        require_scope(all(0 < k <= n - size + 1 <= n for n, k, size in axes), "has no room to pool")
        return [Tensor((*x[:2], *self.sizes))]

    def formula(self, x: Inexact, numbers: Inexact) -> Inexact:
        for axis, k in enumerate(self.kernel, 2):
            starts, doubt = self.starts(axis, x.shape[axis], numbers)
            taps = stacked([taken(x, starts + at, axis) for at in range(k)])
            x = taps.moved(lambda each: each.max(0)).undefined_where(doubt)
        return x

    def terms_and_loops(self, shapes: Sequence[Shape], outputs: int) -> tuple[int, int]:
        return math.prod(shapes[0]) * max(self.kernel), 0

    def auxiliary(self, inputs: Tensors) -> Iterable[int]:
        return [1]

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact | None]:
        x, numbers = inputs
        taps = [places_of(x.shape)]
        for axis, k in enumerate(self.kernel, 2):
            starts, _ = self.starts(axis, x.shape[axis], numbers)
            taps = [np.take_along_axis(tap, starts + at, axis) for tap in taps for at in range(k)]
        dx = to_largest(dy, x, np.stack(taps, -1))
        is_open = np.asarray(np.isinf(y.error).any((2, 3), keepdims=True))
        return [dx.undefined_where(is_open), None]

    def starts(self, axis: int, extent: int, numbers: Inexact) -> tuple[Array, Array]:
        """Where the windows begin along this axis, and which of them rounding could move."""
        size = self.sizes[axis - 2]
        room = extent - self.kernel[axis - 2]
        s = numbers[:, :, 3 - axis, None]
        places = ((s + np.arange(size)) * (room / max(size - 1, 1))).through(np.floor)
        steps = np.clip(np.nan_to_num(places.value - places.value[..., :1]), 0, room)
        is_inner = np.arange(size) < size - 1
        doubt = (places.error + places.error[..., :1] > 0) | (s.value < 0) | (s.value >= 1)
        starts = np.where(is_inner, steps, room).astype(int)
        return np.expand_dims(starts, 5 - axis), np.expand_dims(doubt & is_inner, 5 - axis)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        return [activation(dataset, inputs[0], rng), rng.uniform(0.01, 0.99, inputs[1].shape)]

    def shrink(self, inputs: Tensors) -> Example:
        return self, [(min(x.shape[0], 2), *x.shape[1:]) for x in inputs]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls((2, 3), (4, 3)), [(2, 3, 9, 8), (2, 3, 2)])]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        kernel, sizes = (draws.several(2, lambda: draws.integer(1, 4)) for _ in range(2))
        spatial = (k + size - 1 + draws.extent() for k, size in zip(kernel, sizes, strict=True))
        planes = draws.shape(2, 2)
        return cls(kernel, sizes), [(*planes, *spatial), (*planes, 2)]


def taken(x: Inexact, indices: Array, axis: int) -> Inexact:
    return x.moved(lambda each: np.take_along_axis(each, indices, axis))
