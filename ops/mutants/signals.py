"""Implementations of the recurrent layers and the Fourier transforms."""

from dataclasses import replace

import numpy as np

from opparity.ops.mutants import honest, mutant
from opparity.ops.operator import Arrays, as_list
from opparity.ops.sequence.fourier import Dft, Stft
from opparity.ops.sequence.recurrent import Gru, Lstm, Recurrent, Rnn
from opparity.ops.tensor import Array


def squashed(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def stepped(
    op: Recurrent, x: Array, h: Array, c: Array, p: dict[str, Array]
) -> tuple[Array, Array]:
    own, other = np.split(p["b"], 2)
    if isinstance(op, Gru):
        wx, rh = (np.split(each, 3, 1) for each in (x @ p["w"].T + own, h @ p["r"].T + other))
        z, r = squashed(wx[0] + rh[0]), squashed(wx[1] + rh[1])
        first = (r * h) @ np.split(p["r"], 3)[2].T + np.split(other, 3)[2]
        n = np.tanh(wx[2] + (first if op.resets_first else r * rh[2]))
        return n + z * (h - n), c
    total = np.hstack([x, h]) @ np.hstack([p["w"], p["r"]]).T + (own + other)
    if isinstance(op, Rnn):
        return np.tanh(total) if op.activation == "tanh" else np.maximum(total, 0), c
    (i, o, f, g), (pi, po, pf) = np.split(total, 4, 1), np.split(p["p"], 3)
    c = squashed(f + pf * c) * c + squashed(i + pi * c) * np.tanh(g)
    return squashed(o + po * c) * np.tanh(c), c


@honest(Rnn, Gru, Lstm)
def with_joined_weights(op: Recurrent, x: Array, *others: Array) -> list[Array]:
    directions, rows, units = others[1].shape
    y = np.zeros((len(x), directions, x.shape[1], units), np.float32)
    p = {"b": np.zeros((directions, 2 * rows), "f4"), "p": np.zeros((directions, 3 * units), "f4")}
    p |= {"h": y[0], "c": y[0]} | dict(zip(op.roles[1:], others, strict=True))
    h, c = p["h"].copy(), p["c"].copy()
    for d, backwards in enumerate(op.backwards):
        for t in reversed(range(len(x))) if backwards else range(len(x)):
            h[d], c[d] = stepped(op, x[t], h[d], c[d], {role: p[role][d] for role in p})
            y[t, d] = h[d]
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


@mutant(Gru)
def always_resets_last(op: Gru, *values: Array) -> Arrays:
    return replace(op, resets_first=False).reference(*values)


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


@mutant(Stft)
def window_reversed(op: Stft, x: Array, *window: Array) -> Arrays:
    return op.reference(x, *(each[::-1] for each in window))
