"""Normalisation by the root mean square."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.binary import Pow
from opparity.ops.data import NO_INFINITY, DataSet, Random, normal
from opparity.ops.draws import Draws
from opparity.ops.linear.matmul import shrink_features
from opparity.ops.norms.standardise import unless_zero
from opparity.ops.operator import Errors, Example, Operator, Value, filled
from opparity.ops.reductions.reduce import ReduceMean
from opparity.ops.rounding import function_error, sum_error
from opparity.ops.tensor import Array, Tensor, Tensors, require, require_axis, require_scope


@dataclass(frozen=True)
class RmsNorm(Operator):
    """y = x / sqrt(mean(x^2) + epsilon) * scale, with the mean over all axes from `axis` on.

    Inputs: x, and optionally a scale with the shape of those axes.
    """

    name = "rms_norm"
    special_values = NO_INFINITY
    fresh_weights = (None, 1.0)

    axis: int
    epsilon: float = 1e-5

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(len(inputs) in (1, 2), "takes x and optionally a scale")
        require_scope(self.epsilon >= 0, "has a negative epsilon")
        self.require_dtype(inputs)
        x, *scale = inputs
        require_axis(self.axis, x.rank)
        require(all(s.shape == x.shape[self.axis :] for s in scale), "the scale does not fit x")
        return [x]

    def gain(self, x: Array) -> Array:
        mean = np.square(x).mean(tuple(range(self.axis, x.ndim)), keepdims=True)
        return np.asarray(1 / np.sqrt(mean + self.epsilon))

    def reference(self, x: Array, *scale: Array) -> Array:
        return np.asarray(x * self.gain(x) * (scale[0] if scale else 1))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """((K / 2 + 6) u + 2f) |y|: the root halves the error of the sum of K squares."""
        terms = math.prod(values[0].shape[self.axis :])
        share = sum_error(terms + 12) / 2 + 2 * function_error()
        return unless_zero(self.gain(values[0]) ** -2, share * np.abs(expected[0]))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        (x, *scale), (e, *of_scale) = map(np.abs, values), filled(values, errors)
        own, highest, lowest = map(self.gain, (x, np.maximum(x - e, 0), x + e))
        moved = x * np.maximum(highest - own, own - lowest) + e * highest
        return np.asarray(moved * scale[0] + (x * own + moved) * of_scale[0] if scale else moved)

    def decomposed(self, x: Value, *scale: Value) -> Value:
        mean = (x * x).then(ReduceMean(tuple(range(self.axis, x.rank)), keepdims=True))
        y = x * (mean + self.epsilon).then(Pow(-0.5))
        return y * scale[0] if scale else y

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        values, x = super().data(dataset, inputs, rng), inputs[0]
        if dataset == "edges":
            # By turns, groups of a mean square near a usual epsilon, of zeros, and of large values.
            groups = x.shape[: self.axis] + (1,) * (x.rank - self.axis)
            values[0] = normal(x, rng) * np.resize([3e-3, 0, 1e4], groups)
        return values

    def shrink(self, inputs: Tensors) -> Example:
        shape = shrink_features(inputs[0].shape, self.axis)
        return self, [shape, shape[self.axis :]][: len(inputs)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(2), [(2, 3, 17), (17,)]
        yield cls(1, epsilon=0.5), [(3, 4, 5)]
        yield cls(2, epsilon=1e-3), [(1, 8, 3, 2), (3, 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        op = cls(draws.axis(len(shape)), draws.choice(1e-5, 1e-3, 0.5))
        return op, [shape, shape[op.axis :]][: draws.integer(1, 2)]
