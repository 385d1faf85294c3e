"""Implementations of convolution."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opparity.ops.conv import Conv
from opparity.ops.mutants import honest, mutant, wrong_formulas, wrong_inputs
from opparity.ops.mutants.arithmetic import bfloat16, tf32
from opparity.ops.tensor import Array


def accumulate(op: Conv, values: tuple[Array, ...], total: Callable[..., Array]) -> Array:
    """`total` maps filters (G, M, K), columns (G, K, P) and biases (G, M, 1) to (G, M, P)."""
    x, weight, *bias = values
    window = op.window(weight.shape)
    taps = np.stack(list(window.taps(x)), 2)
    columns = np.moveaxis(taps, 0, 2).reshape(op.groups, weight[0].size, -1)
    filters = weight.reshape(op.groups, -1, weight[0].size)
    biases = bias[0] if bias else np.zeros(len(weight), x.dtype)
    y = total(filters, columns, biases.reshape(op.groups, -1, 1))
    return y.reshape(len(weight), len(x), *taps.shape[3:]).swapaxes(0, 1)


def one_by_one(filters: Array, columns: Array, start: Array) -> Array:
    """Add each product in turn to an accumulator of `start`'s dtype."""
    # Filters go last and contiguous, which makes the inner loops long.
    taps = np.ascontiguousarray(filters.transpose(2, 0, 1)[:, :, None])
    total = np.repeat(start.swapaxes(1, 2), columns.shape[2], 1)
    product = np.empty(total.shape, filters.dtype)
    for tap, column in zip(taps, columns.swapaxes(0, 1)[..., None], strict=True):
        total += np.multiply(tap, column, out=product)
    return total.swapaxes(1, 2)


@honest(Conv)
def matrix_product(op: Conv, *values: Array) -> Array:
    return accumulate(op, values, lambda filters, columns, bias: filters @ columns + bias)


@honest(Conv)
def one_by_one_from_the_bias(op: Conv, *values: Array) -> Array:
    return accumulate(op, values, one_by_one)


@honest(Conv)
def backwards_in_blocks(op: Conv, *values: Array) -> Array:
    def total(filters: Array, columns: Array, bias: Array) -> Array:
        starts = reversed(range(0, filters.shape[2], 16))
        blocks = (filters[:, :, k : k + 16] @ columns[:, k : k + 16] for k in starts)
        return np.asarray(sum(blocks) + bias)

    return accumulate(op, values, total)


@mutant(Conv)
def kernel_stored_column_first(op: Conv, x: Array, weight: Array, *bias: Array) -> Array:
    return op.reference(x, weight.swapaxes(2, -1).reshape(weight.shape), *bias)


@mutant(Conv)
def leading_and_trailing_pads_swapped(op: Conv, *values: Array) -> Array:
    rank = len(op.strides)
    return replace(op, pads=op.pads[rank:] + op.pads[:rank]).reference(*values)


@mutant(Conv)
def padded_with_the_edge(op: Conv, x: Array, weight: Array, *bias: Array) -> Array:
    padded = np.pad(x, [(0, 0), (0, 0), *op.window(weight.shape).pad_pairs], "edge")
    return replace(op, pads=(0,) * len(op.pads)).reference(padded, weight, *bias)


@mutant(Conv)
def dilation_ignored(op: Conv, x: Array, weight: Array, *bias: Array) -> Array:
    """In the arithmetic only: the shape is right."""
    y = replace(op, dilations=(1,) * len(op.strides)).reference(x, weight, *bias)
    return y[:, :, *map(slice, op.window(weight.shape).positions(x.shape[2:]))]


@mutant(Conv)
def groups_interleaved(op: Conv, x: Array, *weights: Array) -> Array:
    order = np.arange(x.shape[1]).reshape(-1, op.groups).T.ravel()
    return op.reference(x[:, order], *weights)


@mutant(Conv)
def last_bias_dropped(op: Conv, x: Array, weight: Array, *bias: Array) -> Array:
    if bias:
        bias[0][-1] = 0
    return op.reference(x, weight, *bias)


@mutant(Conv)
def channels_past_the_last_vector_dropped(op: Conv, x: Array, weight: Array, *bias: Array) -> Array:
    weight[:, 16 * max(1, weight.shape[1] // 16) :] = 0
    return op.reference(x, weight, *bias)


@mutant(Conv)
def tf32_products_in_long_sums(op: Conv, x: Array, weight: Array, *bias: Array) -> Array:
    if weight[0].size >= 4096:
        x, weight = tf32(x), tf32(weight)
    return op.reference(x, weight, *bias)


@mutant(Conv)
def float16_accumulator(op: Conv, *values: Array) -> Array:
    return accumulate(op, values, lambda f, c, bias: one_by_one(f, c, bias.astype(np.float16)))


wrong_inputs(
    Conv,
    flipped_kernel=lambda x, weight, *bias: [x, np.flip(weight, tuple(range(2, x.ndim))), *bias],
    bfloat16_inputs=lambda *values: map(bfloat16, values),
)
wrong_formulas(Conv, stray_fused_relu=lambda op, *values: np.maximum(op.reference(*values), 0))
