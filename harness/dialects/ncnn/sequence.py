"""Recurrent layers, the spectrogram, attention and the layers around it."""

import numpy as np

from opparity.harness.dialects.dialect import Decompose, only_if
from opparity.harness.dialects.ncnn.axes import along, transposed
from opparity.harness.dialects.ncnn.builder import RAW_FLOAT32, Mat, Net
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.harness.formats.ncnn import DIRECTIONS
from opparity.ops.linear.einsum import Einsum
from opparity.ops.reductions.cumulative import CumSum
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.fourier import Stft
from opparity.ops.sequence.recurrent import Gru, Lstm, Recurrent, Rnn
from opparity.ops.sequence.rotary import RotaryEmbedding
from opparity.ops.tensor import Array

GATES = {"rnn": "h", "gru": "rzn", "lstm": "ifog"}
LABELS = "ijklmnopqrstuvwx"


def in_file_order(op: Recurrent, p: dict[str, Mat]) -> list[Array]:
    """W, the biases and R. Only the last gate of a GRU keeps its two biases apart."""
    directions, rows, units = p["r"].shape
    order = [op.gates.index(gate) for gate in GATES[op.name]]
    biases = p["b"].stored() if op.bias else np.zeros((directions, 2 * rows), np.float32)
    w, own, other, r = (
        each.reshape(directions, len(order), units, -1)[:, order]
        for each in (p["w"].stored(), biases[:, :rows], biases[:, rows:], p["r"].stored())
    )
    bias = own + other
    if isinstance(op, Gru):
        bias = np.concatenate([bias[:, :2], own[:, 2:], other[:, 2:]], 1)
    return [RAW_FLOAT32, w, RAW_FLOAT32, bias, RAW_FLOAT32, r]


def swapped(x: Mat) -> Mat:
    """Its first two axes. ncnn wants the batch in front."""
    shape = (x.shape[1], x.shape[0], *x.shape[2:])
    return x.view(*shape) if 1 in x.shape[:2] else transposed(x, (1, 0, *range(2, x.rank)))


@DIALECT.lowers(Rnn, Gru, Lstm)
def recurrent(net: Net, op: Recurrent, *inputs: Mat) -> list[Mat]:
    is_other = (isinstance(op, Gru) and op.resets_first) or (
        isinstance(op, Rnn) and op.activation != "tanh"
    )
    if is_other or "p" in op.roles:
        raise Decompose
    p = op.named(inputs)
    (steps, batch, _), (directions, _, units) = p["x"].shape, p["r"].shape
    states = [(batch, directions, units)] * len(op.states) * (op.gives != (0,))
    every, *last = net.fork(
        op.name.upper(),
        [swapped(p[role]) for role in "x" + op.states * op.initial],
        [(batch, steps, directions * units), *states],
        in_file_order(op, p),
        num_output=units,
        weight_data_size=p["w"].size,
        direction=DIRECTIONS.index(op.direction),
    )
    y = swapped(every.view(batch, steps * directions, units)).view(steps, directions, batch, units)
    return [swapped(last[at - 1]) if at else y for at in op.gives]


@DIALECT.lowers(Stft)
def stft(net: Net, op: Stft, x: Mat, *window: Mat) -> Mat:
    if window or x.shape[2] == 2:
        raise Decompose  # the layer makes its own window
    batch, frames, bins, _ = net.case.outputs[0].shape
    fields = {"n_fft": op.length, "hoplen": op.step, "center": 0, "onesided": op.onesided}
    y = net.layer("Spectrogram", [x.view(*x.shape[:2])], (batch, bins, frames, 2), **fields)
    return transposed(y, (0, 2, 1, 3))


@DIALECT.lowers(RotaryEmbedding)
def rotary_embedding(net: Net, op: RotaryEmbedding, x: Mat, cos: Mat, sin: Mat) -> Mat:
    if 2 * cos.shape[2] != x.shape[3]:
        raise Decompose
    return net.layer("RotaryEmbed", [x, cos, sin], x.shape, interleaved=op.interleaved)


@DIALECT.lowers(Attention)
def attention(net: Net, op: Attention, q: Mat, k: Mat, v: Mat, *others: Mat) -> Mat:
    masks = [mask.lifted(4) for mask in others]
    stretches = any(mask.shape[2:] != (q.shape[2], k.shape[2]) for mask in masks)
    if op != Attention(scale=op.scale, masked=op.masked) or stretches:
        raise Decompose
    shape = (*q.shape[:3], v.shape[3])
    return net.layer("SDPA", [q, k, v, *masks], shape, attn_mask=op.masked, scale=op.scale or 0.0)


@DIALECT.lowers(CumSum)
def cumsum(net: Net, op: CumSum, x: Mat) -> Mat:
    only_if(not op.exclusive and not op.reverse, "CumulativeSum is neither exclusive nor reversed")
    view, place = along(x, op.axis)
    return view.then("CumulativeSum", axis=net.mat_axis(place, view.rank)).view(*x.shape)


@DIALECT.lowers(Einsum)
def einsum(net: Net, op: Einsum, *operands: Mat) -> Mat:
    """The layer wants the output's labels to be i, j, k and l, and the summed ones to follow."""
    terms, output = op.labels([x.rank for x in operands])
    if not all(1 <= len(term) <= 4 for term in (*terms, output)):
        raise Decompose
    renamed = dict(zip(dict.fromkeys(output + "".join(terms)), LABELS, strict=False))
    equation = [ord(renamed.get(c, c)) for c in f"{','.join(terms)}->{output}"]
    shape, views = net.case.outputs[0].shape, [x.view(1, *x.shape) for x in operands]
    return net.layer("Einsum", views, (1, *shape), equation=equation).view(*shape)
