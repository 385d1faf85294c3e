"""Losses that vanish once a margin is kept."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.binary import Minimum
from opparity.ops.data import DataSet, Random, activation, class_indices
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact, stacked
from opparity.ops.linear.distances import PairwiseDistance, require_alike, require_norm
from opparity.ops.linear.matmul import Matmul
from opparity.ops.losses.pointwise import reductions
from opparity.ops.losses.sample_losses import SampleLoss, signs
from opparity.ops.one_hot import OneHot
from opparity.ops.operator import Example, Value
from opparity.ops.reductions.reduce import ReduceMean, ReduceSum
from opparity.ops.slicing import Select
from opparity.ops.tensor import (
    Array,
    Shape,
    Tensor,
    Tensors,
    require_count,
    require_indices,
    require_scope,
)
from opparity.ops.unary.piecewise import ReLU
from opparity.ops.unary.power import Power
from opparity.ops.workload import LOOP_STEPS

COSINE_GUARD = 1e-12
"""PyTorch adds it to each squared norm, and other runtimes do not."""


def require_labels(labels: Tensor, shape: Shape) -> None:
    require_indices(labels)
    require_scope(labels.shape == shape, f"takes labels of the shape {list(shape)}")


def require_rows(inputs: Tensors, count: int) -> None:
    require_alike(inputs, count)
    require_scope(inputs[0].rank == 2, "takes a row for each sample")


@dataclass(frozen=True)
class MarginLoss(SampleLoss):
    margin: float = 1.0

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [cls("mean").example(2, 5), cls("none", 0.25).example(8, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        op = cls(reductions(draws), draws.choice(1.0, 0.25))
        return op.example(draws.extent(), draws.channels())


class MarginRankingLoss(MarginLoss):
    """Each element's loss is max(0, margin - t (a - b)). Inputs: a, b, and t of 1 or -1."""

    name = "margin_ranking_loss"
    special_in_first_only = True

    def samples(self, inputs: Tensors) -> Shape:
        require_alike(inputs, 3)
        return inputs[0].shape

    def losses(self, a: Inexact, b: Inexact, t: Inexact) -> Inexact:
        return (self.margin - t * (a - b)).at_least(0)

    def decomposed(self, a: Value, b: Value, t: Value) -> Value:
        return self.reduced((self.margin - t * (a - b)).then(ReLU()))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        return [*(activation(dataset, x, rng) for x in inputs[:2]), signs(inputs[2], rng)]

    def example(self, *shape: int) -> Example:
        return self, [shape] * 3


class EmbeddingLoss(MarginLoss):
    """The last input holds integers: 1 for a pair that belongs together, and -1 for any other."""

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return {len(inputs) - 1: (-1, 2)}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        return [*(activation(dataset, x, rng) for x in inputs[:-1]), signs(inputs[-1], rng)]

    def chosen(self, labels: Inexact, together: Inexact, apart: Inexact) -> Inexact:
        return together.where(labels.value == 1, apart).undefined_where(labels.value == 0)

    def composed_choice(self, labels: Value, together: Value, apart: Value) -> Value:
        is_one = labels.then(OneHot(2, outside="off")).then(Select(-1, 1))
        return self.reduced(is_one * together + (1 - is_one) * apart)


class HingeEmbeddingLoss(EmbeddingLoss):
    """Each element's loss is x where its integer label is 1, and max(0, margin - x) where -1."""

    name = "hinge_embedding_loss"

    def samples(self, inputs: Tensors) -> Shape:
        require_alike(inputs[:-1], 1)
        require_labels(inputs[1], inputs[0].shape)
        return inputs[0].shape

    def losses(self, x: Inexact, labels: Inexact) -> Inexact:
        return self.chosen(labels, x, (self.margin - x).at_least(0))

    def decomposed(self, x: Value, labels: Value) -> Value:
        return self.composed_choice(labels, x, (self.margin - x).then(ReLU()))

    def example(self, *shape: int) -> Example:
        return self, [shape, Tensor(shape, "int64")]


