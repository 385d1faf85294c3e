"""The words in which patterns are written: each adds a layer or a few to a value.

The first choice of every draw is the usual one, on which a rewrite is meant to fire.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from opparity.ops import binary, unary
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary.scale import BiasAdd, Scale
from opparity.ops.concat import Concat
from opparity.ops.conv import Conv
from opparity.ops.draws import Draws
from opparity.ops.graphs.sketch import Value
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.norms.per_sample import InstanceNorm, LayerNorm
from opparity.ops.operator import Operator
from opparity.ops.reductions import reduce
from opparity.ops.reductions.softmax import LogSoftmax, Softmax
from opparity.ops.reshaping import Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.spatial.pool import AvgPool, MaxPool
from opparity.ops.tensor import DType, Shape, require_scope
from opparity.ops.unary import piecewise, smooth
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.prelu import PReLU

Block = Callable[[Value, Draws], Value]

ACTIVATIONS = (
    *(piecewise.ReLU(), piecewise.ReLU(0.25), piecewise.ReLU(-0.5), piecewise.ReLU(2.5)),
    *(piecewise.ReLU6(), piecewise.HardTanh(-0.5, 1.5), piecewise.HardTanh(-2.0, -1.0)),
    *(piecewise.HardSigmoid(0.2), piecewise.HardSwish(), smooth.Sigmoid(), smooth.Tanh()),
    *(smooth.ELU(), smooth.ELU(-1.0), smooth.SELU(), smooth.SiLU(), smooth.Softplus()),
    *(smooth.Softsign(), unary.Abs(), unary.Neg(), unary.Exp(), unary.Sqrt(), unary.Log()),
)
ARITHMETIC: tuple[type[binary.Binary], ...] = (
    binary.Add,
    binary.Mul,
    binary.Sub,
    binary.Div,
    binary.Maximum,
    binary.Minimum,
)
REDUCTIONS: tuple[type[reduce.Reduction], ...] = (
    *(reduce.ReduceMean, reduce.ReduceSum, reduce.ReduceMax),
    *(reduce.ReduceAsum, reduce.ReduceSumsq, reduce.ReduceLogsumexp),
)


def apply(op: Operator) -> Block:
    return lambda x, d: x.then(op)


def each(*branches: Block, join: Operator) -> Block:
    """Several blocks on one value, and a step that takes all their results."""
    return lambda x, d: x.sketch.step(join, *(branch(x, d) for branch in branches))[0]


def series(*blocks: Block) -> Block:
    def in_turn(x: Value, d: Draws) -> Value:
        for block in blocks:
            x = block(x, d)
        return x

    return in_turn


def same(x: Value, d: Draws) -> Value:
    return x


def other(x: Value, d: Draws) -> Value:
    """Another input of x's shape."""
    return x.sketch.input(*x.shape)


def axis_of(x: Value, d: Draws) -> int:
    """A drawn axis, by first choice the last."""
    require_scope(x.rank, "needs an axis")
    return x.rank - 1 - d.axis(x.rank)


def spatial_rank(x: Value) -> int:
    require_scope(3 <= x.rank <= 5, "needs an image")
    return x.rank - 2


def activation(x: Value, d: Draws) -> Value:
    return x.then(d.choice(*ACTIVATIONS[:3], *ACTIVATIONS))


def by_channel(kind: type[binary.Binary]) -> Block:
    return lambda x, d: x.then(kind(), x.sketch.weight(*x.shape[1:2], *[1] * (x.rank - 2)))


def by_column(kind: type[binary.Binary]) -> Block:
    return lambda x, d: x.then(kind(), x.sketch.weight(*x.shape[-1:]))


def by_number(kind: type[binary.Binary], number: float = 0.5) -> Block:
    return lambda x, d: x.then(kind(d.choice(number, number, 2.0, -3.0)))


def arithmetic(x: Value, d: Draws) -> Value:
    kind = d.choice(*ARITHMETIC)
    with_input = each(same, other, join=kind())
    return d.choice(by_column(kind), by_channel(kind), by_number(kind), with_input)(x, d)


