"""The negative log-likelihood loss."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.binary.scale import affine
from opparity.ops.data import ALL_SPECIAL, DataSet, Random, activation, class_indices
from opparity.ops.draws import Draws
from opparity.ops.losses.pointwise import Reduction, positive_weights, reductions, total
from opparity.ops.one_hot import OneHot
from opparity.ops.operator import Arrays, Errors, Example, Operator, Value, filled, shrink_tensor
from opparity.ops.reductions.reduce import ReduceSum
from opparity.ops.rounding import roundoff, sum_error
from opparity.ops.tensor import (
    FLOATS,
    Array,
    Shape,
    Tensor,
    Tensors,
    require,
    require_dtype,
    require_indices,
    require_scope,
)


@dataclass(frozen=True)
class NllLoss(Operator):
    """Each sample's loss is -weight[label] * x[label], taken along axis 1.

    Inputs: x (N, C, *rest), integer labels (N, *rest), and optionally weight (C). A sample whose
    label is `ignore_index` has weight 0. The mean divides by the sum of the samples' weights, and
    at least one sample counts.
    """

    name = "nll_loss"
    special_values = ALL_SPECIAL
    special_in_first_only = True
    may_skip_zero_factors = True
    fresh_weights = (None, None, 1.0)

    reduction: Reduction
    ignore_index: int | None = None

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(len(inputs) in (2, 3), "takes x, labels and optionally a weight")
        x, labels, *weight = inputs
        require_scope(x.rank >= 2, "needs a batch axis and a class axis")
        require_scope((x.shape[1], self.ignore_index) != (1, 0), "ignores its only class")
        require_dtype([x, *weight], FLOATS)
        require_indices(labels)
        require(labels.shape == samples(x.shape), "the labels are not one for each sample")
        require(all(w.shape == x.shape[1:2] for w in weight), "the weight is not one per class")
        return [Tensor(labels.shape if self.reduction == "none" else (), x.dtype)]

    def reference(self, x: Array, labels: Array, *weight: Array) -> Array:
        counted = labels != self.ignore_index
        classes = np.where(counted, labels, 0)
        weights = np.where(counted, weight[0][classes] if weight else x.dtype.type(1), 0)
        losses = -weights * np.take_along_axis(x, classes[:, None], 1)[:, 0]
        if self.reduction == "none":
            return np.asarray(losses)
        return np.asarray(losses.sum() / (weights.sum() if self.reduction == "mean" else 1))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """2 u for the product; reducing K samples adds 2 K u, for the sum and for its divisor.

        Both are shares of the same loss of |x|.
        """
        x, labels, *weight = values
        share = 2 * roundoff() + (0 if self.reduction == "none" else 2 * sum_error(labels.size))
        return share * self.reference(-np.abs(x), labels, *weight)

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Arrays:
        if any(e is not None for e in errors[2:]):
            return super().inherited(values, errors, outputs)
        return np.asarray(np.abs(self.reference(filled(values, errors)[0], *values[1:])))

    def outside_domain(self, values: Sequence[Array], y: Array) -> Array | bool:
        return any((weight <= 0).any() for weight in values[2:])

    def auxiliary(self, inputs: Tensors) -> Iterable[int]:
        return range(2, len(inputs))

    def decomposed(self, x: Value, labels: Value, *weight: Value) -> Value:
        weights = affine(one_hot_targets(labels, x.shape[1], self.ignore_index), 1, *weight)
        losses = -(x * weights).then(ReduceSum((1,)))
        if self.reduction == "none":
            return losses
        return total(losses) / total(weights) if self.reduction == "mean" else total(losses)

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return {1: (0, inputs[0].shape[1])}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        x, _, *weight = inputs
        labels = class_indices(inputs[1], x.shape[1], rng)
        if self.ignore_index is not None:
            labels.flat[1::3] = self.ignore_index
            if labels.flat[0] == self.ignore_index:
                labels.flat[0] = (self.ignore_index + 1) % x.shape[1]
        stored = (positive_weights(dataset, w, rng) for w in weight)
        return [activation(dataset, x, rng), labels, *stored]

    def shrink(self, inputs: Tensors) -> Example:
        x, labels, *weight = inputs
        small = shrink_tensor(x)
        return self, [small, Tensor(samples(small.shape), labels.dtype), *weight]

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {"weighted": len(inputs) == 3}

    def example(self, *shape: int, weighted: bool = False) -> Example:
        labels = Tensor(samples(shape), "int64")
        return self, [shape, labels, shape[1:2]] if weighted else [shape, labels]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls("mean").example(3, 5)
        yield cls("none").example(2, 3, 2, 2, weighted=True)
        yield cls("sum", ignore_index=-100).example(7, 4)
        yield cls("none", ignore_index=1).example(2, 3, 4)
        yield cls("mean", ignore_index=2).example(8, 5, weighted=True)
        yield cls("mean", ignore_index=255).example(2, 4, 2, 3)
        yield cls("sum").example(1, 2, 2)
        yield cls("mean"), [(4, 3), Tensor((5,), "int64")]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape(2, 5)
        ignored = draws.choice(None, -1, 255, 0 if shape[1] > 1 else -100)
        return cls(reductions(draws), ignored).example(*shape, weighted=draws.flag())


def samples(shape: Shape) -> Shape:
    return shape[:1] + shape[2:]


def one_hot_targets(labels: Value, classes: int, ignore_index: int | None) -> Value:
    """One-hot along axis 1, and all zero for an ignored label."""
    if ignore_index is not None and not 0 <= ignore_index < classes:
        return labels.then(OneHot(classes, 1, outside="off"))
    hot = labels.then(OneHot(classes, 1))
    if ignore_index is None:
        return hot
    return affine(hot, 1, labels.sketch.constant(np.arange(classes) != ignore_index))