class CosineEmbeddingLoss(EmbeddingLoss):
    """With c the cosine of two rows: 1 - c for the label 1, and max(0, c - margin) for -1.

    Inputs: a and b (N, D), and integer labels (N). Rows of zeros are not judged.
    """

    name = "cosine_embedding_loss"

    def samples(self, inputs: Tensors) -> Shape:
        require_rows(inputs[:-1], 2)
        require_labels(inputs[2], inputs[0].shape[:1])
        require_scope(abs(self.margin) <= 1, "needs a margin from -1 to 1")
        return inputs[2].shape

    def losses(self, a: Inexact, b: Inexact, labels: Inexact) -> Inexact:
        first, second = ((x * x).sum(1) + Inexact.of(COSINE_GUARD, COSINE_GUARD) for x in (a, b))
        cosine = (a * b).sum(1) / (first * second) ** 0.5
        losses = self.chosen(labels, 1 - cosine, (cosine - self.margin).at_least(0))
        return losses.undefined_where(np.isinf(cosine.error))

    def decomposed(self, a: Value, b: Value, labels: Value) -> Value:
        first, second = ((x * x).then(ReduceSum((1,))) + COSINE_GUARD for x in (a, b))
        cosine = (a * b).then(ReduceSum((1,))) / (first * second).then(Power(0.5))
        return self.composed_choice(labels, 1 - cosine, (cosine - self.margin).then(ReLU()))

    def shrink(self, inputs: Tensors) -> Example:
        return self.example(min(inputs[0].shape[0], 3), inputs[0].shape[1])

    def example(self, *shape: int) -> Example:
        return self, [shape, shape, Tensor(shape[:1], "int64")]


