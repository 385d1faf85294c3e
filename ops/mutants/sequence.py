"""Implementations of attention, the recurrent layers and the Fourier transforms."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opparity.ops.linear.einsum import Einsum
from opparity.ops.mutants import honest, mutant, wrong_attributes, wrong_inputs
from opparity.ops.mutants.arithmetic import tf32
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.operator import Arrays, as_list
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.fourier import Dft, Stft
from opparity.ops.sequence.recurrent import Gru, Lstm, Recurrent, Rnn
from opparity.ops.sequence.rotary import RotaryEmbedding
from opparity.ops.tensor import Array

ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "Sigmoid": lambda x, a, b: 0.5 + 0.5 * np.tanh(0.5 * x),
    "Tanh": lambda x, a, b: np.tanh(x),
    "Relu": lambda x, a, b: np.maximum(x, 0),
    "HardSigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "Softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "ScaledTanh": lambda x, a, b: a * np.tanh(b * x),
}


def stepped(
    op: Recurrent, d: int, x: Array, h: Array, c: Array, p: dict[str, Array]
) -> list[Array]:
    def f(at: int, x: Array) -> Array:
        name, alpha, beta = (*op.activations[d * len(op.usual) + at :], (op.usual[at], 0, 0))[0]
        return ACTIVATIONS[name](np.clip(x, -op.clip, op.clip) if op.clip else x, alpha, beta)

    own, other = np.split(p["b"], 2)
    if isinstance(op, Gru):
        wx, rh = (np.split(each, 3, 1) for each in (x @ p["w"].T + own, h @ p["r"].T + other))
        z, r = f(0, wx[0] + rh[0]), f(0, wx[1] + rh[1])
        first = (r * h) @ np.split(p["r"], 3)[2].T + np.split(other, 3)[2]
        n = f(1, wx[2] + (first if op.resets_first else r * rh[2]))
        return [n + z * (h - n), c]
    total = np.hstack([x, h]) @ np.hstack([p["w"], p["r"]]).T + (own + other)
    if not isinstance(op, Lstm):
        return [f(0, total), c]
    (i, o, forget, g), (pi, po, pf) = np.split(total, 4, 1), np.split(p["p"], 3)
    i = f(0, i + pi * c)
    c = (1 - i if op.coupled else f(0, forget + pf * c)) * c + i * f(1, g)
    return [f(0, o + po * c) * f(2, c), c]


@honest(Rnn, Gru, Lstm)
def with_joined_weights(op: Recurrent, x: Array, *others: Array) -> list[Array]:
    directions, rows, units = others[1].shape
    y = np.zeros((len(x), directions, x.shape[1], units), np.float32)
    p = {"b": np.zeros((directions, 2 * rows), "f4"), "p": np.zeros((directions, 3 * units), "f4")}
    p |= {"h": y[0], "c": y[0]} | dict(zip(op.roles[1:], others, strict=True))
    h, c, lengths = p["h"].copy(), p["c"].copy(), p.pop("l", np.full(x.shape[1], len(x)))
    for d, backwards in enumerate(op.backwards):
        for t in reversed(range(len(x))) if backwards else range(len(x)):
            new, on = stepped(op, d, x[t], h[d], c[d], {k: p[k][d] for k in p}), t < lengths
            y[t, d, on], h[d, on], c[d, on] = new[0][on], new[0][on], new[1][on]
    return [(y, h, c)[at] for at in op.gives]


@mutant(Rnn, Gru, Lstm)
def backward_outputs_not_turned(op: Recurrent, *values: Array) -> Arrays:
    y, *states = as_list(op.reference(*values))
    if op.gives[0] == 0 and op.backwards[-1]:
        y[:, -1] = y[::-1, -1].copy()
    return [y, *states]


@mutant(Rnn, Gru, Lstm)
def first_state_ignored(op: Recurrent, *values: Array) -> Arrays:
    return op.reference(*(x * (role not in op.states) for role, x in op.named(values).items()))


@mutant(Rnn, Gru, Lstm)
def lengths_ignored(op: Recurrent, *values: Array) -> Arrays:
    return replace(op, ragged=False).reference(*(x for x in values if x.dtype.kind == "f"))


@mutant(Lstm)
def peepholes_ignored(op: Lstm, *values: Array) -> Arrays:
    return op.reference(*(x * (role != "p") for role, x in op.named(values).items()))


@honest(Dft)
def term_by_term(op: Dft, x: Array) -> Array:
    n, x = op.length, np.moveaxis(x, op.axis, -2)
    signal = (x[..., 0] + 1j * x[..., 1:].sum(-1))[..., :n]
    if op.inverse and op.onesided:
        signal = np.concatenate([signal, signal[..., 1 : (n + 1) // 2][..., ::-1].conj()], -1)
    bins = n // 2 + 1 if op.onesided and not op.inverse else n
    angles = np.outer(range(signal.shape[-1]), range(bins)) % n * (2 * np.pi / n)
    turns = np.exp(1j * angles).astype(np.complex64)
    y = signal @ turns / n if op.inverse else signal @ turns.conj()
    return np.moveaxis(np.stack([y.real, y.imag][: 2 - op.is_real], -1), -2, op.axis)


@mutant(Dft, Stft)
def conjugated(op: Dft | Stft, *values: Array) -> Array:
    y = np.array(op.reference(*values))
    y[..., 1:] *= -1
    return y


@mutant(Dft)
def inverse_not_divided(op: Dft, x: Array) -> Array:
    return np.asarray(np.multiply(op.reference(x), op.length if op.inverse else 1))


@honest(Stft)
def frame_by_frame(op: Stft, x: Array, *window: Array) -> Array:
    frames = np.lib.stride_tricks.sliding_window_view(x, op.length, 1)[:, :: op.step]
    return term_by_term(op.dft, (frames * window[0] if window else frames).swapaxes(2, 3))


@honest(RotaryEmbedding)
def as_complex_numbers(op: RotaryEmbedding, x: Array, cos: Array, sin: Array) -> Array:
    y, count = x.copy(), cos.shape[2]
    a = np.arange(count) * (2 if op.interleaved else 1)
    b = a + (1 if op.interleaved else count)
    product = (x[..., a] + 1j * x[..., b]) * (cos + 1j * sin)[:, None]
    y[..., a], y[..., b] = product.real, product.imag
    return y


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
    return replace(op, offset=values[1].shape[2] - values[0].shape[2]).reference(*values)


@mutant(Attention)
def heads_grouped_by_turns(op: Attention, q: Array, k: Array, v: Array, *others: Array) -> Array:
    heads = np.arange(q.shape[1]) % k.shape[1]
    return op.reference(q, k[:, heads], v[:, heads], *others)


wrong_attributes(Rnn, Gru, Lstm, clip_ignored=lambda op: replace(op, clip=None))
wrong_attributes(
    Lstm,
    never_coupled=lambda op: replace(op, coupled=False),
    usual_activations=lambda op: replace(op, activations=()),
)
wrong_attributes(Gru, always_resets_last=lambda op: replace(op, resets_first=False))
wrong_attributes(RotaryEmbedding, never_interleaved=lambda op: RotaryEmbedding())
wrong_attributes(
    Attention,
    cap_ignored=lambda op: replace(op, softcap=0.0),
    window_one_longer=lambda op: op if op.before is None else replace(op, before=op.before + 1),
)
wrong_inputs(Stft, window_reversed=lambda x, *window: [x, *(each[::-1] for each in window)])
wrong_inputs(
    Attention,
    Einsum,
    RmsNorm,
    RotaryEmbedding,
    ten_bit_operand=lambda x, *others: [tf32(x), *others],
)
wrong_inputs(RotaryEmbedding, turned_backwards=lambda x, cos, sin: [x, cos, -sin])
