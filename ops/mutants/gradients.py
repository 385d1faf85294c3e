"""Backward passes. Each takes the operator, the cotangent and the inputs, and gives all gradients.

One that does not apply to a case gives None.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from opparity.ops.adjoints import places_of
from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary import Div, Maximum, Mul
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.indexing.embed import Embed
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.mutants import honest, mutant, wrong_gradients
from opparity.ops.norms.per_sample import LayerNorm
from opparity.ops.operator import Operator
from opparity.ops.oracle.expected import expect
from opparity.ops.oracle.gradients import expect_gradients
from opparity.ops.reductions.reduce import ReduceMax
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.reshaping.pad_repeat import Pad
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.spatial.pool import AvgPool, MaxPool
from opparity.ops.tensor import Array, Tensor
from opparity.ops.unary.gaussian import GELU
from opparity.ops.unary.piecewise import ReLU
from opparity.ops.unary.power import Power
from opparity.ops.unary.smooth import Sigmoid


def right(op: Operator, dy: Array, *inputs: Array, **changes: Any) -> list[Array]:
    """The oracle's gradients, for a mutant to spoil."""
    tensors = [Tensor(x.shape, x.dtype.name) for x in inputs]  # type: ignore[arg-type]
    case = Case.of(replace(op, **changes), tensors)
    cotangents = [dy, *[None] * (len(case.outputs) - 1)]
    return [g.value for g in expect_gradients(case, inputs, expect(case, inputs), cotangents)]


@honest(ReLU, backward=True)
def slope_of_one_at_zero(op: ReLU, dy: Array, x: Array) -> list[Array]:
    return [np.where(x < 0, dy * op.negative_slope, dy)]


@honest(ReLU, backward=True)
def lower_slope_at_zero(op: ReLU, dy: Array, x: Array) -> list[Array]:
    return [np.where(x > 0, dy, dy * op.negative_slope)]


@honest(Sigmoid, backward=True)
def slope_from_the_output(op: Sigmoid, dy: Array, x: Array) -> list[Array]:
    y = (1 + np.tanh(x / 2)) / 2
    return [dy * y * (1 - y)]


@mutant(Sigmoid, backward=True)
def slope_overflows(op: Sigmoid, dy: Array, x: Array) -> list[Array]:
    return [dy * np.exp(-x) / (1 + np.exp(-x)) ** 2]


@mutant(Power, backward=True)
def slope_divides_by_the_base(op: Power, dy: Array, x: Array) -> list[Array]:
    return [dy * op.power * op.scale * op.reference(x) / (op.shift + op.scale * x)]


@mutant(GELU, backward=True)
def slope_of_the_approximation(op: GELU, dy: Array, x: Array) -> list[Array]:
    return right(op, dy, x, approximate="tanh")


@mutant(Mul, Div, backward=True)
def broadcast_averaged(op: Mul | Div, dy: Array, *inputs: Array) -> list[Array]:
    return [gradient * (gradient.size / dy.size) for gradient in right(op, dy, *inputs)]


@mutant(Maximum, backward=True)
def tie_goes_to_both(op: Maximum, dy: Array, *inputs: Array) -> list[Array] | None:
    if [x.shape for x in inputs] != [dy.shape] * 2:
        return None
    return [dy * (inputs[0] >= inputs[1]), dy * (inputs[1] >= inputs[0])]


def largest(op: ReduceMax, dy: Array, x: Array) -> tuple[Array, Array]:
    top = x.max(op.axes, keepdims=True)
    return dy.reshape(top.shape) * op.coeff, (x == top).astype(x.dtype)


@honest(ReduceMax, backward=True)
def tie_shared(op: ReduceMax, dy: Array, x: Array) -> list[Array]:
    each, wins = largest(op, dy, x)
    return [each * wins / wins.sum(op.axes, keepdims=True)]


def first_winners(op: MaxPool, x: Array) -> Array:
    window = op.floor_window(x.shape[2:])
    first = np.stack(list(window.taps(x, -np.inf))).argmax(0)[None]
    places = np.stack(list(window.taps(places_of(x.shape))))
    return np.asarray(np.take_along_axis(places, first, 0)[0] - 1)


@honest(MaxPool, backward=True)
def tie_goes_to_the_first(op: MaxPool, dy: Array, x: Array) -> list[Array]:
    dx = np.zeros(x.size, x.dtype)
    np.add.at(dx, first_winners(op, x), dy)
    return [dx.reshape(x.shape)]


@mutant(MaxPool, backward=True)
def overlaps_overwrite(op: MaxPool, dy: Array, x: Array) -> list[Array]:
    dx = np.zeros(x.size, x.dtype)
    dx[first_winners(op, x)] = dy
    return [dx.reshape(x.shape)]


