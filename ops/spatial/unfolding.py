"""Between an image and its sliding blocks: unfolding, folding and unpooling."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from opparity.ops.adjoints import gathered
from opparity.ops.concat import Concat
from opparity.ops.data import ALL_SPECIAL, DataSet, Random, activation
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.movement import Movement, only
from opparity.ops.operator import Errors, Example, Operator, Value, filled
from opparity.ops.reshaping.pad_repeat import Pad
from opparity.ops.rounding import sum_error
from opparity.ops.slicing import Slice
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.tensor import (
    Array,
    Shape,
    Tensor,
    Tensors,
    require_count,
    require_indices,
    require_scope,
)
from opparity.ops.windows import Window
from opparity.ops.workload import LOOP_STEPS, Workload

MOST_TAPS = 64
"""A larger kernel is not decomposed."""


@dataclass(frozen=True)
class Blocks(Operator):
    """Blocks of K elements slide to L positions. Empty attributes mean steps of 1, and no pads."""

    kernel: Shape
    strides: Shape = ()
    pads: Shape = ()
    dilations: Shape = ()

    @property
    def window(self) -> Window:
        ones = (1,) * len(self.kernel)
        pads = self.pads or (0, 0) * len(ones)
        return Window(self.kernel, self.strides or ones, pads, self.dilations or ones)

    def canonical(self, inputs: Tensors) -> Self:
        return replace(self, **vars(self.window))

    def positions(self, spatial: Shape) -> Shape:
        self.window.check(len(spatial))
        require_scope(min(self.window.slack(spatial)) >= 0, "has a block larger than its image")
        return self.window.positions(spatial)

    @staticmethod
    def drawn(draws: Draws) -> tuple[Window, Shape]:
        rank = draws.choice(2, 2, 2, 1)
        kernel, strides, dilations = (
            draws.several(rank, lambda: draws.integer(1, 3)) for _ in "ksd"
        )
        pads = draws.several(rank, lambda: draws.integer(0, 2))
        window = Window(kernel, strides, pads + draws.choice(pads, pads, pads[::-1]), dilations)
        return window, tuple(span - 1 + draws.extent() for span in window.spans)

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        image = outputs[0] if isinstance(self, Fold) else inputs[0]
        padded = self.window.padded_size(image.shape)
        return Workload(padded + math.prod(self.kernel) * LOOP_STEPS, padded)


@dataclass(frozen=True)
class Unfold(Blocks, Movement):
    """Copies each block of x (N, C, *spatial), padded with zeros, into a column of (N, C K, L)."""

    name = "unfold"

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = only(inputs)
        self.require_dtype(inputs)
        count = math.prod(self.positions(x.shape[2:]))
        return [Tensor((x.shape[0], x.shape[1] * math.prod(self.kernel), count))]

    def reference(self, *values: Array) -> Array:
        taps = np.stack(list(self.window.taps(values[0])), 2)
        return taps.reshape(len(taps), taps.shape[1] * taps.shape[2], -1)

    def decomposed(self, x: Value) -> Value | None:
        rank = len(self.kernel)
        if math.prod(self.kernel) > MOST_TAPS:
            return None
        (batch, channels), counts = x.shape[:2], self.positions(x.shape[2:])
        if any(self.pads):
            x = x.then(Pad((0, 0, *self.pads[:rank], 0, 0, *self.pads[rank:])))
        taps = []
        for cuts in self.window.cuts(counts):
            bounds = zip(*((cut.start, cut.stop, cut.step) for cut in cuts), strict=True)
            tap = x.then(Slice(tuple(range(2, x.rank)), *bounds))
            taps.append(tap.reshaped(batch, channels, math.prod(counts)))
        columns = taps[0].then(Concat(2), *taps[1:])
        return columns.reshaped(batch, channels * len(taps), math.prod(counts))

    def shrink(self, inputs: Tensors) -> Example:
        batch, channels, *spatial = inputs[0].shape
        return self, [(min(batch, 2), channels, *self.window.shrunk(tuple(spatial)))]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((2, 3)), [(2, 2, 4, 5)]
        yield cls((2, 2), (2, 1), (1, 0, 1, 0), (1, 2)), [(1, 4, 5, 6)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        window, spatial = cls.drawn(draws)
        return cls(**vars(window)), [(*draws.shape(2, 2), *spatial)]


@dataclass(frozen=True)
class Fold(Blocks):
    """Adds each column of x (N, C K, L) into its block of an image (N, C, *sizes)."""

    name = "fold"
    special_values = ALL_SPECIAL
    exact_on_integers = True

    sizes: Shape = ()

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x, taps = only(inputs), math.prod(self.kernel)
        self.require_dtype(inputs)
        count = math.prod(self.positions(self.sizes))
        fits = x.rank == 3 and x.shape[1] % taps == 0 and x.shape[2] == count
        require_scope(fits and min(self.sizes) > 0, f"takes {count} columns of whole blocks")
        return [Tensor((x.shape[0], x.shape[1] // taps, *self.sizes))]

    def reference(self, x: Array) -> Array:
        counts = self.positions(self.sizes)
        taps = x.reshape(len(x), -1, math.prod(self.kernel), *counts)
        axes = list(zip(self.sizes, self.window.pad_pairs, strict=True))
        padded = np.zeros((*taps.shape[:2], *(n + sum(pads) for n, pads in axes)), x.dtype)
        for at, cuts in enumerate(self.window.cuts(counts)):
            padded[(slice(None),) * 2 + cuts] += taps[:, :, at]
        return padded[(slice(None),) * 2 + tuple(slice(pads[0], pads[0] + n) for n, pads in axes)]

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """K u of the same sum of magnitudes."""
        return sum_error(math.prod(self.kernel)) * self.reference(np.abs(values[0]))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return self.reference(*filled(values, errors))

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        return [dy.moved(Unfold(self.kernel, self.strides, self.pads, self.dilations).reference)]

    def decomposed(self, *inputs: Value) -> Value | None:
        (x,), taps, window = inputs, math.prod(self.kernel), self.window
        if taps > MOST_TAPS:
            return None
        planes = x.reshaped(x.shape[0] * x.shape[1] // taps, taps, *self.positions(self.sizes))
        left_over = tuple(map(int, np.mod(window.slack(self.sizes), window.strides)))
        spread = ConvTranspose(window.strides, window.pads, window.dilations, 1, left_over)
        y = planes.then(spread, x.sketch.constant(np.eye(taps).reshape(taps, 1, *self.kernel)))
        return y.reshaped(x.shape[0], x.shape[1] // taps, *self.sizes)

    def example(self, batch: int, channels: int) -> Example:
        count = math.prod(self.positions(self.sizes))
        return self, [(batch, channels * math.prod(self.kernel), count)]

    def shrink(self, inputs: Tensors) -> Example:
        batch, rows, _ = inputs[0].shape
        small = replace(self, sizes=self.window.shrunk(self.sizes))
        return small.example(min(batch, 2), rows // math.prod(self.kernel))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((2, 3), sizes=(4, 5)).example(2, 2)
        yield cls((3, 2), (2, 1), (1, 0, 1, 0), (1, 2), (6, 5)).example(1, 4)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        window, sizes = cls.drawn(draws)
        return cls(**vars(window), sizes=sizes).example(*draws.shape(2, 2))


@dataclass(frozen=True)
class MaxUnpool(Operator):
    """Puts each element of x (N, C, *spatial) at its index in zeros (N, C, *sizes).

    Inputs: x, and integer indices of its shape. They count through each channel, as PyTorch's do,
    or through the `whole` tensor, as ONNX's do. A place that is named twice is not judged.
    `kernel`, which is also the stride, only tells a runtime which pooling this undoes.
    """

    name = "max_unpool"
    special_values = ALL_SPECIAL

    kernel: Shape
    sizes: Shape
    whole: bool = False

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 2)
        x, indices = inputs
        self.require_dtype([x])
        require_indices(indices)
        require_scope(indices.shape == x.shape, "needs an index for each element")
        axes = len(self.kernel) == len(self.sizes) == x.rank - 2 > 0
        require_scope(axes and min(self.kernel) > 0, "needs a kernel and a size for each axis")
        require_scope(np.less_equal(x.shape[2:], self.sizes).all(), "is smaller than its input")
        return [Tensor((*x.shape[:2], *self.sizes))]

    def starts(self, shape: Shape) -> Array:
        """Where each channel of the output begins."""
        planes = np.arange(shape[0] * shape[1]).reshape(*shape[:2], *[1] * len(self.sizes))
        return planes * math.prod(self.sizes)

    def reference(self, x: Array, indices: Array) -> Array:
        y = np.zeros((*x.shape[:2], *self.sizes), x.dtype)
        np.add.at(y.reshape(-1), indices if self.whole else indices + self.starts(x.shape), x)
        return y

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """Exact: it only moves data."""
        twice = self.reference(np.ones(values[0].shape), values[1]) > 1
        return np.where(twice, np.inf, 0) if twice.any() else None

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact | None]:
        indices = inputs[1].value
        return [
            gathered(dy, 1 + (indices if self.whole else indices + self.starts(indices.shape))),
            None,
        ]

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return self.reference(0 * values[0] if errors[0] is None else errors[0], values[1])

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[Array, Array]]:
        first = self.starts(inputs[0].shape) * self.whole
        return {1: (first, first + math.prod(self.sizes))}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        x = inputs[0]
        places = rng.random((*x.shape[:2], math.prod(self.sizes))).argsort()
        indices = places[..., : math.prod(x.shape[2:])].reshape(x.shape)
        return [activation(dataset, x, rng), indices + self.starts(x.shape) * self.whole]

    def usual_sizes(self, shape: Shape) -> Shape:
        return tuple(n * k for n, k in zip(shape[2:], self.kernel, strict=True))

    def example(self, *shape: int) -> Example:
        return self, [shape, Tensor(shape, "int64")]

    def shrink(self, inputs: Tensors) -> Example:
        return self.example(min(inputs[0].shape[0], 2), *inputs[0].shape[1:])

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {"usual": self.sizes == self.usual_sizes(inputs[0].shape)}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((2, 2), (4, 6)).example(2, 3, 2, 3)
        yield cls((2, 3), (5, 7), whole=True).example(2, 2, 2, 2)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape(3, 5)
        kernel = draws.several(len(shape) - 2, lambda: draws.integer(1, 3))
        sizes = (n * k + draws.integer(0, k - 1) for n, k in zip(shape[2:], kernel, strict=True))
        return cls(kernel, tuple(sizes), draws.flag()).example(*shape)
