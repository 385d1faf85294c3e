"""Implementations of attention, and of the layers around it."""

import dataclasses
import math

import numpy as np

from opparity.ops.linear.einsum import Einsum
from opparity.ops.mutants import honest, mutant
from opparity.ops.mutants.arithmetic import tf32, total
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.operator import Arrays, Operator
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.rotary import RotaryEmbedding
from opparity.ops.tensor import Array


@mutant(Attention, Einsum, RmsNorm, RotaryEmbedding)
def ten_bit_operand(op: Operator, x: Array, *others: Array) -> Arrays:
    return op.reference(tf32(x), *others)


@honest(Einsum)
def one_loop_for_all_labels(op: Einsum, *operands: Array) -> Array:
    return np.asarray(np.einsum(op.equation, *operands))


@mutant(Einsum)
def last_two_labels_swapped(op: Einsum, *operands: Array) -> Array:
    y = op.reference(*operands)
    return y.swapaxes(-1, -2).reshape(y.shape) if y.ndim > 1 else y


@honest(RmsNorm)
def times_the_reciprocal_root(op: RmsNorm, x: Array, *scale: Array) -> Array:
    mean = total(x * x, tuple(range(op.axis, x.ndim))) * (1 / math.prod(x.shape[op.axis :]))
    return np.asarray(x * ((scale[0] if scale else 1) * (mean + op.epsilon) ** -0.5))


@mutant(RmsNorm)
def epsilon_outside_the_root(op: RmsNorm, x: Array, *scale: Array) -> Array:
    root = np.sqrt(np.square(x).mean(tuple(range(op.axis, x.ndim)), keepdims=True))
    return np.asarray(x / (root + op.epsilon) * (scale[0] if scale else 1))


@mutant(RmsNorm)
def last_axis_only(op: RmsNorm, x: Array, *scale: Array) -> Array:
    return RmsNorm(x.ndim - 1, op.epsilon).reference(x, *scale)


@honest(RotaryEmbedding)
def as_complex_numbers(op: RotaryEmbedding, x: Array, cos: Array, sin: Array) -> Array:
    y, count = x.copy(), cos.shape[2]
    a = np.arange(count) * (2 if op.interleaved else 1)
    b = a + (1 if op.interleaved else count)
    product = (x[..., a] + 1j * x[..., b]) * (cos + 1j * sin)[:, None]
    y[..., a], y[..., b] = product.real, product.imag
    return y


@mutant(RotaryEmbedding)
def turned_backwards(op: RotaryEmbedding, x: Array, cos: Array, sin: Array) -> Array:
    return op.reference(x, cos, -sin)


@mutant(RotaryEmbedding)
def never_interleaved(op: RotaryEmbedding, *values: Array) -> Array:
    return RotaryEmbedding().reference(*values)


def scores_and_values(op: Attention, values: tuple[Array, ...]) -> tuple[Array, Array]:
    q, k, v = values[:3]
    heads, root = np.arange(q.shape[1]) * k.shape[1] // q.shape[1], op.factor(q.shape[3]) ** 0.5
    scores = (q * root) @ (k[:, heads] * root).swapaxes(2, 3)
    if op.softcap:
        scores = np.tanh(scores * (1 / op.softcap)) * op.softcap
    return scores + op.bias(values).astype(q.dtype), v[:, heads]


@honest(Attention)
def key_by_key(op: Attention, *values: Array) -> Array:
    """As flash attention does: what has been summed is rescaled whenever the maximum rises."""
    scores, v = scores_and_values(op, values)
    top = np.full_like(scores[..., :1], -1e30)
    weights = y = np.zeros_like(top)
    for key in range(v.shape[2]):
        score = scores[..., key, None]
        before, top = top, np.maximum(top, score)
        kept, new = np.exp(before - top), np.exp(score - top)
        weights, y = weights * kept + new, y * kept + new * v[:, :, key, None]
    return np.asarray(y / weights)


@mutant(Attention)
def maximum_not_subtracted(op: Attention, *values: Array) -> Array:
    scores, v = scores_and_values(op, values)
    return np.asarray(np.exp(scores) / np.exp(scores).sum(3, keepdims=True) @ v)


@mutant(Attention)
def causal_from_the_last_key(op: Attention, *values: Array) -> Array:
    return dataclasses.replace(op, offset=values[1].shape[2] - values[0].shape[2]).reference(
        *values
    )


@mutant(Attention)
def heads_grouped_by_turns(op: Attention, q: Array, k: Array, v: Array, *others: Array) -> Array:
    heads = np.arange(q.shape[1]) % k.shape[1]
    return op.reference(q, k[:, heads], v[:, heads], *others)


@mutant(Attention)
def cap_ignored(op: Attention, *values: Array) -> Array:
    return dataclasses.replace(op, softcap=0.0).reference(*values)
