"""Scaling and shifting by a tensor that covers a run of the input's axes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from opparity.ops.data import ALL_SPECIAL, NO_INFINITY
from opparity.ops.draws import Draws
from opparity.ops.operator import Errors, Example, Operator, Value, shrink_tensor
from opparity.ops.rounding import roundoff
from opparity.ops.tensor import (
    Array,
    Shape,
    Tensor,
    Tensors,
    require,
    require_axis,
    require_count,
    require_scope,
)
from opparity.ops.traits import corners


@dataclass(frozen=True)
class Aligned(Operator):
    """The inputs after x have the shape of x's axes from `axis` on, for as many axes as they have.

    Their rank is Caffe's `num_axes`; at rank 0 they are scalars and `axis` is 0. The second input
    is a weight if `stored`, and otherwise comes from another layer.
    """

    is_linear = True
    exact_on_integers = True

    axis: int = 1
    stored: bool = True

    def canonical(self, inputs: Tensors) -> Self:
        if len(inputs) > 1 and inputs[1].rank == 0:
            return replace(self, axis=0)
        return super().canonical(inputs)

    def covered(self, shape: Shape, rank: int) -> Shape:
        return shape[self.axis : self.axis + rank]

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x, first, *_ = inputs
        require_scope(x.rank > 0, "needs an axis")
        self.require_dtype(inputs)
        require_axis(self.axis, x.rank)
        fits = {t.shape for t in inputs[1:]} == {self.covered(x.shape, first.rank)}
        require(fits, f"an operand is not shaped like x from axis {self.axis}")
        return [x]

    def aligned(self, values: Sequence[Array]) -> list[Array]:
        """The inputs after x, shaped to broadcast against it."""
        x, *others = values
        return [v.reshape(v.shape + (1,) * (x.ndim - self.axis - v.ndim)) for v in others]

    def shrink(self, inputs: Tensors) -> Example:
        x, *others = inputs
        if any(t.shape != self.covered(x.shape, t.rank) for t in others):
            return self, inputs
        small = shrink_tensor(x)
        return self, [small, *(Tensor(self.covered(small.shape, t.rank), t.dtype) for t in others)]

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {"num_axes": inputs[1].rank}

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        op = cls(draws.choice(min(1, len(shape) - 1), *range(len(shape))), not draws.flag())
        return op, [shape, op.covered(shape, draws.choice(1, 1, 2, 0, 5))]

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return corners(self.reference, values, errors, outputs[0], (0,))


class Scale(Aligned):
    """y = x * scale + bias. Inputs: x, scale, and optionally a bias, which is always a weight."""

    name = "scale"
    special_values = NO_INFINITY

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(len(inputs) in (2, 3), "takes x, a scale and optionally a bias")
        return super().infer(inputs)

    def reference(self, *values: Array) -> Array:
        scale, *bias = self.aligned(values)
        return np.asarray(sum(bias, values[0] * scale))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """3u (|x * scale| + |bias|): the product, the sum, and the one's effect on the other."""
        return 3 * roundoff() * self.reference(*map(np.abs, values))

    def decomposed(self, x: Value, scale: Value, *bias: Value) -> Value:
        return affine(x, self.axis, scale, *bias)

    def weights(self, inputs: Tensors) -> Mapping[int, float]:
        return ({1: 1.0} if self.stored else {}) | ({2: 0.0} if len(inputs) == 3 else {})

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {**super().facts(inputs), "bias": len(inputs) == 3}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [(2, 3, 2, 5), (3,), (3,)]
        yield cls(), [(5, 17), (17,)]
        # Equal extents fit any axis, so the wrong one raises no error.
        yield cls(2), [(3, 3, 3, 3), (3,), (3,)]
        yield cls(1), [(2, 3, 4, 2), (3, 4), (3, 4)]
        yield cls(0), [(2, 3, 2, 2), (), ()]
        # Squeeze-and-excitation's gate, and a fed scale with a stored bias.
        yield cls(0, stored=False), [(2, 3, 2, 3), (2, 3)]
        yield cls(stored=False), [(2, 3, 2, 3), (3,), (3,)]
        yield cls(stored=False), [(2, 3, 2, 2), (4,)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        op, (x, scale) = super().draw(draws)
        return op, [x, scale, scale] if draws.flag() else [x, scale]


class BiasAdd(Aligned):
    """y = x + bias: MindSpore's BiasAdd, and Caffe's Bias layer. Inputs: x and bias."""

    name = "bias_add"
    special_values = ALL_SPECIAL

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 2)
        return super().infer(inputs)

    def reference(self, *values: Array) -> Array:
        return np.asarray(values[0] + self.aligned(values)[0])

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """2u (|x| + |bias|), as for add."""
        return 2 * roundoff() * self.reference(*map(np.abs, values))

    def decomposed(self, *inputs: Value) -> Value:
        return affine(inputs[0], self.axis, bias=inputs[1])

    def weights(self, inputs: Tensors) -> Mapping[int, float]:
        return {1: 0.0} if self.stored else {}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [(2, 3, 3, 3), (3,)]
        yield cls(), [(5, 17), (17,)]
        yield cls(-1), [(2, 3, 3), (3,)]
        yield cls(0, stored=False), [(2, 3, 2, 3), (2, 3)]
        yield cls(stored=False), [(2, 3, 2, 2), (4,)]


def aligned(operand: Value, x: Value, axis: int) -> Value:
    """The parameter, with trailing axes that make it broadcast against x from `axis` on."""
    return operand.reshaped(*operand.shape, *[1] * (x.rank - axis - operand.rank))


def affine(x: Value, axis: int, scale: Value | None = None, bias: Value | None = None) -> Value:
    y = x * aligned(scale, x, axis) if scale else x
    return y + aligned(bias, x, axis) if bias else y
