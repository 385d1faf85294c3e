"""The rectifier with learnt slopes."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from opparity.ops.adjoints import unbroadcast
from opparity.ops.binary import Minimum
from opparity.ops.binary.scale import aligned
from opparity.ops.data import NO_INFINITY
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Errors, Example, Operator, Value
from opparity.ops.rounding import roundoff
from opparity.ops.tensor import Array, Tensor, Tensors, require, require_count, require_scope
from opparity.ops.traits import corners
from opparity.ops.unary.piecewise import ReLU


class PReLU(Operator):
    """y = x where x > 0, else slope * x.

    Inputs: x (N, C, *rest), and slope: (C) for each channel, or (1) for Caffe's `channel_shared`.
    """

    name = "prelu"
    special_values = NO_INFINITY
    exact_on_integers = True
    fresh_weights = (None, 0.25)

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 2)
        x, slope = inputs
        require_scope(x.rank >= 2 and slope.rank == 1, "needs a channel axis and a list of slopes")
        self.require_dtype(inputs)
        require(slope.size in (1, x.shape[1]), "the slope is neither shared nor one per channel")
        return [x]

    def reference(self, x: Array, slope: Array) -> Array:
        return np.where(x > 0, x, x * slope.reshape(-1, *[1] * (x.ndim - 2)))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """2u |y|: the product, and a sum of the two sides."""
        return np.asarray(2 * roundoff() * np.abs(expected[0]))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return corners(self.reference, values, errors, outputs[0], (0,))

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        x, slope = inputs[0], inputs[1].reshape(-1, *[1] * (len(dy.shape) - 2))
        of_slope = unbroadcast(dy * -(-x).at_least(0), slope.shape)
        return [dy * x.switch(slope, 1.0), of_slope.reshape(-1)]

    def decomposed(self, x: Value, slope: Value) -> Value:
        return x.then(ReLU()) + x.then(Minimum(0.0)) * aligned(slope, x, 1)

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {"shared": inputs[1].size == 1}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [(2, 3, 3, 3), (3,)]
        yield cls(), [(2, 3, 2, 5), (1,)]
        yield cls(), [(5, 17), (17,)]
        yield cls(), [(1, 8, 5), (8,)]
        yield cls(), [(2, 3, 2, 2), (4,)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape(2, 5)
        return cls(), [shape, (draws.choice(shape[1], 1),)]