def convolution(kernel: int = 3, stride: int = 1, depthwise: bool = False) -> Block:
    def block(x: Value, d: Draws) -> Value:
        rank, channels = spatial_rank(x), x.shape[1]
        require_scope(channels > 0, "has no channels")
        size = d.choice(kernel, kernel, 1, 2)
        groups = channels if depthwise else d.choice(1, 1, 1, channels, math.gcd(channels, 2))
        filters = d.choice(channels, channels, 2 * channels, 16 if groups == 1 else groups)
        pads = (d.choice(size // 2, size // 2, 0),) * 2 * rank
        op = Conv((d.choice(stride, stride, stride, 2),) * rank, pads, groups=groups)
        weight = x.sketch.weight(filters, channels // groups, *[size] * rank)
        return x.then(op, weight, *[x.sketch.weight(filters)][: d.choice(1, 0)])

    return block


conv, pointwise = convolution(), convolution(kernel=1)


def deconv(x: Value, d: Draws) -> Value:
    rank, channels = spatial_rank(x), x.shape[1]
    groups = d.choice(1, 1, channels)
    op = ConvTranspose((d.choice(2, 1),) * rank, (d.choice(1, 0),) * 2 * rank, groups=groups)
    weight = x.sketch.weight(channels, channels // groups, *[d.choice(3, 2)] * rank)
    return x.then(op, weight, *[x.sketch.weight(channels)][: d.choice(0, 1)])


def matmul(x: Value, d: Draws) -> Value:
    """A matrix product with a weight."""
    inner = x.shape[axis_of(x, Draws(min))]
    return x.then(
        Matmul(), x.sketch.weight(*d.choice((inner, inner), (inner, 3), (inner, 1), (inner,)))
    )


def product(x: Value, d: Draws) -> Value:
    """A matrix product with another input, on either side."""
    require_scope(x.rank > 1, "needs a matrix")
    *batch, rows, columns = x.shape
    batch = d.choice(batch, batch, [], batch[1:])
    if d.flag():
        return x.sketch.input(*d.choice((*batch, rows, rows), (rows,))).then(Matmul(), x)
    return x.then(Matmul(), x.sketch.input(*d.choice((*batch, columns, columns), (columns,))))


def dense(x: Value, d: Draws) -> Value:
    op, units = InnerProduct(1, d.flag()), d.choice(x.shape[axis_of(x, Draws(min))], 3, 1)
    weight = x.sketch.weight(*op.weight_shape(x.shape, units))
    return x.then(op, weight, *[x.sketch.weight(units)][: d.choice(0, 1)])


def per_channel(op: Operator, count: int) -> Block:
    return lambda x, d: x.then(op, *(x.sketch.weight(*x.shape[1:2]) for _ in range(count)))


batch_norm = per_channel(BatchNorm(1e-3), 4)
bare_batch_norm = per_channel(BatchNorm(1e-3, scale=False, bias=False), 2)
instance_norm = per_channel(InstanceNorm(), 2)
scale, bias, prelu = per_channel(Scale(), 2), per_channel(BiasAdd(), 1), per_channel(PReLU(), 1)


def layer_norm(x: Value, d: Draws) -> Value:
    axis = axis_of(x, d)
    return x.then(LayerNorm(axis), *(x.sketch.weight(*x.shape[axis:]) for _ in range(2)))


def softmax(x: Value, d: Draws) -> Value:
    return x.then(d.choice(Softmax, Softmax, LogSoftmax)(axis_of(x, d)))


def _window(x: Value, d: Draws) -> tuple[Shape, Shape, Shape, bool]:
    rank = spatial_rank(x)
    kernel, stride, pad = d.choice(2, 3), d.choice(2, 1), d.choice(0, 0, 1)
    return (kernel,) * rank, (stride,) * rank, (pad,) * 2 * rank, d.choice(False, False, True)


def max_pool(x: Value, d: Draws) -> Value:
    return x.then(MaxPool(*_window(x, d)))


def avg_pool(x: Value, d: Draws) -> Value:
    return x.then(AvgPool(*_window(x, d), divisor=d.choice("input", "padded")))


def global_pool(x: Value, d: Draws) -> Value:
    return x.then(AdaptiveAvgPool((1,) * spatial_rank(x)))


def resize(x: Value, d: Draws) -> Value:
    rank, linear = spatial_rank(x), Interpolate("linear", coordinates="half_pixel")
    like = d.choice(
        Interpolate("nearest"), Interpolate("nearest", coordinates="half_pixel"), linear
    )
    scales = d.several(rank, lambda: d.choice(2.0, 2.0, 1.0, 3.0))
    return x.then(Interpolate(like.mode, scales=scales, coordinates=like.coordinates))


def pad(x: Value, d: Draws) -> Value:
    """Padding of the spatial axes, or of all that a matrix has."""
    kept = 2 * (x.rank > 2)
    sides = ((0,) * kept + d.several(x.rank - kept, lambda: d.choice(1, 1, 0, 2)) for _ in range(2))
    return x.then(Pad(sum(sides, ())))


def reduction(keepdims: bool) -> Block:
    def block(x: Value, d: Draws) -> Value:
        axes = {axis_of(x, d) for _ in range(d.choice(1, 1, 2))}
        return x.then(d.choice(*REDUCTIONS[:3], *REDUCTIONS)(tuple(axes), keepdims))

    return block


def orders(rank: int) -> list[Shape]:
    """The first swaps the last two axes."""
    return list(itertools.permutations(range(rank)))[1:] or [tuple(range(rank))]


def transpose(x: Value, d: Draws) -> Value:
    return x.then(Permute(d.choice(*orders(x.rank)[:1] * len(orders(x.rank)), *orders(x.rank))))


def transposed(block: Block) -> Block:
    """The block between a transpose and its inverse."""

    def around(x: Value, d: Draws) -> Value:
        order = d.choice((0, x.rank - 1, *range(1, x.rank - 1)), *orders(x.rank))
        y = block(x.then(Permute(order)), d)
        back = tuple(map(int, np.argsort(order))) if y.rank == x.rank else d.choice(*orders(y.rank))
        return y.then(Permute(back))

    return around


def reshape(x: Value, d: Draws) -> Value:
    """Merge two axes, add or drop axes of extent 1, or deal the extents out anew."""
    shape, at = x.shape, axis_of(x, d)
    merged = (*shape[: max(at - 1, 0)], math.prod(shape[max(at - 1, 0) : at + 1]), *shape[at + 1 :])
    squeezed = tuple(extent for extent in shape if extent > 1)
    dealt = tuple(shape[axis] for axis in d.choice(*orders(x.rank)))
    return x.then(Reshape(d.choice(merged, (*shape[:at], 1, *shape[at:]), squeezed, dealt, shape)))


def reshaped(block: Block) -> Block:
    """The block between a reshape and its inverse."""
    return lambda x, d: block(reshape(x, d), d).then(Reshape(x.shape))


def unsqueeze(x: Value, d: Draws) -> Value:
    return x.then(Unsqueeze(d.axis(x.rank + 1)))


def select(x: Value, d: Draws) -> Value:
    axis = axis_of(x, d)
    require_scope(x.shape[axis], "has nothing to select")
    return x.then(Select(axis, d.axis(x.shape[axis])))


def crop(x: Value, d: Draws) -> Value:
    axis = axis_of(x, d)
    extent = x.shape[axis]
    cuts = (
        (1, extent, 1),
        (0, -1, 1),
        (0, extent, 2),
        (-1, -extent - 1, -1),
        (0, extent, 1),
        (0, 1, 1),
    )
    return x.then(Slice((axis,), *((number,) for number in d.choice(*cuts))))


def repeat(x: Value, d: Draws) -> Value:
    return x.then(Repeat(d.several(x.rank, lambda: d.choice(2, 1, 1))))


def concat(x: Value, d: Draws) -> Value:
    return x.then(Concat(axis_of(x, d)), d.choice(other, same, activation)(x, d))


def halves(x: Value, axis: int) -> list[Value]:
    half = x.shape[axis] // 2
    return x.sketch.step(Split(axis, (half, x.shape[axis] - half)), x)


def split(x: Value, d: Draws) -> Value:
    return d.choice(*halves(x, axis_of(x, d)))


def through(dtype: DType) -> Block:
    """A cast there and back."""
    return lambda x, d: x.then(Cast(dtype)).then(Cast("float32"))


def cast(x: Value, d: Draws) -> Value:
    return through(d.choice("int32", "float64", "bool", "int64", "int8", "uint8"))(x, d)


LAYERS: tuple[Block, ...] = (
    *(activation, arithmetic, transpose, reshape) * 3,
    *(conv, pointwise, deconv, matmul, product, dense, batch_norm, instance_norm, layer_norm),
    *(scale, bias, prelu, softmax, max_pool, avg_pool, global_pool, resize, pad, cast),
    *(reduction(True), reduction(False), unsqueeze, select, crop, repeat, concat, split),
)
"""What graphs are drawn from at random."""
