"""Rarer layers with weights: a bilinear form, bags of embeddings, and time-major convolution."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from opparity.ops.conv import Conv
from opparity.ops.data import ALL_SPECIAL, NO_INFINITY, DataSet, Random
from opparity.ops.draws import Draws
from opparity.ops.formula import Formula
from opparity.ops.indexing.embed import Embed
from opparity.ops.inexact import Inexact, stacked
from opparity.ops.linear.matmul import Matmul
from opparity.ops.operator import Example, Value
from opparity.ops.reductions.reduce import ReduceMax, ReduceMean, ReduceSum
from opparity.ops.reshaping import Permute
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_count, require_scope
from opparity.ops.workload import LOOP_STEPS


class Bilinear(Formula):
    """y[n, o] = a[n] weight[o] b[n] + bias[o].

    Inputs: a (N, I), b (N, J), weight (O, I, J), and optionally bias (O).
    """

    name = "bilinear"
    special_values = NO_INFINITY
    exact_on_integers = True
    fresh_weights = (None, None, 1.0, 0.0)

    def infer(self, inputs: Tensors) -> list[Tensor]:
        ranks = [tensor.rank for tensor in inputs]
        require_scope(ranks in ([2, 2, 3], [2, 2, 3, 1]), "takes two matrices and their weights")
        self.require_dtype(inputs)
        rows, (units, left, right) = inputs[0].shape[0], inputs[2].shape
        shapes = [(rows, left), (rows, right), (units, left, right), (units,)]
        require_scope([x.shape for x in inputs] == shapes[: len(inputs)], "has unequal extents")
        return [Tensor((rows, units))]

    def formula(self, a: Inexact, b: Inexact, weight: Inexact, *bias: Inexact) -> Inexact:
        pairs = (a[:, :, None] * b[:, None]).reshape(a.shape[0], -1)
        return pairs.affine(weight.reshape(weight.shape[0], -1).transpose(), *bias)

    def terms_and_loops(self, shapes: Sequence[Shape], outputs: int) -> tuple[int, int]:
        return math.prod(shapes[0]) * shapes[1][1], 0

    def decomposed(self, a: Value, b: Value, weight: Value, *bias: Value) -> Value:
        rows, (units, left, right) = a.shape[0], weight.shape
        pairs = a.reshaped(rows, left, 1) * b.reshaped(rows, 1, right)
        matrix = weight.reshaped(units, left * right)
        return sum(bias, pairs.reshaped(rows, left * right).then(Matmul(transpose_b=True), matrix))

    def shrink(self, inputs: Tensors) -> Example:
        return self, [*((min(x.shape[0], 2), x.shape[1]) for x in inputs[:2]), *inputs[2:]]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls(), [(2, 3), (2, 3), (4, 3, 3), (4,)])]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        rows, units, left, right = draws.extent(), *draws.several(3, draws.channels)
        shapes = [(rows, left), (rows, right), (units, left, right), (units,)]
        return cls(), shapes[: draws.integer(3, 4)]


@dataclass(frozen=True)
class EmbeddingBag(Formula):
    """The sum, mean or maximum of the rows of a table (V, D) that each row of indices names.

    Inputs: integer indices (N, L), and the table.
    """

    name = "embedding_bag"
    special_values = ALL_SPECIAL
    fresh_weights = (None, 1.0)

    mode: Literal["sum", "mean", "max"] = "mean"

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 2)
        require_scope(inputs[0].rank == 2, "takes a row of indices for each bag")
        return [Tensor(Embed().infer(inputs)[0].shape[::2])]

    def formula(self, *inputs: Inexact) -> Inexact:
        rows = inputs[1][inputs[0].value]
        if self.mode == "max":
            return rows.moved(lambda x: x.max(1))
        return rows.sum(1) if self.mode == "sum" else rows.mean(1)

    def terms_and_loops(self, shapes: Sequence[Shape], outputs: int) -> tuple[int, int]:
        return math.prod(shapes[0]) * shapes[-1][1], 0

    @property
    def chooses(self) -> bool:
        return self.mode == "max"

    def decomposed(self, *inputs: Value) -> Value:
        kind = ReduceMax if self.mode == "max" else ReduceSum if self.mode == "sum" else ReduceMean
        return inputs[0].then(Embed(), inputs[1]).then(kind((1,)))

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return Embed().index_ranges(inputs)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        return Embed().data(dataset, inputs, rng)

    def shrink(self, inputs: Tensors) -> Example:
        return self, Embed().shrink(inputs)[1]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [Tensor((2, 4), "int64"), (6, 3)]
        yield cls("max"), [Tensor((5, 2), "int32"), (9, 17)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        indices = Tensor(draws.shape(2, 2), draws.choice("int32", "int64"))
        return cls(draws.choice("sum", "mean", "max")), [indices, draws.several(2, draws.channels)]


@dataclass(frozen=True)
class ConvTbc(Formula):
    """y[t] = bias + the sum over k of x[t + k - pad] weight[k], with zeros outside x.

    Inputs: x (T, N, C), weight (K, C, M) and bias (M).
    """

    name = "conv_tbc"
    special_values = NO_INFINITY
    exact_on_integers = True
    fresh_weights = (None, 1.0, 0.0)

    pad: int = 0

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope([x.rank for x in inputs] == [3, 3, 1], "takes x, a weight and a bias")
        self.require_dtype(inputs)
        (steps, batch, channels), (taps, read, units), bias = (x.shape for x in inputs)
        require_scope((channels, units) == (read, *bias), "has unequal channels")
        require_scope(0 <= self.pad < taps <= steps + 2 * self.pad, "has no window that fits")
        return [Tensor((steps + 2 * self.pad - taps + 1, batch, units))]

    def formula(self, x: Inexact, weight: Inexact, bias: Inexact) -> Inexact:
        x = x.moved(lambda v: np.pad(v, [(self.pad, self.pad), (0, 0), (0, 0)]))
        taps, _, units = weight.shape
        windows = stacked([x[k : k + x.shape[0] - taps + 1] for k in range(taps)], 2)
        return windows.reshape(*windows.shape[:2], -1).affine(weight.reshape(-1, units), bias)

    def terms_and_loops(self, shapes: Sequence[Shape], outputs: int) -> tuple[int, int]:
        return 0, shapes[1][0] * (1 + outputs // LOOP_STEPS)

    def decomposed(self, x: Value, weight: Value, bias: Value) -> Value:
        conv = Conv(pads=(self.pad, self.pad))
        y = x.then(Permute((1, 2, 0))).then(conv, weight.then(Permute((2, 1, 0))), bias)
        return y.then(Permute((2, 0, 1)))

    def shrink(self, inputs: Tensors) -> Example:
        (steps, batch, channels), taps = inputs[0].shape, inputs[1].shape[0]
        return self, [(min(steps, taps + 3), min(batch, 2), channels), *inputs[1:]]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls(1), [(5, 2, 3), (3, 3, 4), (4,)])]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        taps, channels, units = draws.integer(1, 4), draws.channels(), draws.channels()
        x = (taps - 1 + draws.extent(), draws.integer(1, 3), channels)
        return cls(draws.integer(0, taps - 1)), [x, (taps, channels, units), (units,)]
