"""Losses that are a function of the distance between a prediction and its target."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from opparity.ops.binary import Minimum, magnitude
from opparity.ops.data import DataSet, Random
from opparity.ops.draws import Draws
from opparity.ops.losses.pointwise import PointwiseLoss, Reduction, reductions
from opparity.ops.operator import LONG, Example, Value
from opparity.ops.rounding import roundoff
from opparity.ops.tensor import Array, Tensor, Tensors, require_scope


@dataclass(frozen=True)
class DistanceLoss(PointwiseLoss):
    """Inputs: x and a target of the same shape, whose distance is d = |x - target|."""

    reduction: Reduction

    @abstractmethod
    def penalty(self, distance: Array) -> Array: ...

    def losses(self, x: Array, target: Array) -> Array:
        return self.penalty(np.abs(x - target))

    def errors(self, *values: Array) -> Array:
        """8 u of the loss: the penalty at most doubles the u of d, and adds its own steps."""
        return 8 * roundoff() * self.losses(*values)

    def auxiliary(self, inputs: Tensors) -> Iterable[int]:
        return ()

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        x, target = super().data(dataset, inputs, rng)
        # Large values close together, as late in training, cancel in an expanded formula.
        return [x + 1000, target + 1000] if dataset == "edges" else [x, target]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls("mean").example(2, 3, 4)
        yield cls("sum").example(3, 17)
        yield cls("none").example(3, 5)
        yield cls("mean").example()

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(reductions(draws)).example(*draws.shape(1, 4))


class L1Loss(DistanceLoss):
    """Each element's loss is |x - target|."""

    name = "l1_loss"

    def penalty(self, distance: Array) -> Array:
        return distance

    def decomposed_losses(self, *inputs: Value) -> Value:
        return magnitude(inputs[0] - inputs[1])

    @classmethod
    def long_sums(cls) -> Iterable[Example]:
        yield cls("mean").example(2, LONG)


class MseLoss(DistanceLoss):
    """Each element's loss is (x - target)^2."""

    name = "mse_loss"

    def penalty(self, distance: Array) -> Array:
        return distance**2

    def decomposed_losses(self, *inputs: Value) -> Value:
        difference = inputs[0] - inputs[1]
        return difference * difference

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [*super().edge_cases(), (cls("mean"), [(2, 3), (2, 4)])]

    @classmethod
    def long_sums(cls) -> Iterable[Example]:
        yield cls("mean").example(2, LONG)


@dataclass(frozen=True)
class SmoothL1Loss(DistanceLoss):
    """With d = |x - target|, each loss is d^2 / (2 beta) if d < beta, else d - beta / 2."""

    name = "smooth_l1_loss"

    beta: float = 1.0

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(self.beta >= 0, "has a negative beta")
        return super().infer(inputs)

    def penalty(self, distance: Array) -> Array:
        if self.beta == 0:
            return distance
        return np.where(
            distance < self.beta, distance**2 / (2 * self.beta), distance - self.beta / 2
        )

    def decomposed_losses(self, *inputs: Value) -> Value:
        if self.beta == 0:
            return inputs[0].then(L1Loss("none"), inputs[1])
        return inputs[0].then(HuberLoss("none", self.beta), inputs[1]) / self.beta

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls("mean").example(2, 3, 4)
        yield cls("none", beta=0.5).example(3, 9)
        yield cls("sum", beta=0.0).example(3, 5)
        yield cls("none", beta=2.0).example()

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(reductions(draws), draws.choice(1.0, 0.0, 0.1, 2.0)).example(*draws.shape(1, 4))


@dataclass(frozen=True)
class HuberLoss(DistanceLoss):
    """With d = |x - target|, each loss is d^2 / 2 if d < delta, else delta (d - delta / 2)."""

    name = "huber_loss"

    delta: float = 1.0

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(self.delta > 0, "needs a positive delta")
        return super().infer(inputs)

    def penalty(self, distance: Array) -> Array:
        linear = self.delta * (distance - self.delta / 2)
        return np.where(distance < self.delta, distance**2 / 2, linear)

    def decomposed_losses(self, *inputs: Value) -> Value:
        distance = magnitude(inputs[0] - inputs[1])
        near = distance.then(Minimum(self.delta))
        return near * (distance - near * 0.5)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls("mean").example(2, 3, 4)
        yield cls("none", delta=0.5).example(3, 9)
        yield cls("sum", delta=2.0).example(3, 5)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(reductions(draws), draws.choice(1.0, 0.1, 2.0)).example(*draws.shape(1, 4))
