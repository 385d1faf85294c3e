"""Recurrent layers and Fourier transforms."""

import dataclasses
from typing import get_args

from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.node import Reading, View, converts
from opparity.ops.reshaping import Permute
from opparity.ops.sequence.fourier import Dft, Stft
from opparity.ops.sequence.recurrent import Direction, Gru, Lstm, Recurrent, Rnn

LENGTHS = 4
ACTIVATIONS = {"RNN": ("tanh",), "GRU": ("sigmoid", "tanh"), "LSTM": ("sigmoid", "tanh", "tanh")}


def cell(n: View, directions: int) -> Recurrent:
    usual = ACTIVATIONS[n.type] * directions
    # RNN's default names one for each of two directions, however many there are.
    stated = tuple(name.lower() for name in n.get("activations", usual))[: len(usual)]
    n.ignore("activation_alpha", "activation_beta")  # none of these activations takes one
    if n.type == "RNN" and set(stated) == {"relu"}:
        return Rnn(activation="relu")
    need(stated == usual, "opparity has no recurrent cell with these activations")
    need(not n.get("input_forget"), "opparity does not couple the input and forget gates")
    if n.type == "GRU":
        return Gru(resets_first=not n.get("linear_before_reset"))
    return Rnn() if n.type == "RNN" else Lstm(peepholes=7 in n.present)


@converts(*ACTIVATIONS)
def recurrent(n: View) -> Reading:
    direction, is_batch_first = n.get("direction"), bool(n.get("layout"))
    need(direction in get_args(Direction), f"ONNX has no direction named {direction!r}")
    need(n.rank == len(n.shape(2)) == 3, "its operands are not of rank 3")
    need(n.get("hidden_size") in (None, n.shape(2)[2]), "its hidden_size is not that of R")
    if LENGTHS in n.present:
        is_full = (n.array(LENGTHS) == n.shape()[is_batch_first]).all()
        need(is_full, "opparity has no sequences of unequal lengths")
    op = cell(n, 1 + (direction == "bidirectional"))
    states = [at for at in (5, 6) if at in n.present]
    need(len(states) in (0, len(op.states)), "opparity takes both first states or neither")
    gives = tuple(at for at in range(3) if n.uses(at) or (at == 0 and is_batch_first)) or (0,)
    op = dataclasses.replace(
        op, direction=direction, bias=3 in n.present, initial=bool(states), gives=gives
    )
    taken = [at for at in n.present if at != LENGTHS]
    if not is_batch_first:
        return Reading(op, taken, gives)
    c, swap = Composition(n), Permute((1, 0, 2))
    inputs = [c.operand(at).then(swap) if at in (0, *states) else c.operand(at) for at in taken]
    made = dict(zip(gives, c.sketch.step(op, *inputs), strict=True))
    turned = {at: y.then(swap if at else Permute((2, 0, 1, 3))) for at, y in made.items()}
    return c.reading(*(turned.get(at, inputs[0]) for at in range(3)))


@converts("DFT")
def dft(n: View) -> Reading:
    axis = n.axis(n.number("axis", -2))
    inverse, onesided, extent = bool(n.get("inverse")), bool(n.get("onesided")), n.shape()[axis]
    length = n.number("dft_length", 2 * extent - 2 if inverse and onesided else extent)
    return Reading(Dft(axis, length, inverse, onesided))


@converts("STFT")
def stft(n: View) -> Reading:
    taken = [at for at in (0, 2) if at in n.present]
    need(n.rank == 3, "its signal is not of rank 3")
    length = n.number("frame_length", (*n.shape(2), 0)[0] if 2 in taken else n.shape()[1])
    return Reading(Stft(length, n.number("frame_step"), bool(n.get("onesided"))), taken)
