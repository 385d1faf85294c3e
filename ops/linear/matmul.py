"""Matrix products, and the fully connected layer."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.data import ALL_SPECIAL
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.integers import exact_except, is_whole, overflows
from opparity.ops.operator import LONG, Example, at_most_an_empty_batch, shrink_extent
from opparity.ops.rounding import likeness, long_sum_error
from opparity.ops.tensor import (
    NUMBERS,
    Array,
    Shape,
    Tensor,
    Tensors,
    require,
    require_axis,
    require_count,
    require_scope,
    typed,
)
from opparity.ops.traits import SumOfProducts
from opparity.ops.workload import PRODUCTS_PER_STEP, Workload


def shrink_features(shape: Shape, axis: int) -> Shape:
    """A smaller batch and spatial extent; the first feature axis, `axis`, keeps its own."""
    smaller = [min(shape[0], 2), *map(shrink_extent, shape[1:])] if shape else []
    return tuple(shape[index] if index == axis else n for index, n in enumerate(smaller))


class Product(SumOfProducts):
    """Each output is one sum of products."""

    special_values = ALL_SPECIAL

    def sum_bound(self, values: Sequence[Array], y: Array, a: Array, b: Array) -> Array | None:
        """The bound, as for `conv`. The rows of a and the columns of b are the factors."""
        if is_whole(y):
            sizes = np.asarray(self.reference(*(np.abs(value * 1.0) for value in values)))
            return exact_except(overflows(sizes, y.dtype))
        size = np.asarray(self.reference(*(np.abs(value, dtype=np.float32) for value in values)))
        terms = a.shape[-1]
        alike = np.maximum(likeness(a, (a.ndim - 1,), terms), likeness(b, (b.ndim - 2,), terms))
        return long_sum_error(terms, y, size, alike.reshape(y.shape), more=2)


@dataclass(frozen=True)
class InnerProduct(Product):
    """y = x W' + bias, with all of x's axes from `axis` on flattened into K features.

    Inputs: x, weight (M, K), or (K, M) with `transpose`, and optionally bias (M).
    The output is (*x.shape[:axis], M).
    """

    name = "inner_product"
    dtypes = NUMBERS
    fresh_weights = (None, 1.0, 0.0)

    axis: int = 1
    transpose: bool = False

    def weight_shape(self, x_shape: Shape, units: int) -> Shape:
        features = math.prod(x_shape[self.axis :])
        return (features, units) if self.transpose else (units, features)

    def takes_empty(self, inputs: Tensors) -> bool:
        return at_most_an_empty_batch(inputs) and self.axis > 0

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(len(inputs) in (2, 3), "takes x, a weight and optionally a bias")
        x, weight, *bias = inputs
        require_scope(weight.rank == 2, "needs a weight of rank 2")
        self.require_dtype(inputs)
        require_axis(self.axis, x.rank)
        units = weight.shape[self.transpose]
        fits = weight.shape == self.weight_shape(x.shape, units)
        require(fits, "the weight does not fit x's features")
        require(all(b.shape == (units,) for b in bias), "the bias is not one value per output")
        return [Tensor((*x.shape[: self.axis], units), x.dtype)]

    def reference(self, x: Array, weight: Array, *bias: Array) -> Array:
        rows = x.reshape(*x.shape[: self.axis], -1)
        return np.asarray(rows @ (weight if self.transpose else weight.T) + sum(bias))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """As for `conv`, with K features in a sum."""
        x, weight, *_ = values
        columns = weight if self.transpose else weight.T
        return self.sum_bound(values, expected[0], x.reshape(-1, len(columns)), columns)

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        return Workload(outputs[0].size * inputs[1].shape[not self.transpose] // PRODUCTS_PER_STEP)

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        x, weight, *bias = inputs
        matrix = weight.transpose() if self.transpose else weight
        rows, each = x.reshape(-1, matrix.shape[1]), dy.reshape(-1, matrix.shape[0])
        of_weight = rows.transpose() @ each if self.transpose else each.transpose() @ rows
        return [(each @ matrix).reshape(*x.shape), of_weight, *[dy] * len(bias)]

    def shrink(self, inputs: Tensors) -> Example:
        x, weight, *bias = inputs
        shape = shrink_features(x.shape, self.axis)
        smaller = self.weight_shape(shape, weight.shape[self.transpose])
        return self, [Tensor(shape, x.dtype), Tensor(smaller, weight.dtype), *bias]

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return max(1, math.isqrt(room // (math.prod(inputs[0].shape[self.axis :]) + 1)))

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {"bias": len(inputs) == 3}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [(2, 3, 2, 4), (17, 24), (17,)]
        yield cls(), [(1, 4099), (3, 4099)]
        # A square weight, so that only the values show a transpose that was ignored.
        yield cls(transpose=True), [(2, 4), (4, 4), (4,)]
        yield cls(transpose=True), [(2, 2, 3), (6, 5)]
        yield cls(2), [(2, 3, 4), (5, 4), (5,)]
        yield cls(0), [(2, 3), (4, 6), (4,)]
        yield cls(), [(2, 5), (3, 4)]
        yield cls(), [(0, 4), (3, 4), (3,)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape, units = draws.shape(1, 4), draws.channels()
        op = cls(draws.axis(len(shape)), draws.flag())
        return op, [shape, op.weight_shape(shape, units), (units,)][: draws.integer(2, 3)]


@dataclass(frozen=True)
class Matmul(Product):
    """NumPy's matmul of a and b, after swapping the last two axes of each that is transposed.

    Leading axes broadcast. A vector is a row on the left and a column on the right, and leaves no
    axis in the output.
    """

    name = "matmul"
    dtypes = NUMBERS
    may_be_empty = True

    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 2)
        require_scope(
            inputs[0].rank > self.transpose_a and inputs[1].rank > self.transpose_b,
            "multiplies a scalar or transposes a vector",
        )
        self.require_dtype(inputs)
        a = swapped(inputs[0].shape, self.transpose_a)
        b = swapped(inputs[1].shape, self.transpose_b)
        require(a[-1] == b[-2:][0], "the inner extents differ")
        try:
            batch = np.broadcast_shapes(a[:-2], b[:-2])
        except ValueError:
            batch = None
        require(batch is not None, "the batch axes do not broadcast")
        return [Tensor((*(batch or ()), *a[-2:-1], *b[1:][-1:]), inputs[0].dtype)]

    def reference(self, a: Array, b: Array) -> Array:
        a = a.swapaxes(-1, -2) if self.transpose_a else a
        return np.asarray(a @ (b.swapaxes(-1, -2) if self.transpose_b else b))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """As for `conv`, with the inner extent for K."""
        a, b = values
        a = a.swapaxes(-1, -2) if self.transpose_a else a
        b = b.swapaxes(-1, -2) if self.transpose_b else b
        return self.sum_bound(values, expected[0], a, b if b.ndim > 1 else b[:, None])

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        terms = inputs[0].shape[-1 - self.transpose_a]
        return Workload(outputs[0].size * terms // PRODUCTS_PER_STEP)

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        def turned(x: Inexact, is_turned: bool = True) -> Inexact:
            return x.moved(lambda each: each.swapaxes(-1, -2)) if is_turned else x

        a, b = inputs
        if len(b.shape) == 1:
            b, dy = b[:, None], dy[..., None]
        if len(a.shape) == 1:
            a, dy = a[None], dy[..., None, :]
        da = turned(dy @ turned(b, not self.transpose_b), self.transpose_a)
        db = turned(turned(a, not self.transpose_a) @ dy, self.transpose_b)
        return [da, db[..., 0] if len(inputs[1].shape) == 1 else db]

    def weights(self, inputs: Tensors) -> Mapping[int, float]:
        """A plain matrix on the right is a layer's weight; a batch of them is an activation."""
        return {1: 1.0} if inputs[1].rank == 2 else {}

    def shrink(self, inputs: Tensors) -> Example:
        a, b = swapped(inputs[0].shape, self.transpose_a), inputs[1].shape
        a = (*(min(n, 2) for n in a[:-2]), *map(shrink_extent, a[-2:-1]), a[-1])
        a, b = swapped(a, self.transpose_a), (*(min(n, 2) for n in b[:-2]), *b[-2:])
        return self, [Tensor(a, inputs[0].dtype), Tensor(b, inputs[1].dtype)]

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return max(1, math.isqrt(room // (swapped(inputs[0].shape, self.transpose_a)[-1] or 1)))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [(3, 17), (17, 5)]
        yield cls(transpose_b=True), [(2, 1031), (3, 1031)]
        yield cls(transpose_a=True), [(2, 4, 4), (2, 4, 4)]
        yield cls(transpose_a=True, transpose_b=True), [(4, 2), (3, 4)]
        yield cls(), [(2, 1, 3, 4), (3, 4, 2)]
        yield cls(), [(2, 3, 4), (4,)]
        yield cls(), [(2, 3), (4, 2)]
        # Equal ranks, and a batch axis of each operand to stretch.
        yield cls(), [(1, 2, 2, 3), (3, 1, 3, 4)]
        # No terms: the output must be cleared all the same.
        yield cls(), [(2, 0), (0, 3)]
        yield cls(), typed("int32", (2, 3, 17), (2, 17, 5))
        yield cls(), typed("float64", (2, 3, 17), (2, 17, 5))

    @classmethod
    def long_sums(cls) -> Iterable[Example]:
        yield cls(), [(2, LONG), (LONG, 3)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        rows, inner, columns = draws.several(3, draws.channels)
        batch = draws.several(draws.integer(0, 2), lambda: draws.integer(1, 3))

        def operand(*matrix: int) -> tuple[Shape, bool]:
            if draws.choice(False, False, False, True):
                return (inner,), False
            own = [draws.choice(n, n, 1) for n in batch[draws.integer(0, len(batch)) :]]
            transposed = draws.flag()
            return swapped((*own, *matrix), transposed), transposed

        (a, transpose_a), (b, transpose_b) = operand(rows, inner), operand(inner, columns)
        return cls(transpose_a, transpose_b), [a, b]


def swapped(shape: Shape, transposed: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if transposed else shape
