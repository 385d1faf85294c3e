"""What the losses share: a loss for each element, and a reduction of them."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opparity.ops.data import NO_INFINITY, DataSet, Random, activation
from opparity.ops.draws import Draws
from opparity.ops.operator import Errors, Example, Operator, Value
from opparity.ops.reductions.reduce import ReduceSum
from opparity.ops.rounding import sum_error
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require, require_scope
from opparity.ops.traits import corners

Reduction = Literal["none", "sum", "mean"]


@dataclass(frozen=True)
class PointwiseLoss(Operator):
    """Inputs: x, a target of the same shape, then any weights, which span x's last axes.

    `reduction` keeps each element's loss ("none"), or gives a scalar: their "sum", their "mean",
    or the sum over the extent of axis 0 ("batchmean", where a loss offers it).
    """

    special_values = NO_INFINITY

    reduction: Literal["none", "sum", "mean", "batchmean"]

    @abstractmethod
    def losses(self, *values: Any, **_: Any) -> Array: ...

    @abstractmethod
    def errors(self, *values: Any, **_: Any) -> Array:
        """The bound of each element's loss."""

    def decomposed_losses(self, *inputs: Any, **_: Any) -> Value | None:
        """Each element's loss, from simpler operators."""
        return None

    @property
    def weight_count(self) -> int:
        return 0

    def divisor(self, x: Tensor) -> int:
        """What a reduction divides the sum by."""
        batch = x.shape[0] if x.shape else 1
        return {"mean": x.size, "batchmean": batch}.get(self.reduction, 1)

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x, target, *weights = self.unpack(inputs, 2 + self.weight_count)
        aligned = zip(x.shape[::-1], target.shape[::-1], strict=False)
        require(all(a == b or 1 in (a, b) for a, b in aligned), "the target is not shaped like x")
        require_scope(x.shape == target.shape, "broadcasts its target")
        spans = (w.shape == x.shape[x.rank - w.rank :] for w in weights)
        require_scope(all(spans), "has weights that do not span the last axes of x")
        return [x if self.reduction == "none" else Tensor(())]

    def reduce(self, losses: Array) -> Array:
        if self.reduction == "none":
            return np.asarray(losses)
        return np.asarray(losses.sum() / self.divisor(Tensor(losses.shape)))

    def reference(self, *values: Array) -> Array:
        return self.reduce(self.losses(*values))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """Each loss's own error; a reduction of K losses adds (K + 2) u of their magnitudes."""
        errors = self.errors(*values)
        if self.reduction != "none":
            errors = errors + sum_error(errors.size + 2) * np.abs(self.losses(*values))
        return self.reduce(errors)

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return self.reduce(corners(self.losses, values, errors, self.losses(*values)))

    def auxiliary(self, inputs: Tensors) -> Iterable[int]:
        return range(1, len(inputs))

    def decomposed(self, *inputs: Value) -> Value | None:
        losses = self.decomposed_losses(*inputs)
        if losses is None or self.reduction == "none":
            return losses
        divisor = self.divisor(losses.tensor)
        if self.weight_count > 1 and losses.rank > 1:
            # Flattened, two weights share a vector of indices, which Relay cannot compile.
            losses = losses.then(ReduceSum((losses.rank - 1,)))
        return total(losses) if divisor == 1 else total(losses) / divisor

    def example(self, *shape: int) -> Example:
        weights: list[Shape] = [shape[-1:]] * self.weight_count
        return self, [shape, shape, *weights]


def reductions(draws: Draws) -> Reduction:
    return draws.choice("none", "sum", "mean")


def positive_weights(dataset: DataSet, tensor: Tensor, rng: Random) -> Array:
    if dataset == "fresh":
        return np.ones(tensor.shape, tensor.dtype)
    return np.asarray(np.abs(activation(dataset, tensor, rng)) + 0.25)


def total(x: Value) -> Value:
    """Over one axis, since Relay's Caffe importer misreads a sum over several."""
    return x.reshaped(x.tensor.size).then(ReduceSum((0,)))
