"""The gated linear unit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.data import NO_INFINITY
from opparity.ops.draws import Draws
from opparity.ops.inexact import sigmoid
from opparity.ops.operator import Errors, Example, Operator, Value, filled
from opparity.ops.rounding import roundoff, squashing
from opparity.ops.slicing import Split
from opparity.ops.tensor import Array, Tensor, Tensors, require, require_axis, with_extent
from opparity.ops.traits import corners
from opparity.ops.unary.smooth import Sigmoid


@dataclass(frozen=True)
class GLU(Operator):
    """y = a * sigmoid(b), where a and b are the first and second halves of x along `axis`."""

    name = "glu"
    special_values = NO_INFINITY

    axis: int = -1

    def infer(self, inputs: Tensors) -> list[Tensor]:
        (x,) = self.unpack(inputs, 1)
        require_axis(self.axis, x.rank)
        half, odd = divmod(x.shape[self.axis], 2)
        require(not odd, f"axis {self.axis} has an odd extent")
        return [Tensor(with_extent(x.shape, self.axis, half))]

    def reference(self, *values: Array) -> Array:
        a, b = np.split(values[0], 2, self.axis)
        return np.asarray(a * sigmoid(b))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """(f + 2u) |a| + u |y|: the sigmoid's absolute error, and the product."""
        a, _ = np.split(values[0], 2, self.axis)
        return np.asarray(squashing() * np.abs(a) + roundoff() * np.abs(expected[0]))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        halves, off = (np.split(x, 2, self.axis) for x in (*values, *filled(values, errors)))
        return corners(lambda a, b: a * sigmoid(b), halves, off, outputs[0])

    def decomposed(self, x: Value) -> Value:
        halves: list[Value] = x.sketch.step(Split(self.axis, (x.shape[self.axis] // 2,) * 2), x)
        values, gates = halves
        return values * gates.then(Sigmoid())

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [(5, 14)]
        yield cls(1), [(2, 6, 3, 4)]
        yield cls(2), [(1, 3, 4, 5)]
        yield cls(1), [(2, 5)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        axis = draws.axis(len(shape))
        return cls(axis), [with_extent(shape, axis, 2 * shape[axis])]
