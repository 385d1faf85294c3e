"""Softmax cross-entropy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from opparity.ops.binary import Maximum
from opparity.ops.data import NO_INFINITY, OFFSET, DataSet, Random, class_indices, normal
from opparity.ops.draws import Draws
from opparity.ops.losses.nll_loss import one_hot_targets
from opparity.ops.losses.pointwise import total
from opparity.ops.operator import Errors, Example, Operator, Value, filled
from opparity.ops.reductions.reduce import ReduceSum
from opparity.ops.reductions.softmax import LogSoftmax, added_back, log_with_change, neg_log_softmax
from opparity.ops.rounding import function_error, sum_error
from opparity.ops.tensor import (
    Array,
    Tensor,
    Tensors,
    require,
    require_count,
    require_indices,
    require_scope,
)


@dataclass(frozen=True)
class SoftmaxCrossEntropy(Operator):
    """Each sample's loss is -sum over c of target[c] * log softmax(logits)[c].

    Inputs: logits (N, C, *rest), and labels. Dense labels are the targets themselves, and sum to 1
    over C. Sparse labels (N, *rest) name the one class whose target is 1. A sample whose sparse
    label is `ignore_index` has loss 0 and does not count in the mean. `all_ignored` is the mean
    when no sample counts: "zero" as in Caffe, "nan" as elsewhere, "undefined" if it never occurs.
    """

    name = "softmax_cross_entropy"
    special_values = NO_INFINITY
    special_in_first_only = True
    may_skip_zero_factors = True
    has_domain = True

    labels: Literal["dense", "sparse"]
    reduction: Literal["none", "sum", "mean"]
    ignore_index: int | None = None
    all_ignored: Literal["undefined", "zero", "nan"] = "undefined"

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 2)
        logits, labels = inputs
        require_scope(logits.rank >= 2, "needs a batch axis and a class axis")
        samples = (logits.shape[0], *logits.shape[2:])
        if self.labels == "dense":
            require_scope(self.ignore_index is None, "can ignore only sparse labels")
            self.require_dtype(inputs)
            require(labels.shape == logits.shape, "the labels are not shaped like the logits")
        else:
            self.require_dtype([logits])
            require_indices(labels)
            all_gone = logits.shape[1] == 1 and self.ignore_index == 0 and self.reduction == "mean"
            require_scope(not all_gone or self.all_ignored != "undefined", "ignores its only class")
            require(labels.shape == samples, "the labels are not one for each sample")
        return [Tensor(samples if self.reduction == "none" else ())]

    @property
    def guards_count(self) -> bool:
        """Whether it is a mean that must be zero, and not NaN, if every label is ignored."""
        may_count_none = self.reduction == "mean" and self.ignore_index is not None
        return may_count_none and self.all_ignored == "zero"

    def targets(self, logits: Array, labels: Array) -> Array:
        if self.labels == "dense":
            return labels
        hot = labels[..., None] == np.arange(logits.shape[1])
        counted: Array = hot & (labels != self.ignore_index)[..., None]
        return np.moveaxis(counted, -1, 1)

    def reduce(self, losses: Array, labels: Array) -> Array:
        if self.reduction == "none":
            return losses
        if self.reduction == "sum":
            return np.asarray(losses.sum())
        sparse = self.labels == "sparse"
        count = np.count_nonzero(labels != self.ignore_index) if sparse else losses.size
        if count == 0:
            return np.asarray(0.0 if self.all_ignored == "zero" else np.nan)
        return np.asarray(losses.sum() / count)

    def reference(self, logits: Array, labels: Array) -> Array:
        return self.reduce((self.targets(logits, labels) * neg_log_softmax(logits)).sum(1), labels)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """Per class: 2 (C + 2) u + 2 f for the sum of exps, and (f + (C + 4) u) of the loss itself.

        The first part is absolute, because a relative error of the sum is an absolute one of its
        log. As in log_softmax, 2 u |max| is allowed within the range of exp. A sum over
        K samples adds (K + 2) u of the total.
        """
        logits, labels = values
        classes, targets = logits.shape[1], self.targets(logits, labels)
        loss = neg_log_softmax(logits)
        of_exps = 2 * sum_error(classes + 2) + 2 * function_error()
        error = of_exps + added_back(logits.max(1, keepdims=True))
        error = error + (function_error() + sum_error(classes + 4)) * loss
        if self.reduction != "none":
            error += sum_error(logits.size // classes + 2) * loss
        return np.nan_to_num(self.reduce((targets * error).sum(1), labels))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        (x, labels), (e, of_labels) = values, filled(values, errors)
        log, moved = log_with_change(lambda logits: -neg_log_softmax(logits), x, e)
        spread = of_labels if self.labels == "dense" else 0
        terms = self.targets(x, labels) * moved + spread * (moved - log)
        return self.reduce(terms.sum(1), labels)

    def outside_domain(self, values: Sequence[Array], y: Array) -> Array | bool:
        if self.labels != "dense":
            return False
        return bool(values[1].min() < 0 or np.abs(values[1].sum(1) - 1).max() > 1e-6)

    def auxiliary(self, inputs: Tensors) -> Iterable[int]:
        return [1]

    def decomposed(self, logits: Value, labels: Value) -> Value:
        targets = labels
        if self.labels == "sparse":
            targets = one_hot_targets(labels, logits.shape[1], self.ignore_index)
        losses = -(logits.then(LogSoftmax(1)) * targets).then(ReduceSum((1,)))
        if self.reduction != "mean":
            return losses if self.reduction == "none" else total(losses)
        if self.ignore_index is None:
            return total(losses) / losses.tensor.size
        count = total(targets)
        return total(losses) / (count.then(Maximum(1.0)) if self.guards_count else count)

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return {} if inputs[1].is_float else {1: (0, inputs[0].shape[1])}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        logits = super().data(dataset, inputs[:1], rng)[0]
        classes = logits.shape[1]
        if dataset == "edges":
            logits = normal(inputs[0], rng)
        if self.labels == "dense":
            weights = rng.random(logits.shape) + 0.01
            labels = weights == weights.max(1, keepdims=True) if dataset == "integers" else weights
            labels = labels / labels.sum(1, keepdims=True)
        else:
            labels = class_indices(inputs[1], classes, rng)
            if dataset == "edges":
                # Fixed, so that the largest losses below occur on every seed.
                labels = np.resize([classes - 1, 0, classes - 1, classes - 1], labels.shape)
            if self.ignore_index is not None:
                self.ignore_some(labels, classes, every=dataset == "fresh")
        if dataset == "edges":
            # Past exp's range: a first class far above, then far below, the rest; and all offset.
            logits[:, 0] += np.resize([120, -120, 87, 0], logits[:, 0].shape)
            logits[1::2] += 1000
        # A lone sample has no room for both in one data set.
        if dataset == ("edges" if len(logits) > 1 else "wide"):
            logits[-1] = normal(inputs[0], rng)[-1] + OFFSET
        return [logits, labels]

    def ignore_some(self, labels: Array, classes: int, every: bool) -> None:
        assert self.ignore_index is not None
        if every and self.all_ignored != "undefined":
            labels[...] = self.ignore_index
            return
        labels.flat[1::3] = self.ignore_index
        if labels.flat[0] == self.ignore_index:
            labels.flat[0] = (self.ignore_index - 1) % classes

    def example(self, *shape: int) -> Example:
        sparse = Tensor((shape[0], *shape[2:]), "int32")
        return self, [shape, shape if self.labels == "dense" else sparse]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        for reduction in ("none", "sum", "mean"):
            yield cls("dense", reduction).example(4, 5)
            yield cls("sparse", reduction).example(8, 5)
            yield cls("sparse", reduction, ignore_index=1).example(7, 3)
        yield cls("dense", "mean").example(2, 3, 4)
        yield cls("sparse", "none").example(2, 3, 2, 2)
        yield cls("sparse", "mean", ignore_index=255).example(2, 4, 2, 3)
        yield cls("sparse", "mean", ignore_index=-1, all_ignored="zero").example(6, 4)
        yield cls("sparse", "mean", ignore_index=-100, all_ignored="nan").example(6, 4)
        yield cls("sparse", "sum").example(2, 1)
        yield cls("sparse", "mean").example(3, 1000)
        yield cls("sparse", "mean"), [(4, 3), Tensor((5,), "int32")]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape(2, 4)
        reduction: Literal["none", "sum", "mean"] = draws.choice("none", "sum", "mean")
        if draws.flag():
            return cls("dense", reduction).example(*shape)
        ignored = draws.choice(None, -1, 255, 0 if shape[1] > 1 else -100)
        if ignored is None or reduction != "mean":
            return cls("sparse", reduction, ignored).example(*shape)
        op = cls("sparse", "mean", ignored, draws.choice("undefined", "zero", "nan"))
        return op.example(*shape)
