"""Distances and similarities of vectors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.binary import Maximum, magnitude
from opparity.ops.concat import Concat
from opparity.ops.data import NO_INFINITY, DataSet, Random
from opparity.ops.draws import Draws
from opparity.ops.formula import Formula
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Example, Value
from opparity.ops.reductions.reduce import ReduceSum
from opparity.ops.rounding import TINY
from opparity.ops.slicing import Slice
from opparity.ops.tensor import (
    Array,
    Shape,
    Tensor,
    Tensors,
    require_axis,
    require_count,
    require_float32,
    require_scope,
)
from opparity.ops.unary.power import Power


def require_alike(inputs: Tensors, count: int) -> None:
    require_count(inputs, count)
    require_float32(inputs)
    require_scope(len(set(inputs)) == 1 and inputs[0].rank, "takes vectors of one shape")


def require_norm(p: float) -> None:
    require_scope(1 <= p <= 4, "has an error bound only for p from 1 to 4")


def norm(x: Inexact, p: float, axis: int = -1) -> Inexact:
    return (abs(x) ** p).sum(axis) ** (1 / p)


def composed_norm(x: Value, p: float, axis: int = -1) -> Value:
    return magnitude(x).then(Power(p)).then(ReduceSum((axis,))).then(Power(1 / p))


@dataclass(frozen=True)
class PairwiseDistance(Formula):
    """The p-norm of a - b + epsilon along the last axis."""

    name = "pairwise_distance"
    special_values = NO_INFINITY

    p: float = 2.0
    epsilon: float = 1e-6

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_alike(inputs, 2)
        require_norm(self.p)
        return [Tensor(inputs[0].shape[:-1])]

    def formula(self, *inputs: Inexact) -> Inexact:
        return norm(inputs[0] - inputs[1] + self.epsilon, self.p)

    def decomposed(self, *inputs: Value) -> Value:
        return composed_norm(inputs[0] - inputs[1] + self.epsilon, self.p)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls(), [(2, 5)] * 2), (cls(3.0, 0.25), [(2, 3, 17)] * 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(draws.choice(2.0, 1.0, 1.5), draws.choice(1e-6, 0.25)), [draws.shape(1, 3)] * 2


@dataclass(frozen=True)
class Pdist(Formula):
    """The p-norm of x[i] - x[j] for all rows i < j of a matrix, with j running fastest."""

    name = "pdist"
    special_values = NO_INFINITY

    p: float = 2.0

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_alike(inputs, 1)
        require_norm(self.p)
        rows = inputs[0].shape[0]
        require_scope(inputs[0].rank == 2 and rows > 1, "takes a matrix of two rows or more")
        return [Tensor((rows * (rows - 1) // 2,))]

    def formula(self, x: Inexact) -> Inexact:
        first, second = np.triu_indices(x.shape[0], 1)
        return norm(x[first] - x[second], self.p)

    def terms_and_loops(self, shapes: Sequence[Shape], outputs: int) -> tuple[int, int]:
        return outputs * shapes[0][1], 0

    def decomposed(self, *inputs: Value) -> Value:
        (x,), rows = inputs, inputs[0].shape[0]
        first, *others = (
            x.then(Slice((0,), (i + 1,), (rows,))) - x.then(Slice((0,), (i,), (i + 1,)))
            for i in range(rows - 1)
        )
        return composed_norm(first.then(Concat(0), *others) if others else first, self.p)

    def shrink(self, inputs: Tensors) -> Example:
        return self, [(min(inputs[0].shape[0], 4), *inputs[0].shape[1:])]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls(), [(4, 5)]), (cls(1.0), [(3, 17)])]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(draws.choice(2.0, 1.0, 3.0)), [(draws.integer(2, 6), draws.channels())]


@dataclass(frozen=True)
class CosineSimilarity(Formula):
    """a . b / (max(|a|, epsilon) max(|b|, epsilon)), for the vectors along `axis`.

    Some runtimes guard the product of the norms instead, so one below epsilon is not judged.
    """

    name = "cosine_similarity"
    special_values = NO_INFINITY

    axis: int = 1
    epsilon: float = 1e-8

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_alike(inputs, 2)
        require_scope(self.epsilon**2 >= TINY, "is undefined at zero unless epsilon is positive")
        shape = inputs[0].shape
        require_axis(self.axis, len(shape))
        return [Tensor(shape[: self.axis] + shape[self.axis + 1 :])]

    def formula(self, *inputs: Inexact) -> Inexact:
        a, b = (norm(x, 2, self.axis) for x in inputs)
        dot = (inputs[0] * inputs[1]).sum(self.axis)
        y = dot / (a.at_least(self.epsilon) * b.at_least(self.epsilon))
        return y.undefined_where((dot.value != 0) & (a.value * b.value < self.epsilon))

    def decomposed(self, *inputs: Value) -> Value:
        a, b = (composed_norm(x, 2.0, self.axis).then(Maximum(self.epsilon)) for x in inputs)
        return (inputs[0] * inputs[1]).then(ReduceSum((self.axis,))) / (a * b)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        a, b = super().data(dataset, inputs, rng)
        if dataset == "edges" and a.size > a.shape[self.axis]:
            a[tuple(slice(None) if at == self.axis else 0 for at in range(a.ndim))] = 0
        return [a, b]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls(), [(2, 5)] * 2), (cls(), [(2, 17, 3)] * 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape(1, 4)
        return cls(draws.axis(len(shape))), [shape] * 2