@mutant(AvgPool, backward=True)
def spread_over_the_whole_kernel(op: AvgPool, dy: Array, x: Array) -> list[Array]:
    return right(op, dy, x, divisor="kernel")


@mutant(Interpolate, backward=True)
def spread_with_aligned_corners(op: Interpolate, dy: Array, x: Array) -> list[Array] | None:
    return right(op, dy, x, coordinates="align_corners") if op.mode == "linear" else None


@mutant(Embed, backward=True)
def repeated_rows_overwrite(op: Embed, dy: Array, indices: Array, *stored: Array) -> list[Array]:
    gradients = right(op, dy, indices, *stored)
    gradients[1][indices] = dy
    return gradients


@mutant(Conv, backward=True)
def spread_by_the_flipped_kernel(op: Conv, dy: Array, x: Array, *stored: Array) -> list[Array]:
    return right(op, dy, x, np.flip(stored[0], tuple(range(2, x.ndim))), *stored[1:])


@mutant(Conv, InnerProduct, backward=True)
def weights_learn_from_one_sample(op: Operator, dy: Array, *inputs: Array) -> list[Array]:
    last = np.zeros_like(dy)
    last[-1] = dy[-1]
    return [right(op, dy, *inputs)[0], *right(op, last, *inputs)[1:]]


@mutant(Conv, InnerProduct, backward=True)
def cotangent_in_float16(op: Operator, dy: Array, *inputs: Array) -> list[Array]:
    return right(op, dy.astype(np.float16), *inputs)


@honest(InnerProduct, backward=True)
def transposed_products(op: InnerProduct, dy: Array, x: Array, *stored: Array) -> list[Array]:
    matrix = stored[0].T if op.transpose else stored[0]
    rows, each = x.reshape(-1, matrix.shape[1]), dy.reshape(-1, len(matrix))
    of_weight = rows.T @ each if op.transpose else each.T @ rows
    return [(each @ matrix).reshape(x.shape), of_weight, *(each.sum(0) for _ in stored[1:])]


@honest(Softmax, backward=True)
def products_first(op: Softmax, dy: Array, x: Array) -> list[Array]:
    axes = op.group_axes(x.ndim)
    exps = np.exp(x - x.max(axes, keepdims=True))
    y = exps / exps.sum(axes, keepdims=True)
    return [dy * y - y * (dy * y).sum(axes, keepdims=True)]


@mutant(Softmax, backward=True)
def only_the_diagonal(op: Softmax, dy: Array, x: Array) -> list[Array]:
    return [dy * op.reference(x) * (1 - op.reference(x))]


@mutant(SoftmaxCrossEntropy, backward=True)
def ignored_samples_train(op: SoftmaxCrossEntropy, dy: Array, *inputs: Array) -> list[Array] | None:
    if op.ignore_index is None:
        return None
    logits, labels = inputs
    return right(op, dy, logits, labels.clip(0, logits.shape[1] - 1), ignore_index=None)


@honest(LayerNorm, backward=True)
def by_two_means(op: LayerNorm, dy: Array, x: Array, *stored: Array) -> list[Array]:
    axes, samples = tuple(range(op.axis, x.ndim)), tuple(range(op.axis))
    gain = 1 / np.sqrt(x.var(axes, keepdims=True) + op.epsilon)
    z, dz = (x - x.mean(axes, keepdims=True)) * gain, dy * stored[0] if op.scale else dy
    dx = gain * (dz - dz.mean(axes, keepdims=True) - z * (dz * z).mean(axes, keepdims=True))
    return [dx, *[(dy * z).sum(samples)] * op.scale, *[dy.sum(samples)] * op.bias]


@mutant(LayerNorm, backward=True)
def epsilon_forgotten(op: LayerNorm, dy: Array, *inputs: Array) -> list[Array]:
    return right(op, dy, *inputs, epsilon=1e-12)


@mutant(BatchNorm, backward=True)
def statistics_taken_for_constants(op: BatchNorm, dy: Array, *inputs: Array) -> list[Array] | None:
    if not op.training:
        return None
    moments = (op.per_channel(inputs)[name].ravel() for name in ("mean", "variance"))
    return right(op, dy, *inputs, *moments, training=False)[:-2]


wrong_gradients(
    ReLU,
    both_slopes_at_zero=lambda op, dy, x: [dy * ((x >= 0) + (x <= 0) * op.negative_slope)],
    side_told_by_the_output=lambda op, dy, x: right(op, dy, op.reference(x)),
)
wrong_gradients(ReduceMax, tie_goes_to_all=lambda op, dy, x: [np.multiply(*largest(op, dy, x))])
wrong_gradients(Pad, margins_cut_off=lambda op, dy, x: right(op, dy, x, mode="constant"))
