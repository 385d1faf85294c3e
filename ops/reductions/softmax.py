"""Softmax, its logarithm, and softmin."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from opparity.ops.data import MASK_VALUES, NO_INFINITY, DataSet, Random
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.operator import LONG, Errors, Example, Operator, Value, filled
from opparity.ops.reductions.reduce import ReduceMax, ReduceSum, past_exp
from opparity.ops.rounding import TINY, function_error, roundoff, sum_error, tiny
from opparity.ops.tensor import FLOATS, Array, Shape, Tensor, Tensors, require_axis
from opparity.ops.unary import Exp, Log


@dataclass(frozen=True)
class SoftmaxFamily(Operator):
    """Works along `axis`; with `flatten`, on all axes from it on, as ONNX did before opset 13."""

    dtypes = FLOATS
    may_be_empty = True

    axis: int
    flatten: bool = False

    def canonical(self, inputs: Tensors) -> Self:
        op = super().canonical(inputs)
        return replace(op, flatten=op.flatten and op.axis < inputs[0].rank - 1)

    def infer(self, inputs: Tensors) -> list[Tensor]:
        (x,) = self.unpack(inputs, 1)
        require_axis(self.axis, x.rank)
        return [x]

    def group_axes(self, rank: int) -> Shape:
        return tuple(range(self.axis, rank if self.flatten else self.axis + 1))

    def classes(self, shape: Shape) -> int:
        return math.prod(shape[axis] for axis in self.group_axes(len(shape)))

    def log_softmax(self, x: Array) -> Array:
        rows = x.reshape(math.prod(x.shape[: self.axis]), self.classes(x.shape), -1)
        return -neg_log_softmax(rows).reshape(x.shape)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """(2 (K + 2) u + 2 f + 3 u |log y|) y: the sum of K exps, and exp's rounded argument.

        An exp below the normal range may come back as zero, or as its least normal result.
        """
        [y] = expected
        share = 2 * sum_error(self.classes(y.shape) + 2) + 2 * function_error()
        return np.asarray((share - 3 * roundoff() * np.log(np.maximum(y, TINY))) * y + 4 * tiny())

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        log, moved = log_with_change(self.log_softmax, values[0], filled(values, errors)[0])
        return np.asarray(np.minimum(np.exp(log + moved) - np.exp(log), 1))

    def row_axes(self, rank: int) -> Shape:
        return self.group_axes(rank)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        if dataset == "edges":
            return [past_exp(inputs[0], self.group_axes(inputs[0].rank), rng)]
        return super().data(dataset, inputs, rng)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(1), [(5, 17)]
        yield cls(1), [(2, 3, 2, 4)]
        yield cls(1, flatten=True), [(5, 3, 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        return cls(draws.axis(len(shape)), draws.choice(False, False, True)), [shape]


class Softmax(SoftmaxFamily):
    """exp(x) / sum of exp(x) along `axis`, which is finite for any finite x."""

    name = "softmax"
    special_values = MASK_VALUES
    mask_value = -np.inf

    def reference(self, *values: Array) -> Array:
        return np.asarray(np.exp(self.log_softmax(values[0])))

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        return [y * (dy - (dy * y).sum(self.group_axes(len(y.shape)), keepdims=True))]

    def decomposed(self, x: Value) -> Value:
        if self.flatten:
            rows = x.reshaped(math.prod(x.shape[: self.axis]), self.classes(x.shape))
            return rows.then(Softmax(1)).reshaped(*x.shape)
        exps = (x - x.then(ReduceMax((self.axis,), keepdims=True))).then(Exp())
        return exps / exps.then(ReduceSum((self.axis,), keepdims=True))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield from super().edge_cases()
        yield cls(0), [(3, 2, 3)]
        yield cls(2), [(2, 4, 3, 2)]
        yield cls(3), [(1, 8, 2, 5)]
        yield cls(2), [(2, 3)]
        yield cls(1), [Tensor((5, 17), "float64")]
        yield cls(1), [(0, 5)]

    @classmethod
    def long_sums(cls) -> Iterable[Example]:
        yield cls(1), [(2, LONG)]


class Softmin(SoftmaxFamily):
    """The softmax of -x."""

    name = "softmin"
    special_values = NO_INFINITY

    def reference(self, *values: Array) -> Array:
        return np.asarray(np.exp(self.log_softmax(-values[0])))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return super().inherited([-values[0]], errors, outputs)

    def decomposed(self, *inputs: Value) -> Value:
        return (-inputs[0]).then(Softmax(self.axis, self.flatten))


class LogSoftmax(SoftmaxFamily):
    """x - log(sum of exp(x)) along `axis`, which stays finite where softmax underflows."""

    name = "log_softmax"
    special_values = MASK_VALUES
    mask_value = -np.inf

    def reference(self, *values: Array) -> Array:
        return self.log_softmax(values[0])

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """2 (K + 2) u + 2 f for the sum of K exps under the log, and (f + 4 u) |y|.

        2 u |max| covers adding the maximum back before x is subtracted, but only within the range
        of exp: the result does not depend on an offset, and neither may its error.
        """
        [x], [y] = values, expected
        top = x.max(self.group_axes(x.ndim), keepdims=True)
        floor = 2 * sum_error(self.classes(x.shape) + 2) + 2 * function_error()
        return np.asarray(floor + added_back(top) + (function_error() + 4 * roundoff()) * np.abs(y))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return log_with_change(self.log_softmax, values[0], filled(values, errors)[0])[1]

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        return [dy - y.exp() * dy.sum(self.group_axes(len(y.shape)), keepdims=True)]

    def decomposed(self, x: Value) -> Value:
        axes = self.group_axes(x.rank)
        shifted = x - x.then(ReduceMax(axes, keepdims=True))
        return shifted - shifted.then(Exp()).then(ReduceSum(axes, keepdims=True)).then(Log())


def added_back(top: Array) -> Array:
    return np.asarray(2 * roundoff() * np.minimum(np.abs(top), -math.log(TINY)))


def neg_log_softmax(logits: Array) -> Array:
    """-log softmax over axis 1."""
    shifted = logits - logits.max(1, keepdims=True)
    return np.asarray(np.log(np.exp(shifted).sum(1, keepdims=True)) - shifted)


def log_with_change(
    log_softmax: Callable[[Array], Array], x: Array, e: Array
) -> tuple[Array, Array]:
    """The log of softmax, and its error: its own logit's, and that of the log of the sum."""
    log = log_softmax(x)
    return log, np.abs(e + (x + e - log_softmax(x + e)) - (x - log))
