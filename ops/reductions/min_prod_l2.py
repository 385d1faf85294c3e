"""The smallest value, the product and the Euclidean norm along axes."""

from collections.abc import Iterable, Sequence

import numpy as np

from opparity.ops.adjoints import groups_along, products_of_others
from opparity.ops.data import DataSet, Random
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Errors, Example, Value, filled
from opparity.ops.reductions.factors import binades, factors_in_range, product_error
from opparity.ops.reductions.reduce import ReduceMax, ReduceSumsq, Reduction, norm_error
from opparity.ops.tensor import FLOATS, WIDE_NUMBERS, Array, Tensors
from opparity.ops.unary import Sqrt


class BrieflyTested(Reduction):
    """A reduction with few cases: runtimes handle all axes alike, and `reduce_sum` tries them."""

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls((1, 2)), [(2, 3, 7)]), (cls((1, 3), keepdims=True), [(2, 17, 3, 2)])]


class ReduceMin(BrieflyTested):
    """coeff times the smallest value along `axes`."""

    name = "reduce_min"
    dtypes = ReduceMax.dtypes
    mask_value = of_nothing = np.inf
    chooses = True

    def integer_error(self, x: Array) -> None:
        """Exact."""

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return room

    def reduce(self, x: Array) -> Array:
        return np.asarray(x.min(self.axes, keepdims=True))

    def error(self, x: Array) -> Array:
        """None: a minimum only moves data."""
        return np.zeros(self.reduce(x).shape)

    def decomposed(self, *inputs: Value) -> Value:
        return (-inputs[0]).then(ReduceMax(self.axes, self.keepdims, -self.coeff))


class ReduceProd(BrieflyTested):
    """coeff times the product along `axes`."""

    name = "reduce_prod"
    dtypes = WIDE_NUMBERS
    of_nothing = 1.0

    def integer_error(self, x: Array) -> Array:
        return self.error(x)

    def reduce(self, x: Array) -> Array:
        return np.asarray(x.prod(self.axes, x.dtype, keepdims=True))

    def error(self, x: Array) -> Array:
        """`factors.product_error`."""
        spread = binades(x).sum(self.axes, keepdims=True)
        return product_error(self.reduce(x), self.terms(x.shape), spread)

    def slope(self, x: Inexact) -> Inexact:
        return products_of_others(x, groups_along(x.shape, self.axes))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        grown = self.reference(np.abs(values[0]) + filled(values, errors)[0])
        return np.asarray(np.abs(np.abs(grown) - np.abs(outputs[0])))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        return [factors_in_range(super().data(dataset, inputs, rng)[0], self.axes)]


class ReduceL2(BrieflyTested):
    """coeff times the root of the sum of x^2 along `axes`."""

    name = "reduce_l2"
    dtypes = FLOATS
    of_nothing = 0.0

    def reduce(self, x: Array) -> Array:
        return np.asarray(np.sqrt(np.square(x).sum(self.axes, keepdims=True)))

    def error(self, x: Array) -> Array:
        """`reduce.norm_error`."""
        return norm_error(self.reduce(x), 2, self.terms(x.shape))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        """The triangle inequality."""
        return np.asarray(np.abs(self.reference(*filled(values, errors))))

    def decomposed(self, *inputs: Value) -> Value:
        y = inputs[0].then(ReduceSumsq(self.axes, self.keepdims)).then(Sqrt())
        return y if self.coeff == 1 else y * self.coeff
