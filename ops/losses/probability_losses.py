"""Losses that compare probabilities element by element."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.binary import Maximum
from opparity.ops.data import DataSet, Random, activation, sprinkle
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.losses.pointwise import (
    PointwiseLoss,
    Reduction,
    positive_weights,
    reductions,
    total,
)
from opparity.ops.operator import Example, Value
from opparity.ops.rounding import TINY, function_error, roundoff
from opparity.ops.tensor import Array, Tensor, Tensors
from opparity.ops.unary import Exp, Log
from opparity.ops.unary.smooth import Softplus, log_one_plus_exp

MARGIN = 2.0**-16
"""How near a probability comes to 0 or 1 where its log is taken. Nearer, runtimes clamp at will."""


def probabilities(dataset: DataSet, tensor: Tensor, rng: Random) -> Array:
    """Values in [0, 1]: hard labels for the integers, and both ends among the edges."""
    if dataset == "integers":
        return np.asarray(rng.integers(0, 2, tensor.shape), np.float32)
    values = np.asarray(rng.random(tensor.shape, np.float32) ** (8 if dataset == "wide" else 1))
    return sprinkle(values, (0.0, 1.0, 0.5), rng) if dataset == "edges" else values


@dataclass(frozen=True)
class KlDiv(PointwiseLoss):
    """Each element's loss is t (log t - x), and 0 where t is 0.

    Inputs: log-probabilities x, and the target t, or log t if `log_target`.
    """

    name = "kl_div"
    special_in_first_only = True
    may_skip_zero_factors = True
    has_domain = True

    log_target: bool = False

    def target_and_log(self, target: Array) -> tuple[Array, Array]:
        if self.log_target:
            return np.exp(target), target
        return target, np.log(np.where(target > 0, target, 1))

    def losses(self, x: Array, target: Array) -> Array:
        t, log_t = self.target_and_log(target)
        return np.asarray(t * (log_t - x))

    def errors(self, x: Array, target: Array) -> Array:
        """(f + 3 u) t (|log t| + |x|): one exp or log, two products and their difference.

        With `log_target`, f grows by 2u |log t|, as in `exp`.
        """
        t, log_t = self.target_and_log(target)
        share = function_error() + (3 + 2 * self.log_target * np.abs(log_t)) * roundoff()
        return np.asarray(share * t * (np.abs(log_t) + np.abs(x)))

    def outside_domain(self, values: Sequence[Array], y: Array) -> Array | bool:
        return not self.log_target and bool((values[1] < 0).any())

    def backward(self, dy: Inexact, y: Inexact, x: Inexact, target: Inexact) -> list[Inexact]:
        t, log_t = (target.exp(), target) if self.log_target else (target, target.log())
        dy, of_log = dy / self.divisor(Tensor(x.shape)), log_t - x + 1
        return [-dy * t, dy * (t * of_log if self.log_target else of_log)]

    def decomposed_losses(self, x: Value, target: Value) -> Value:
        if self.log_target:
            return target.then(Exp()) * (target - x)
        return target * (target.then(Maximum(TINY)).then(Log()) - x)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        x = -np.abs(activation(dataset, inputs[0], rng))
        target = probabilities(dataset, inputs[1], rng)
        if self.log_target:
            return [x, np.log(np.maximum(target, MARGIN))]
        return [x, np.where(target < MARGIN**2, 0, target)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls("mean").example(5, 10)
        yield cls("batchmean").example(2, 3, 4)
        yield cls("none").example(3, 5)
        yield cls("none", log_target=True).example(3, 5)
        yield cls("sum", log_target=True).example()

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        op = cls(draws.choice("none", "sum", "mean", "batchmean"), draws.flag())
        return op.example(*draws.shape(1, 4))


@dataclass(frozen=True)
class BinaryLoss(PointwiseLoss):
    """A loss against targets in [0, 1]. If `weighted`, the third input multiplies each loss."""

    special_in_first_only = True
    has_domain = True
    fresh_weights = (None, None, 1.0, 1.0)

    reduction: Reduction
    weighted: bool = False

    @property
    def weight_count(self) -> int:
        return int(self.weighted)

    def predictions(self, dataset: DataSet, tensor: Tensor, rng: Random) -> Array:
        return activation(dataset, tensor, rng)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        x, target, *weights = inputs
        return [
            self.predictions(dataset, x, rng),
            probabilities(dataset, target, rng),
            *(positive_weights(dataset, weight, rng) for weight in weights),
        ]

    def outside_domain(self, values: Sequence[Array], y: Array) -> Array | bool:
        x, margin = values[0], MARGIN if isinstance(self, BinaryCrossEntropy) else -np.inf
        fits = x.min() >= margin and x.max() <= 1 - margin and values[1].max() <= 1
        return not fits or any((value < 0).any() for value in values[1:])


class BinaryCrossEntropy(BinaryLoss):
    """Each element's loss is -w (t log x + (1 - t) log(1 - x)), for x strictly between 0 and 1.

    Inputs: probabilities x, the target t, and w if `weighted`. The mean divides by the element
    count.
    """

    name = "binary_cross_entropy"
    special_values = ()  # it takes only probabilities, and PyTorch refuses a NaN

    def losses(self, x: Array, t: Array, *rest: Array) -> Array:
        w = rest[0] if self.weighted else 1
        return np.asarray(-w * (t * np.log(x) + (1 - t) * np.log1p(-x)))

    def errors(self, *values: Array) -> Array:
        """(f + 4 u) of the loss, whose terms share a sign, and 2 u w for rounding 1 - x."""
        w = values[2] if self.weighted else 1
        return np.asarray(
            (function_error() + 4 * roundoff()) * self.losses(*values) + 2 * roundoff() * w
        )

    def decomposed_losses(self, x: Value, t: Value, *weights: Value) -> Value:
        losses = (t - 1) * (1 - x).then(Log()) - t * x.then(Log())
        return losses * weights[0] if self.weighted else losses

    def predictions(self, dataset: DataSet, tensor: Tensor, rng: Random) -> Array:
        drawn = probabilities("normal" if dataset == "integers" else dataset, tensor, rng)
        return np.asarray(np.clip(drawn, MARGIN, 1 - MARGIN))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls("mean").example(3, 2)
        yield cls("none").example(3, 9)
        yield cls("mean", weighted=True).example(2, 3, 4)
        yield cls("sum", weighted=True).example()

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(reductions(draws), draws.flag()).example(*draws.shape(1, 4))


@dataclass(frozen=True)
class BinaryCrossEntropyWithLogits(BinaryLoss):
    """Each element's loss is -w (p t log sigmoid(x) + (1 - t) log sigmoid(-x)).

    Inputs: logits x, the target t, then w if `weighted`, then p if `pos_weighted`. The mean divides
    by the element count.
    """

    name = "binary_cross_entropy_with_logits"

    pos_weighted: bool = False

    @property
    def weight_count(self) -> int:
        return self.weighted + self.pos_weighted

    def factors(self, values: tuple[Array, ...]) -> tuple[Array | float, Array | float]:
        return values[2] if self.weighted else 1.0, values[-1] if self.pos_weighted else 1.0

    def losses(self, *values: Array) -> Array:
        (x, t, *_), (w, p) = values, self.factors(values)
        return np.asarray(w * (p * t * np.logaddexp(0, -x) + (1 - t) * np.logaddexp(0, x)))

    def errors(self, *values: Array) -> Array:
        """w max(p, 1) (12 u (|x| + 1) + 2 f), absolute since the stable forms cancel terms of |x|.

        2 f is for the exp and the log in log(1 + exp(-|x|)), which is below 1.
        """
        w, p = self.factors(values)
        unweighted = 12 * roundoff() * (np.abs(values[0]) + 1) + 2 * function_error()
        return np.asarray(w * np.maximum(p, 1) * unweighted)

    def differentiable(self, x: Value, t: Value, *weights: Value) -> Value:
        """The parts of the decomposition have kinks at zero, where the whole has none."""
        hit, miss = t * (-x).then(Softplus()), (1 - t) * x.then(Softplus())
        losses = (hit * weights[-1] if self.pos_weighted else hit) + miss
        losses = losses * weights[0] if self.weighted else losses
        return losses if self.reduction == "none" else total(losses) / self.divisor(x.tensor)

    def decomposed_losses(self, x: Value, t: Value, *weights: Value) -> Value:
        hit, miss = t * log_one_plus_exp(-x), (1 - t) * log_one_plus_exp(x)
        losses = (hit * weights[-1] if self.pos_weighted else hit) + miss
        return losses * weights[0] if self.weighted else losses

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls("mean").example(3, 5)
        yield cls("none").example(3, 9)
        yield cls("mean", weighted=True).example(2, 3, 4)
        yield cls("none", weighted=True, pos_weighted=True).example(4, 5)
        yield cls("sum", pos_weighted=True).example()

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(reductions(draws), draws.flag(), draws.flag()).example(*draws.shape(1, 4))
