"""What the losses that are written as formulas share, and those built on logarithms."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opparity.ops.binary import Maximum
from opparity.ops.data import NO_INFINITY, DataSet, Random, activation
from opparity.ops.draws import Draws
from opparity.ops.formula import Formula
from opparity.ops.inexact import Inexact
from opparity.ops.linear.distances import require_alike
from opparity.ops.losses.pointwise import Reduction, reductions, total
from opparity.ops.losses.probability_losses import BinaryCrossEntropyWithLogits, probabilities
from opparity.ops.operator import Example, Value
from opparity.ops.reductions.reduce import ReduceMean
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_scope
from opparity.ops.unary import Exp, Log
from opparity.ops.unary.piecewise import Threshold
from opparity.ops.unary.smooth import Softplus, log_one_plus_exp

LARGEST_EXPONENT = 30
"""Keeps exp, and a sum of many, far from overflow."""


@dataclass(frozen=True)
class SampleLoss(Formula):
    """`reduction` keeps each sample's loss ("none"), or gives their "sum" or their "mean"."""

    special_values = NO_INFINITY

    reduction: Reduction

    def samples(self, inputs: Tensors) -> Shape:
        """Checks the inputs, and gives the shape of their losses. By default, each element's."""
        require_alike(inputs, 2)
        return inputs[0].shape

    @abstractmethod
    def losses(self, *inputs: Any, **_: Any) -> Inexact: ...

    def infer(self, inputs: Tensors) -> list[Tensor]:
        shape = self.samples(inputs)
        return [Tensor(shape if self.reduction == "none" else ())]

    def formula(self, *inputs: Inexact) -> Inexact:
        losses = self.losses(*inputs)
        if self.reduction == "none":
            return losses
        return losses.sum() if self.reduction == "sum" else losses.mean()

    def auxiliary(self, inputs: Tensors) -> Iterable[int]:
        return [len(inputs) - 1]

    def reduced(self, losses: Value) -> Value:
        if self.reduction == "none":
            return losses
        return total(losses) if self.reduction == "sum" else total(losses) / losses.tensor.size

    def example(self, *shape: int) -> Example:
        return self, [shape, shape]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [cls("mean").example(2, 5), cls("none").example(4, 9)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(reductions(draws)).example(draws.extent(), draws.channels())


def signs(tensor: Tensor, rng: Random) -> Array:
    return rng.permutation(np.resize([1, -1], tensor.size)).reshape(tensor.shape)


class SoftMarginLoss(SampleLoss):
    """Each element's loss is log(1 + exp(-t x)), for a target t of 1 or -1."""

    name = "soft_margin_loss"
    special_in_first_only = True

    def losses(self, *inputs: Inexact) -> Inexact:
        return (-inputs[0] * inputs[1]).softplus()

    def differentiable(self, *inputs: Value) -> Value:
        return self.reduced((-inputs[0] * inputs[1]).then(Softplus()))

    def decomposed(self, *inputs: Value) -> Value:
        return self.reduced(log_one_plus_exp(-inputs[0] * inputs[1]))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        return [activation(dataset, inputs[0], rng), signs(inputs[1], rng)]


class MultilabelSoftMarginLoss(SampleLoss):
    """Each row's loss is the mean of -t log sigmoid(x) - (1 - t) log sigmoid(-x)."""

    name = "multilabel_soft_margin_loss"
    special_in_first_only = True

    def samples(self, inputs: Tensors) -> Shape:
        require_alike(inputs, 2)
        require_scope(inputs[0].rank == 2, "takes a row for each sample")
        return inputs[0].shape[:1]

    def losses(self, x: Inexact, t: Inexact) -> Inexact:
        return (t * (-x).softplus() + (1 - t) * x.softplus()).mean(1)

    def decomposed(self, *inputs: Value) -> Value:
        losses = inputs[0].then(BinaryCrossEntropyWithLogits("none"), inputs[1])
        return self.reduced(losses.then(ReduceMean((1,))))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        return [activation(dataset, inputs[0], rng), probabilities(dataset, inputs[1], rng)]


@dataclass(frozen=True)
class PoissonNllLoss(SampleLoss):
    """Each element's loss is exp(x) - t x, for the log x of a rate and a count t.

    `full` adds Stirling's t log t - t + log(2 pi t) / 2 where t > 1.
    """

    name = "poisson_nll_loss"
    special_in_first_only = True

    full: bool = False

    def losses(self, x: Inexact, t: Inexact) -> Inexact:
        losses = x.exp() - t * x
        if not self.full:
            return losses
        n = t.at_least(1)
        stirling = n * n.log() - n + (n * math.tau).log() * 0.5
        on_the_jump = (t.error > 0) & (np.abs(t.value - 1) <= t.error)
        return (losses + stirling.where(t.value > 1, 0)).undefined_where(on_the_jump)

    def decomposed(self, x: Value, t: Value) -> Value:
        losses = x.then(Exp()) - t * x
        if self.full:
            n = t.then(Maximum(1.0))
            stirling = n * n.then(Log()) - n + (n * math.tau).then(Log()) * 0.5
            losses = losses + stirling * (t.then(Threshold(1.0, 0.0)) / n)
        return self.reduced(losses)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        x, t = (activation(dataset, tensor, rng) for tensor in inputs)
        return [np.clip(x, -LARGEST_EXPONENT, LARGEST_EXPONENT), np.abs(t)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [cls("mean").example(2, 5), cls("none", full=True).example(2, 9)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(reductions(draws), draws.flag()).example(*draws.shape(1, 3))
