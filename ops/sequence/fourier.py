"""Fourier transforms. A last axis of 1 holds a real signal, and one of 2 a complex one."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.concat import Concat
from opparity.ops.data import NO_INFINITY, DataSet, Random
from opparity.ops.draws import Draws
from opparity.ops.formula import Formula
from opparity.ops.indexing.gather import Gather
from opparity.ops.inexact import Inexact
from opparity.ops.linear.matmul import Matmul
from opparity.ops.operator import Example, Value, shrink_extent
from opparity.ops.reshaping import Permute
from opparity.ops.rounding import function_error, roundoff, sum_error
from opparity.ops.slicing import Slice
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_scope, with_extent

LONGEST_COMPOSED = 64


@dataclass(frozen=True)
class Dft(Formula):
    """y[k] = the sum over n of x[n] exp(-2 pi i k n / N) along `axis`, with N = `length`.

    The last axis holds real numbers (1) or complex ones (2). x is cut, or padded with zeros, to the
    length. `inverse` turns the sign and divides by N. `onesided` keeps only k up to N / 2 of a real
    signal's spectrum, or with `inverse` takes that and gives the real signal. Each output may be
    off by these shares of the sum of the magnitudes: 2 N u for the sum, f + 4u for each stage of
    an FFT, and 6 N u for angles that are not reduced, as in the chirps of Bluestein's algorithm.
    """

    name = "dft"
    special_values = NO_INFINITY
    may_skip_zero_factors = True

    axis: int
    length: int
    inverse: bool = False
    onesided: bool = False

    def infer(self, inputs: Tensors) -> list[Tensor]:
        (x,) = self.unpack(inputs, 1)
        shape = x.shape
        require_scope(0 <= self.axis < len(shape) - 1, "needs an axis before the last")
        kinds = (1 + self.inverse,) if self.onesided else (1, 2)
        require_scope(shape[-1] in kinds, f"needs a last axis of {' or '.join(map(str, kinds))}")
        require_scope(self.length > 0, "needs a positive length")
        count = self.length // 2 + 1 if self.onesided and not self.inverse else self.length
        return [Tensor((*with_extent(shape, self.axis, count)[:-1], 1 if self.is_real else 2))]

    @property
    def is_real(self) -> bool:
        return self.inverse and self.onesided

    def transform(self, x: Array) -> Array:
        signal = x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]
        name = "i" * self.inverse + "r" * self.onesided + "fft"
        y = getattr(np.fft, name)(signal, self.length, self.axis)
        return np.stack([y] if self.is_real else [y.real, y.imag], -1)

    def formula(self, x: Inexact) -> Inexact:
        n = self.length
        y = self.transform(x.value)
        error = (
            x.error
            + (sum_error(8 * n) + (function_error() + 4 * roundoff()) * math.log2(2 * n)) * x.reach
        )
        if self.is_real:
            # No real signal has these parts, and transforms differ in what they make of them.
            error = 2 * (error + np.abs(x.value) * self.impossible(x.shape))
        read = error[(slice(None),) * self.axis + (slice(n),)]
        total = read.sum((self.axis, -1), keepdims=True) / (n if self.inverse else 1)
        return Inexact.of(y, total)

    @property
    def mixed_axes(self) -> Shape:
        """An FFT mixes a whole line, its real and imaginary parts too."""
        return self.axis, -1

    def backward(self, dy: Inexact, y: Inexact, x: Inexact) -> list[Inexact]:
        """The opposite transform, in full, of dy padded with zeros."""
        n = self.length
        dx = Dft(self.axis, n, not self.inverse).formula(dy) * (1 / n if self.inverse else n)
        k = np.arange(x.shape[self.axis])
        counts = (2 * k <= n) * np.where(2 * k % n, 2, 1) if self.is_real else k < n
        read = dx.moved(lambda each: each.take(k, self.axis, mode="clip"))[..., : x.shape[-1]]
        return [read * counts.reshape(-1, *[1] * (len(x.shape) - 1 - self.axis))]

    def impossible(self, shape: Sequence[int]) -> Array:
        """Marks the imaginary parts at k = 0 and k = N / 2."""
        k = np.arange(shape[self.axis]).reshape(-1, *[1] * (len(shape) - 1 - self.axis))
        return np.asarray((2 * k % self.length == 0) & [False, True])

    def decomposed(self, *inputs: Value) -> Value | None:
        (x,), last = inputs, inputs[0].rank - 2
        count, kinds = x.shape[self.axis], x.shape[-1]
        if max(count, self.length) > LONGEST_COMPOSED:
            return None
        n, k = np.arange(count)[:, None], np.arange(self.infer([x.tensor])[0].shape[self.axis])
        turns = np.exp((2j if self.inverse else -2j) * np.pi * n * k / self.length)
        turns *= (n < self.length) / (self.length if self.inverse else 1)
        if self.is_real:
            turns *= (2 * n <= self.length) * np.where(2 * n % self.length, 2, 1)
        parts = np.array([[turns.real, turns.imag], [-turns.imag, turns.real]])
        matrix = parts[:kinds, : 2 - self.is_real].transpose(2, 0, 3, 1).reshape(count * kinds, -1)
        swap = Permute(tuple({self.axis: last, last: self.axis}.get(a, a) for a in range(x.rank)))
        x = x if self.axis == last else x.then(swap)
        rows = x.reshaped(math.prod(x.shape[:-2]), count * kinds)
        y = rows.then(Matmul(), x.sketch.constant(matrix))
        y = y.reshaped(*x.shape[:-2], len(k), 2 - self.is_real)
        return y if self.axis == last else y.then(swap)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        (x,) = super().data(dataset, inputs, rng)
        return [np.where(self.impossible(x.shape), 0, x) if self.is_real else x]

    def shrink(self, inputs: Tensors) -> Example:
        extents = enumerate(inputs[0].shape)
        return self, [tuple(n if axis == self.axis else shrink_extent(n) for axis, n in extents)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(2, 4), [(1, 3, 4, 2)]
        yield cls(1, 7, inverse=True), [(2, 5, 2)]
        yield cls(1, 6, onesided=True), [(1, 7, 3, 1)]
        yield cls(1, 8, inverse=True, onesided=True), [(2, 5, 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape, inverse, onesided = draws.shape(2, 3), draws.flag(), draws.flag()
        axis = draws.axis(len(shape))
        length = draws.choice(shape[axis], draws.channels())
        if onesided and not inverse:
            # Any other makes OpenVINO overrun a buffer, which would end a later case.
            axis, length = 1, min(length, shape[1])
        if inverse and onesided:
            shape = with_extent(shape, axis, length // 2 + 1)
        kinds = 1 + inverse if onesided else draws.integer(1, 2)
        return cls(axis, length, inverse, onesided), [(*shape, kinds)]


@dataclass(frozen=True)
class Stft(Formula):
    """The `dft` of each frame of `length` samples, `step` apart, as (N, frames, bins, 2).

    Inputs: a signal (N, samples, 1 or 2), and optionally a window that multiplies each frame.
    """

    name = "stft"
    special_values = NO_INFINITY
    may_skip_zero_factors = True
    mixed_axes = (2, -1)
    fresh_weights = (None, 1.0)

    length: int
    step: int
    onesided: bool = True

    @property
    def dft(self) -> Dft:
        return Dft(2, self.length, onesided=self.onesided)

    def starts(self, samples: int) -> range:
        return range(0, samples - self.length + 1, self.step)

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x, *window = inputs
        self.require_dtype(inputs)
        require_scope(x.rank == 3 and len(window) < 2, "takes signals, and optionally a window")
        require_scope(
            all(w.shape == (self.length,) for w in window), "has a window of another length"
        )
        require_scope(self.step > 0 and 0 < self.length <= x.shape[1], "has no frame that fits")
        frames = len(self.starts(x.shape[1]))
        return self.dft.infer([Tensor((x.shape[0], frames, self.length, x.shape[2]))])

    def formula(self, x: Inexact, *window: Inexact) -> Inexact:
        frames = x[:, np.add.outer(self.starts(x.shape[1]), range(self.length))]
        return self.dft.formula(frames * window[0][:, None] if window else frames)

    def terms_and_loops(self, shapes: Sequence[Shape], outputs: int) -> tuple[int, int]:
        return 2 * outputs, 0

    def differentiable(self, x: Value, *window: Value) -> Value:
        places = np.add.outer(self.starts(x.shape[1]), range(self.length))
        frames = x.then(Gather(1), x.sketch.constant(places, "int64"))
        return (frames * window[0].reshaped(self.length, 1) if window else frames).then(self.dft)

    def decomposed(self, *inputs: Value) -> Value | None:
        (x, *window), starts = inputs, self.starts(inputs[0].shape[1])
        if len(starts) > LONGEST_COMPOSED:
            return None
        first, *others = (x.then(Slice((1,), (at,), (at + self.length,))) for at in starts)
        frames = first.then(Concat(1), *others)
        frames = frames.reshaped(x.shape[0], len(starts), self.length, x.shape[2])
        return (frames * window[0].reshaped(self.length, 1) if window else frames).then(self.dft)

    def shrink(self, inputs: Tensors) -> Example:
        batch, samples, kinds = inputs[0].shape
        spare = max(len(self.starts(samples)) - 3, 0) * self.step
        return self, [(min(batch, 2), samples - spare, kinds), *inputs[1:]]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls(8, 3), [(2, 18, 1), (8,)]), (cls(5, 2, onesided=False), [(1, 9, 1)])]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        length, step, onesided = draws.channels(), draws.extent(), not draws.flag()
        x = (draws.integer(1, 3), length + draws.integer(0, 9), draws.integer(1, 2 - onesided))
        return cls(length, step, onesided), [x, (length,)][: draws.integer(1, 2)]
