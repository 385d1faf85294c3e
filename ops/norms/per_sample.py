"""Instance, layer and group normalisation, and scaling to unit length."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opparity.ops.binary import Maximum, magnitude
from opparity.ops.binary.scale import affine
from opparity.ops.data import NO_INFINITY, DataSet, Random, normal
from opparity.ops.draws import Draws
from opparity.ops.linear.matmul import shrink_features
from opparity.ops.norms.standardise import (
    hard_statistics,
    measured_bound,
    moments,
    standardise,
    standardised,
    standardised_change,
)
from opparity.ops.operator import Errors, Example, Operator, Value, filled
from opparity.ops.reductions.reduce import OverAxes, ReduceSum, draw_axes, norm_error
from opparity.ops.rounding import TINY, roundoff
from opparity.ops.tensor import (
    Array,
    Shape,
    Tensor,
    Tensors,
    require,
    require_axis,
    require_count,
    require_groups,
    require_scope,
)
from opparity.ops.traits import scaled_change
from opparity.ops.unary.power import Power

FRESH = {"scale": 1.0, "bias": 0.0}
GROUP = (2, 3)
"""The axes of `SampleNorm.grouped` that statistics are taken over."""


@dataclass(frozen=True, kw_only=True)
class SampleNorm(Operator):
    """y = (x - mean) / sqrt(variance + epsilon) * scale + bias, with a group's own statistics.

    Inputs: x, then scale and bias where those attributes are set. The variance is the biased one.
    """

    special_values = NO_INFINITY

    epsilon: float = 1e-5
    scale: bool = True
    bias: bool = True

    @abstractmethod
    def check(self, x: Tensor) -> None:
        """Raises unless x can be cut into this operator's groups."""

    @abstractmethod
    def grouped(self, shape: Shape) -> Shape:
        """x as (samples, groups, parameters in a group, elements that share a parameter)."""

    def parameter_shape(self, shape: Shape) -> Shape:
        return shape[1:2]

    @property
    def parameters(self) -> list[str]:
        """The names of the inputs after x."""
        return [name for name in FRESH if getattr(self, name)]

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 1 + len(self.parameters))
        require_scope(self.epsilon >= 0, "has a negative epsilon")
        self.require_dtype(inputs)
        x, *given = inputs
        self.check(x)
        wanted = self.parameter_shape(x.shape)
        for name, tensor in zip(self.parameters, given, strict=True):
            require(tensor.shape == wanted, f"the {name} does not fit x")
        return [x]

    def operands(self, values: Sequence[Array]) -> tuple[Array, Array, Array]:
        """Grouped x, and a scale and a bias that broadcast against it."""
        x = values[0].reshape(self.grouped(values[0].shape))
        named = {name: np.full(x.shape[1:3], FRESH[name], x.dtype) for name in FRESH}
        named |= zip(self.parameters, values[1:], strict=True)
        scale, bias = (value.reshape(*x.shape[1:3], 1) for value in named.values())
        return x, scale, bias

    def reference(self, *values: Array) -> Array:
        x, scale, bias = self.operands(values)
        y = standardise(x, *moments(x, GROUP), self.epsilon, scale, bias)
        return y.reshape(values[0].shape)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """The standardising bound, with the statistics' own error."""
        x, scale, bias = self.operands(values)
        return measured_bound(x, GROUP, self.epsilon, scale, bias).reshape(values[0].shape)

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        x, scale, _ = self.operands(values)
        e, of_scale, of_bias = self.operands(filled(values, errors))
        moved = standardised_change(
            x, e, GROUP, self.epsilon, scale, of_scale * self.scale, of_bias
        )
        return moved.reshape(outputs[0].shape)

    def decomposed(self, x: Value, *given: Value) -> Value:
        samples, groups, *within = self.grouped(x.shape)
        y = standardised(x.reshaped(samples * groups, math.prod(within)), (1,), self.epsilon)
        named = dict(zip(self.parameters, given, strict=True))
        return affine(y.reshaped(*x.shape), getattr(self, "axis", 1), **named)

    def weights(self, inputs: Tensors) -> Mapping[int, float]:
        return {position: FRESH[name] for position, name in enumerate(self.parameters, 1)}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        values = super().data(dataset, inputs, rng)
        if dataset == "edges":
            shape = inputs[0].shape
            values[0] = hard_statistics(Tensor(self.grouped(shape)), GROUP, rng).reshape(shape)
        return values

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        """`group_size`: how many elements share a mean."""
        x = inputs[0]
        return {"group_size": math.prod(self.grouped(x.shape)[2:])}

    def example(self, *shape: int) -> Example:
        return self, [shape, *[self.parameter_shape(shape)] * len(self.parameters)]

    @staticmethod
    def draw_options(draws: Draws) -> dict[str, Any]:
        epsilon = draws.choice(1e-5, 1e-3, 0.5)
        return {"epsilon": epsilon, "scale": draws.flag(), "bias": draws.flag()}


class InstanceNorm(SampleNorm):
    """Standardises each channel of each sample of x (N, C, *spatial); scale and bias are (C)."""

    name = "instance_norm"

    def check(self, x: Tensor) -> None:
        require_scope(3 <= x.rank <= 5, "takes ranks 3 to 5")

    def grouped(self, shape: Shape) -> Shape:
        return (*shape[:2], 1, math.prod(shape[2:]))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls().example(2, 3, 4, 5)
        yield cls(epsilon=0.5, scale=False, bias=False).example(2, 17, 3)
        yield cls(epsilon=1e-3, bias=False).example(1, 3, 2, 3, 2)
        yield cls(), [(2, 3, 4), (4,), (4,)]

    @classmethod
    def long_sums(cls) -> Iterable[Example]:
        yield cls().example(1, 2, 65, 65)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(**cls.draw_options(draws)).example(*draws.shape(3, 5))


