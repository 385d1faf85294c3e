"""Recurrent layers and Fourier transforms."""

import dataclasses
from typing import Any, get_args

import numpy as np

from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.node import CaseInput, Reading, View, converts
from opparity.harness.readers.onnx_model.values import dtype_of
from opparity.ops.reshaping import Permute
from opparity.ops.sequence.fourier import Dft, Stft
from opparity.ops.sequence.recurrent import (
    ACTIVATIONS,
    PARAMETERS,
    Activation,
    Direction,
    Gru,
    Lstm,
    Recurrent,
    Rnn,
)
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.elementary import Cos

LENGTHS = 4
BLACKMAN = (0.42, -0.5, 0.08)
NAMES = {name.lower(): name for name in ACTIVATIONS}


def activations(n: View, usual: tuple[str, ...]) -> tuple[Activation, ...]:
    """Empty if they are the usual ones. Each takes the next alpha and beta, if it has any."""
    # RNN's default names one for each of two directions, however many there are.
    names = tuple(NAMES.get(name.lower(), name) for name in n.get("activations", usual))
    names, found = names[: len(usual)], []
    given = [iter(n.get(f"activation_{letter}", ())) for letter in ("alpha", "beta")]
    for name in names:
        own: list[Any] = [
            next(*pair) for pair in zip(given, PARAMETERS.get(name, ()), strict=False)
        ]
        need(None not in own, f"ONNX has no default for the parameters of {name}")
        alpha, beta, *_ = *own, 0.0, 0.0
        found.append((name, alpha, beta))
    is_spare = not PARAMETERS.keys().isdisjoint(names) and any(map(list, given))
    n.leaves_open(is_spare, "ONNX does not say which activations its spare parameters are for")
    return () if names == usual else tuple(found)


def cell(n: View, direction: Direction) -> Recurrent:
    op: Recurrent = Rnn(direction)
    if n.type == "GRU":
        op = Gru(direction, resets_first=not n.get("linear_before_reset"))
    elif n.type == "LSTM":
        op = Lstm(direction, peepholes=7 in n.present, coupled=bool(n.get("input_forget")))
    elif {name.lower() for name in n.get("activations")} == {"relu"}:
        op = Rnn(direction, activation="relu")
    stated = activations(n, op.usual * len(op.backwards))
    return dataclasses.replace(op, clip=n.get("clip"), activations=stated, bias=3 in n.present)


@converts("RNN", "GRU", "LSTM")
def recurrent(n: View) -> Reading:
    direction, is_batch_first = n.get("direction"), bool(n.get("layout"))
    need(direction in get_args(Direction), f"ONNX has no direction named {direction!r}")
    need(n.rank == len(n.shape(2)) == 3, "its operands are not of rank 3")
    need(n.get("hidden_size") in (None, n.shape(2)[2]), "its hidden_size is not that of R")
    lengths = n.value(LENGTHS).array if LENGTHS in n.present else n.shape()[is_batch_first]
    ragged = not np.all(lengths == n.shape()[is_batch_first])
    op, states = cell(n, direction), [at for at in (5, 6) if at in n.present]
    is_partial = 0 < len(states) < len(op.states)
    is_composed = is_batch_first or is_partial
    gives = tuple(at for at in range(3) if n.uses(at) or (at == 0 and is_composed)) or (0,)
    op = dataclasses.replace(op, initial=bool(states), gives=gives, ragged=ragged)
    taken = [at for at in n.present if ragged or at != LENGTHS]
    if not is_composed:
        return Reading(op, taken, gives)
    c, swap = Composition(n), Permute((1, 0, 2))
    turned = (0, *states) if is_batch_first else ()
    inputs = {at: c.operand(at).then(swap) if at in turned else c.operand(at) for at in taken}
    if is_partial:
        first = inputs[states[0]].tensor
        inputs = (
            dict.fromkeys((5, 6), c.sketch.constant(np.zeros(first.shape), first.dtype)) | inputs
        )
    made = dict(
        zip(gives, c.sketch.step(op, *map(inputs.__getitem__, sorted(inputs))), strict=True)
    )
    if is_batch_first:
        made = {at: y.then(swap if at else Permute((2, 0, 1, 3))) for at, y in made.items()}
    return c.reading(*(made.get(at, inputs[0]) for at in range(3)))


@converts("DFT")
def dft(n: View) -> Reading:
    axis = n.axis(n.number("axis", -2))
    inverse, onesided, extent = bool(n.get("inverse")), bool(n.get("onesided")), n.shape()[axis]
    length = n.number("dft_length", 2 * extent - 2 if inverse and onesided else extent)
    return Reading(Dft(axis, length, inverse, onesided))


@converts("STFT")
def stft(n: View) -> Reading:
    need(n.rank in (2, 3), "its signal has neither rank 2 nor rank 3")
    # Exporters leave out the last axis of a real signal, and runtimes take that.
    taken: list[int | CaseInput] = [CaseInput(0, (*n.shape(), 1)[:3]), *{2} & set(n.present)]
    length = n.number("frame_length", (*n.shape(2), 0)[0] if 2 in taken else n.shape()[1])
    return Reading(Stft(length, n.number("frame_step"), bool(n.get("onesided"))), taken)


@converts("HannWindow", "HammingWindow", "BlackmanWindow")
def window(n: View) -> Reading:
    """A weighted sum of the cosines of 0, 1 and 2 turns."""
    size, c = n.number("size"), Composition(n)
    period = size - (not n.get("periodic"))
    need(period > 0 and size <= 2**16, "it is tested on 2 to 65,536 values")
    hamming = n.get("alpha", 25 / 46), -n.get("beta", 21 / 46)
    first, *others = {"HannWindow": (0.5, -0.5), "HammingWindow": hamming}.get(n.type, BLACKMAN)
    angles = c.sketch.constant(np.arange(size)) * (2 * np.pi) / period
    terms = [(angles * turns).then(Cos()) * weight for turns, weight in enumerate(others, 1)]
    dtype = dtype_of(n.get("output_datatype"))
    return c.reading((sum(terms[1:], terms[0]) + first).then(Cast(dtype)))
