"""Operators as exporters write them out, in the forms that optimisers look for."""

import math

from opparity.ops.binary import Maximum, Minimum, Pow
from opparity.ops.concat import Concat
from opparity.ops.draws import Draws
from opparity.ops.graphs.sketch import Value
from opparity.ops.linear.matmul import Matmul
from opparity.ops.reductions.reduce import ReduceMax, ReduceMean, ReduceSum
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.reshaping import Permute, Reshape, Unsqueeze
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.suite.blocks import axis_of, conv, halves, instance_norm, matmul, other
from opparity.ops.tensor import require_scope, with_extent
from opparity.ops.unary import Exp, Log, Sqrt
from opparity.ops.unary.piecewise import HardSigmoid, HardTanh, ReLU
from opparity.ops.unary.smooth import Sigmoid, Softplus, Tanh


def square(x: Value, d: Draws) -> Value:
    return x * x if d.choice(False, False, True) else x.then(Pow(2.0))


def divided_by_root(x: Value, of: Value, d: Draws) -> Value:
    form = d.integer(0, 4)
    if form == 4:
        return x / (of.then(Sqrt()) + 1e-3)
    root = (of + 1e-3).then(Sqrt())
    return x / root if form < 2 else x * (1 / root if form == 2 else root.then(Pow(-1.0)))


def standardised(x: Value, d: Draws) -> Value:
    mean = ReduceMean(tuple(range(axis_of(x, d), x.rank)), keepdims=True)
    centred = x - x.then(mean)
    return divided_by_root(centred, square(centred, d).then(mean), d)


def root_mean_square(x: Value, d: Draws) -> Value:
    return divided_by_root(x, square(x, d).then(ReduceMean((axis_of(x, d),), True)), d)


def unit_length(x: Value, d: Draws) -> Value:
    total = square(x, d).then(ReduceSum((axis_of(x, d),), True))
    return x / (total + 1e-3 if d.flag() else total.then(Maximum(1e-3))).then(Sqrt())