@dataclass(frozen=True)
class LayerNorm(SampleNorm):
    """Standardises x over all axes from `axis` on, whose shape the scale and the bias have."""

    name = "layer_norm"

    axis: int

    def check(self, x: Tensor) -> None:
        require_axis(self.axis, x.rank)

    def grouped(self, shape: Shape) -> Shape:
        return (math.prod(shape[: self.axis]), 1, math.prod(shape[self.axis :]), 1)

    def parameter_shape(self, shape: Shape) -> Shape:
        return shape[self.axis :]

    def shrink(self, inputs: Tensors) -> Example:
        return self.example(*shrink_features(inputs[0].shape, self.axis))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(2).example(2, 3, 17)
        yield cls(1, epsilon=0.5, scale=False, bias=False).example(3, 2, 3, 2)
        yield cls(2, epsilon=1e-3, bias=False).example(2, 2, 3, 4)
        yield cls(1, scale=False).example(4, 5)
        yield cls(1), [(2, 3), (4,), (4,)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        return cls(draws.axis(len(shape)), **cls.draw_options(draws)).example(*shape)


@dataclass(frozen=True)
class GroupNorm(SampleNorm):
    """Standardises each of `groups` runs of channels in each sample; scale and bias are (C)."""

    name = "group_norm"

    groups: int

    def check(self, x: Tensor) -> None:
        require_scope(2 <= x.rank <= 5, "takes ranks 2 to 5")
        require_scope(self.groups > 0, "has no groups")
        require_groups(self.groups, x.shape[1], "channels")

    def grouped(self, shape: Shape) -> Shape:
        return (shape[0], self.groups, shape[1] // self.groups, math.prod(shape[2:]))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(2).example(2, 6, 3, 2)
        yield cls(3, epsilon=0.5, scale=False, bias=False).example(2, 6, 5)
        yield cls(1, epsilon=1e-3, bias=False).example(3, 4, 2, 1, 2)
        yield cls(3, scale=False).example(2, 12)
        yield cls(2).example(1, 5, 2, 2)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        batch, _, *spatial = draws.shape(2, 5)
        op = cls(draws.choice(1, 2, 3, 8), **cls.draw_options(draws))
        return op.example(batch, op.groups * draws.integer(1, 5), *spatial)


@dataclass(frozen=True)
class Normalize(OverAxes):
    """y = x / norm, for the p-norm along `axes`, kept from zero as `guard` says.

    "max" divides by max(norm, epsilon), as PyTorch does. "add" divides by
    (sum of |x|^p + epsilon)^(1/p), as the Normalize layer of Caffe's SSD fork does.
    """

    name = "normalize"
    special_values = NO_INFINITY

    p: float = 2.0
    epsilon: float = 1e-12
    guard: Literal["max", "add"] = "max"

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(1 <= self.p <= 4, "has an error bound only for p from 1 to 4")
        require_scope(self.epsilon >= TINY, "is undefined at zero unless epsilon is positive")
        return super().infer(inputs)

    def divisor(self, x: Array) -> Array:
        total = (np.abs(x) ** self.p).sum(self.axes, keepdims=True)
        if self.guard == "add":
            return np.asarray((total + self.epsilon) ** (1 / self.p))
        return np.asarray(np.maximum(total ** (1 / self.p), self.epsilon))

    def reference(self, *values: Array) -> Array:
        return np.asarray(values[0] / self.divisor(values[0]))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """The relative error of a p-norm of K values, and 2 u for the division."""
        divisor = self.divisor(values[0])
        share = norm_error(divisor, self.p, self.terms(values[0].shape)) / divisor + 2 * roundoff()
        return np.asarray(share * np.abs(expected[0]))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return scaled_change(values[0], filled(values, errors)[0], lambda x: 1 / self.divisor(x))

    def decomposed(self, x: Value) -> Value:
        total = magnitude(x).then(Power(self.p)).then(ReduceSum(self.axes, keepdims=True))
        if self.guard == "add":
            return x / (total + self.epsilon).then(Power(1 / self.p))
        return x / total.then(Power(1 / self.p)).then(Maximum(self.epsilon))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        if dataset != "edges":
            return super().data(dataset, inputs, rng)
        # By turns, groups of zeros, of a norm near a usual epsilon's root, and of a large norm.
        groups = [1 if axis in self.axes else n for axis, n in enumerate(inputs[0].shape)]
        return [normal(inputs[0], rng) * np.resize([0, 1e-6, 1e4], groups)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((1,)), [(2, 17, 2, 3)]
        yield cls((2,), p=1.0, epsilon=0.5), [(2, 3, 4)]
        yield cls((1, 2, 3), epsilon=1e-10, guard="add"), [(3, 2, 2, 3)]
        yield cls((0,), p=3.0), [(4, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        p, epsilon = draws.choice(2.0, 2.0, 1.0, 3.0), draws.choice(1e-12, 1e-3, 0.5)
        guard: Literal["max", "add"] = draws.choice("max", "add")
        return cls(draw_axes(draws, len(shape)), p, epsilon, guard), [shape]
