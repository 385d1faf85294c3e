"""Blocks of quantised models: operators between steps that quantise and dequantise."""

import math
from dataclasses import dataclass

import numpy as np

from opparity.ops.conv import Conv
from opparity.ops.draws import Draws
from opparity.ops.graphs.graph import GraphInput
from opparity.ops.graphs.sketch import Value
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.logic import Where
from opparity.ops.operator import Operator
from opparity.ops.quantised.grid import middle
from opparity.ops.quantised.integer_products import MatmulInteger
from opparity.ops.quantised.quantize import Code, Dequantize, DynamicQuantize, Quantize
from opparity.ops.suite.blocks import Block, axis_of, other, series, spatial_rank
from opparity.ops.tensor import DType, Shape, Tensor, require_scope
from opparity.ops.unary.cast import Cast

SCALE = 0.021
"""Spreads normal data over the range. It is no power of two, as a calibrated one seldom is."""


def distinct(usual: float, count: int) -> np.ndarray:
    return np.float32(usual) * (1 + np.arange(count, dtype=np.float32) % 5 / 8)


def stored(x: Value, shape: Shape, dtype: DType) -> Value:
    return x.sketch.operand(GraphInput(Tensor(shape, dtype), stored=True))


@dataclass(frozen=True)
class Scheme:
    """How a tool has quantised a model. The defaults keep clear of every documented loss."""

    to: Code = "uint8"
    reduced: bool = True
    per_channel: bool = True

    def pair(self, scale: float = SCALE, offset: int = 3, per_axis: bool = False) -> Block:
        """There and back, with a zero point so far from the middle."""

        def block(x: Value, d: Draws) -> Value:
            axis = axis_of(x, d) if per_axis else 1
            scales = distinct(scale, x.shape[axis]) if per_axis else np.float32(scale)
            zero = np.full(scales.shape, middle(self.to) + d.choice(offset, offset, 0, -128, 127))
            grid = x.sketch.constant(scales), x.sketch.constant(zero, self.to)
            return x.then(Quantize(axis, to=self.to), *grid).then(Dequantize(axis), *grid)

        return block

    def around(self, *blocks: Block, scale: float = 0.017, offset: int = -5) -> Block:
        return series(self.pair(), *blocks, self.pair(scale, offset))

    def joined(self, op: Operator, scale: float = 0.037) -> Block:
        """A step that joins another input, which has another grid."""
        second = series(other, self.pair(0.026, -7))
        return self.around(lambda x, d: x.then(op, second(x, d)), scale=scale)

    def chosen(self, x: Value, d: Draws) -> Value:
        """A choice between x and another input, which has another grid."""
        second = series(other, self.pair(0.026, -7))(x, d)
        return x.sketch.input(*x.shape, dtype="bool").then(Where(), x, second)

    def weights(self, x: Value, shape: Shape, axis: int, bias: bool) -> list[Value]:
        """The bias has the product of the two scales, as integer kernels need."""
        count, constant = shape[axis], x.sketch.constant
        require_scope(count, "has weights without a channel")
        usual = (0.04 if self.reduced else 0.02) / math.sqrt(max(1, math.prod(shape) // count))
        scales = distinct(usual, count) if self.per_channel else np.float32(usual)
        zeros, op = np.zeros(scales.shape), Dequantize(axis, reduced=self.reduced)
        made = [stored(x, shape, "int8").then(op, constant(scales), constant(zeros, "int8"))]
        if bias:
            grid = constant(scales * np.float32(SCALE)), constant(zeros, "int32")
            made.append(stored(x, (count,), "int32").then(Dequantize(0), *grid))
        return made

    def conv(self, x: Value, d: Draws) -> Value:
        rank, channels = spatial_rank(x), x.shape[1]
        size, groups = d.choice(3, 1, 2), d.choice(1, 1, channels)
        op = Conv((d.choice(1, 1, 2),) * rank, (d.choice(size // 2, 0),) * 2 * rank, groups=groups)
        shape = (d.choice(channels, 2 * channels), channels // groups, *[size] * rank)
        return x.then(op, *self.weights(x, shape, 0, d.choice(True, False)))

    def dense(self, x: Value, d: Draws) -> Value:
        op, units = InnerProduct(1, d.flag()), d.choice(x.shape[axis_of(x, Draws(min))], 3)
        return x.then(op, *self.weights(x, op.weight_shape(x.shape, units), op.transpose * 1, True))

    def matmul(self, x: Value, d: Draws) -> Value:
        inner = x.shape[axis_of(x, Draws(min))]
        return x.then(Matmul(), *self.weights(x, (inner, d.choice(inner, 3)), 1, False))

    def dynamic(self, x: Value, d: Draws, shown: bool = False) -> Value:
        """What dynamic quantisation makes of a product. With `shown`, more reads its integers."""
        require_scope(x.rank > 1, "needs a matrix")
        units = d.choice(x.shape[-1], 3)
        scales = distinct(0.01, units) if self.per_channel else np.float32(0.01)
        q, scale, zero = x.sketch.step(DynamicQuantize(), x)
        if shown:
            q.then(Dequantize(), scale, zero)
        w, w_zero = stored(x, (x.shape[-1], units), "int8"), np.zeros(scales.shape)
        op = MatmulInteger(symmetric=True, reduced=self.reduced)
        sums = q.then(op, w, zero, x.sketch.constant(w_zero, "int8")).then(Cast("float32"))
        return sums * (scale * x.sketch.constant(scales))


USUAL, SIGNED = Scheme(), Scheme("int8")
FULL_RANGE = Scheme(reduced=False, per_channel=False)