@dataclass(frozen=True)
class TripletMarginLoss(MarginLoss):
    """Each row's loss is max(0, d(a, p) - d(a, n) + margin), where d is `pairwise_distance`.

    Inputs: the anchor a, the positive p and the negative n, each (N, D). With `swap`, d(p, n)
    stands for d(a, n) where it is less.
    """

    name = "triplet_margin_loss"

    p: float = 2.0
    swap: bool = False

    def samples(self, inputs: Tensors) -> Shape:
        require_rows(inputs, 3)
        require_norm(self.p)
        require_scope(self.margin > 0, "needs a positive margin")
        return inputs[0].shape[:1]

    def losses(self, anchor: Inexact, positive: Inexact, negative: Inexact) -> Inexact:
        distance = PairwiseDistance(self.p).formula
        rivals = [distance(x, negative) for x in (anchor, positive)[: 1 + self.swap]]
        nearest = -(-stacked(rivals)).moved(lambda x: x.max(0))
        return (distance(anchor, positive) - nearest + self.margin).at_least(0)

    def auxiliary(self, inputs: Tensors) -> Iterable[int]:
        return ()

    def decomposed(self, anchor: Value, positive: Value, negative: Value) -> Value:
        distance = PairwiseDistance(self.p)
        nearest = anchor.then(distance, negative)
        if self.swap:
            nearest = nearest.then(Minimum(), positive.then(distance, negative))
        return self.reduced((anchor.then(distance, positive) - nearest + self.margin).then(ReLU()))

    def example(self, *shape: int) -> Example:
        return self, [shape] * 3

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [cls("mean").example(2, 5), cls("none", 0.25, 1.0, swap=True).example(8, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        op = cls(reductions(draws), draws.choice(1.0, 0.25), draws.choice(2.0, 1.0), draws.flag())
        return op.example(draws.extent(), draws.channels())


@dataclass(frozen=True)
class MultiMarginLoss(MarginLoss):
    """Each row's loss is the sum of max(0, margin - x[label] + x[i])^p over all other i, over C.

    Inputs: x (N, C) and integer labels (N). p is 1 or 2.
    """

    name = "multi_margin_loss"

    p: int = 1

    def samples(self, inputs: Tensors) -> Shape:
        require_rows(inputs[:-1], 1)
        require_labels(inputs[1], inputs[0].shape[:1])
        require_scope(self.p in (1, 2), "needs p to be 1 or 2")
        return inputs[1].shape

    def losses(self, *inputs: Inexact) -> Inexact:
        x, labels = inputs[0], inputs[1].value[:, None]
        own = x.moved(lambda v: np.take_along_axis(v, labels, 1))
        gaps = (self.margin - own + x).at_least(0).where(np.arange(x.shape[1]) != labels, 0)
        return (gaps if self.p == 1 else gaps * gaps).mean(1)

    def decomposed(self, x: Value, labels: Value) -> Value:
        hot = labels.then(OneHot(x.shape[1]))
        own = (x * hot).then(ReduceSum((1,), keepdims=True))
        gaps = (x + (self.margin - own)).then(ReLU()) * (1 - hot)
        return self.reduced((gaps if self.p == 1 else gaps * gaps).then(ReduceMean((1,))))

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return {1: (0, inputs[0].shape[1])}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        x, labels = inputs
        return [activation(dataset, x, rng), class_indices(labels, x.shape[1], rng)]

    def shrink(self, inputs: Tensors) -> Example:
        return self.example(min(inputs[0].shape[0], 3), inputs[0].shape[1])

    def example(self, *shape: int) -> Example:
        return self, [shape, Tensor(shape[:1], "int64")]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [cls("mean").example(2, 5), cls("none", 0.25, p=2).example(8, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        op = cls(reductions(draws), draws.choice(1.0, 0.25), draws.integer(1, 2))
        return op.example(draws.extent(), draws.channels())


class MultilabelMarginLoss(SampleLoss):
    """Each row's loss is the sum of max(0, 1 - x[j] + x[i]), over C.

    Inputs: x and integer labels, both (N, C). j runs over the labels before the row's first -1,
    and i over all other classes.
    """

    name = "multilabel_margin_loss"

    def samples(self, inputs: Tensors) -> Shape:
        require_count(inputs, 2)
        require_rows(inputs[:1], 1)
        require_labels(inputs[1], inputs[0].shape)
        return inputs[0].shape[:1]

    def losses(self, *inputs: Inexact) -> Inexact:
        rows = []
        for at, labels in enumerate(inputs[1].value):
            x, own = inputs[0][at], labels[np.cumprod(labels >= 0) > 0]
            others = np.setdiff1d(np.arange(len(labels)), own)
            rows.append((1 - x[own, None] + x[others]).at_least(0).sum() / len(labels))
        return stacked(rows)

    def decomposed(self, *inputs: Value) -> Value:
        (x, labels), (n, classes) = inputs, inputs[0].shape
        hot = labels.then(OneHot(classes, outside="off"))
        earlier = x.sketch.constant(np.triu(np.ones((classes, classes))))
        ends = (1 - hot.then(ReduceSum((2,)))).then(Matmul(), earlier)
        counts = (hot * (1 - ends).then(ReLU()).reshaped(n, classes, 1)).then(ReduceSum((1,)))
        gaps = ((1 - x).reshaped(n, classes, 1) + x.reshaped(n, 1, classes)).then(ReLU())
        against = gaps * (1 - counts).then(ReLU()).reshaped(n, 1, classes)
        return self.reduced((against.then(ReduceSum((2,))) * counts).then(ReduceMean((1,))))

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return {1: (-1, inputs[0].shape[1])}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        rows, classes = inputs[0].shape
        labels = rng.random((rows, classes)).argsort(1)
        labels[np.arange(rows), (np.arange(rows) + 1) % classes] = -1
        return [activation(dataset, inputs[0], rng), labels]

    def example(self, *shape: int) -> Example:
        return self, [shape, Tensor(shape, "int64")]

    def terms_and_loops(self, shapes: Sequence[Shape], outputs: int) -> tuple[int, int]:
        pairs = shapes[0][1] ** 2
        return pairs, shapes[0][0] * (1 + pairs // LOOP_STEPS)