def grouped_norm(x: Value, d: Draws) -> Value:
    require_scope(x.rank > 2, "needs an image")
    groups = math.gcd(x.shape[1], d.choice(2, 4, 1))
    y = x.then(Reshape((x.shape[0], groups, x.tensor.size // x.shape[0] // groups)))
    return instance_norm(y, d).then(Reshape(x.shape))


def exp_over_sum(x: Value, d: Draws) -> Value:
    axes = (axis_of(x, d),)
    powers = (x if d.flag() else x - x.then(ReduceMax(axes, True))).then(Exp())
    return powers / powers.then(ReduceSum(axes, True))


def swish(x: Value, d: Draws) -> Value:
    return x * (x if d.flag() else x * 1.702).then(Sigmoid())


def swish_by_exp(x: Value, d: Draws) -> Value:
    return x / ((-(x * 1.5 if d.flag() else x)).then(Exp()) + 1)


def tanh_gelu(x: Value, d: Draws) -> Value:
    if d.flag():
        inner = (x * 0.7978846) * (x * 0.044715 * x + 1)
    else:
        inner = (x + x.then(Pow(3.0)) * 0.044715) * 0.7978846
    gate = inner.then(Tanh()) + 1
    return x * (gate * 0.5) if d.flag() else (x * 0.5) * gate


def _six(x: Value, d: Draws) -> Value:
    if d.flag():
        return (x + 3).then(d.choice(ReLU(), Maximum(0.0))).then(Minimum(6.0))
    return (x + 3).then(HardTanh(0.0, 6.0))


def hard_sigmoid(x: Value, d: Draws) -> Value:
    return _six(x, d) * (1 / 6) if d.flag() else _six(x, d) / 6


def hard_swish(x: Value, d: Draws) -> Value:
    form = d.integer(0, 2)
    if form == 2:
        return x * x.then(HardSigmoid())
    return x * hard_sigmoid(x, d) if form else x * _six(x, d) / 6


def softplus(x: Value, d: Draws) -> Value:
    return (x.then(Exp()) + 1).then(Log())


def mish(x: Value, d: Draws) -> Value:
    return x * (softplus(x, d) if d.flag() else x.then(Softplus())).then(Tanh())


def leaky_by_maximum(x: Value, d: Draws) -> Value:
    return x.then(Maximum(), x * d.choice(0.25, 2.5, -0.5))


def leaky_by_sides(x: Value, d: Draws) -> Value:
    form, positive = d.integer(0, 3), x.then(ReLU())
    if form == 3:
        return positive + (x - abs(x)) * 0.25 * 0.5
    negative = (-x).then(ReLU())
    if form == 2:
        return positive + -negative * 0.25
    return positive + negative * -0.25 if form else positive - negative * 0.25


def gated(x: Value, d: Draws) -> Value:
    first, second = halves(x, axis_of(x, d))
    return first * first.then(Sigmoid()) * second


def attention(x: Value, d: Draws) -> Value:
    require_scope(x.rank > 1, "needs a matrix")
    keys = other(x, d).then(Permute((*range(x.rank - 2), x.rank - 1, x.rank - 2)))
    scores = (x * 0.5).then(Matmul(), keys) if d.flag() else x.then(Matmul(), keys) * 0.5
    if not d.flag():
        scores = scores + x.sketch.input(*d.choice(scores.shape, scores.shape[-2:]))
    return scores.then(Softmax(x.rank - 1)).then(Matmul(), other(x, d))


def shuffle(x: Value, d: Draws) -> Value:
    require_scope(x.rank > 2, "needs an image")
    batch, channels, *rest = x.shape
    groups, rest = math.gcd(channels, 2), d.choice(rest, [math.prod(rest)])
    y = x.then(Reshape((batch, groups, channels // groups, *rest)))
    return y.then(Permute((0, 2, 1))).then(Reshape(x.shape))


def depth_to_space(x: Value, d: Draws) -> Value:
    require_scope(x.rank == 4, "needs an image")
    n, c, h, w = x.shape
    if d.flag():
        y = x.then(Reshape((n, 2, 2, c // 4, h, w))).then(Permute((0, 3, 4, 1, 5, 2)))
    else:
        y = x.then(Reshape((n, c // 4, 2, 2, h, w))).then(Permute((0, 1, 4, 2, 5, 3)))
    return y.then(Reshape((n, c // 4, 2 * h, 2 * w)))


def space_to_depth(x: Value, d: Draws) -> Value:
    """YOLO's Focus layer."""
    require_scope(x.rank == 4, "needs an image")
    corners = (0, 0), (1, 0), (0, 1), (1, 1)
    parts = [x.then(Slice((2, 3), corner, x.shape[2:], (2, 2))) for corner in corners]
    return x.sketch.step(Concat(1), *parts)[0]


def rejoined(x: Value, d: Draws) -> Value:
    axis = axis_of(x, d)
    first, second = halves(x, axis)
    return first.then(Concat(axis), second)


def doubled(x: Value, d: Draws) -> Value:
    """Nearest upsampling by a stack of copies."""
    axis = axis_of(x, d)
    stacked = x.then(Unsqueeze(axis + 1))
    return stacked.then(Concat(axis + 1), stacked).reshaped(
        *with_extent(x.shape, axis, 2 * x.shape[axis])
    )


def sliced_up(x: Value, d: Draws) -> Value:
    """Slices or single elements that cover an axis between them."""
    axis = axis_of(x, d)
    extent = x.shape[axis]
    if d.flag():
        return [x.then(Select(axis, index)) for index in range(min(extent, 4))][-1]
    cuts = (0, extent // 2), (extent // 2, extent)
    return [x.then(Slice((axis,), (start,), (end,))) for start, end in cuts][-1]


def unjoined(x: Value, d: Draws) -> Value:
    """A concat, and slices that take its parts back."""
    axis = axis_of(x, d)
    joined, extent = x.then(Concat(axis), other(x, d)), x.shape[axis]
    parts = [joined.then(Slice((axis,), (at,), (at + extent,))) for at in (0, extent)]
    return parts[0] - parts[1]


def stacked(x: Value, d: Draws) -> Value:
    axis = d.axis(x.rank + 1)
    y = x.then(Unsqueeze(axis)).then(Concat(axis), other(x, d).then(Unsqueeze(axis)))
    return y.then(ReduceMax((axis,)))


def restacked(x: Value, d: Draws) -> Value:
    """A transpose, as a split into single elements that are joined along another axis."""
    axis, to = axis_of(x, d), d.axis(x.rank)
    require_scope(x.shape[axis] <= 4, "has too many parts")
    parts = x.sketch.step(Split(axis, (1,) * x.shape[axis]), x)
    rest = x.shape[:axis] + x.shape[axis + 1 :]
    return x.sketch.step(Concat(to), *(p.reshaped(*rest).then(Unsqueeze(to)) for p in parts))[0]


def flattened_matmul(x: Value, d: Draws) -> Value:
    require_scope(x.rank > 2, "needs a batch of matrices")
    y = matmul(x.reshaped(math.prod(x.shape[:-1]), x.shape[-1]), d)
    return (y + x.sketch.weight(*y.shape[-1:])).reshaped(*x.shape[:-1], *y.shape[1:])


def grouped_conv(x: Value, d: Draws) -> Value:
    require_scope(x.rank > 2, "needs an image")
    return x.sketch.step(Concat(1), *(conv(half, d) for half in halves(x, 1)))[0]


def reversed_channels(x: Value, d: Draws) -> Value:
    require_scope(x.rank > 2, "needs an image")
    parts = x.sketch.step(Split(1, (1, 1, x.shape[1] - 2)), x)
    return x.sketch.step(Concat(1), *parts[::-1])[0]


def rotary(x: Value, d: Draws) -> Value:
    axis = axis_of(x, d)
    half, extent = x.shape[axis] // 2, x.shape[axis]
    first, second = (x.then(Slice((axis,), (a,), (b,))) for a, b in ((0, half), (half, extent)))
    turned = (second * -1).then(Concat(axis), first)
    table = d.choice((1,) * (x.rank - 2) + x.shape[-2:], x.shape[-2:], x.shape)
    return x * x.sketch.input(*table) + turned * x.sketch.input(*table)
