"""Attention, recurrent layers and Fourier transforms."""

import math

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.torch.builder import DIALECT, TorchBuilder
from opparity.ops.linear.einsum import Einsum
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.fourier import Dft, Stft
from opparity.ops.sequence.recurrent import Gru, Lstm, Recurrent, Rnn

GATES = {"rnn": "h", "gru": "rzn", "lstm": "ifgo"}


@DIALECT.lowers(RmsNorm)
def rms_norm(b: TorchBuilder, op: RmsNorm, x: Symbol, *scale: Symbol) -> Symbol:
    return b.F.rms_norm(x, b.shape[op.axis :], *scale, eps=op.epsilon)


@DIALECT.lowers(Attention)
def attention(b: TorchBuilder, op: Attention, *operands: Symbol) -> Symbol:
    if op.gives != "output" or op.padded:
        raise Decompose
    is_causal = op.after == 0 and not op.masked
    if op != Attention(scale=op.scale, masked=op.masked, after=0 if is_causal else None):
        return written_out(b, op, *operands)
    if op.masked and b.case.inputs[3].rank == 1:
        operands = (*operands[:3], operands[3].unsqueeze(0))
    grouped = op.facts(b.case.inputs)["grouped"]
    return b.F.scaled_dot_product_attention(
        *operands, is_causal=is_causal, scale=op.scale, enable_gqa=grouped
    )


def written_out(b: TorchBuilder, op: Attention, q: Symbol, *others: Symbol) -> Symbol:
    """Unlike the decomposition, this keeps all digits of the scale if it is run in float64."""
    b.compose()
    (_, heads, queries, width), (_, groups, keys, _) = b.shape, b.case.inputs[1].shape
    k, v = (x.repeat_interleave(heads // groups, 1) for x in others[:2])
    scores = q.matmul(k.transpose(2, 3)) * op.factor(width)
    if op.softcap:
        scores = (scores / op.softcap).tanh() * op.softcap
    if op.masked:
        is_bool = b.case.inputs[3].dtype == "bool"
        scores = scores.where(others[2], -math.inf) if is_bool else scores + others[2]
    seen = q.new_ones((queries, keys)).bool()
    seen = seen if op.after is None else seen.tril(op.offset + op.after)
    seen = seen if op.before is None else seen.triu(op.offset - op.before)
    return scores.where(seen, -math.inf).softmax(3).matmul(v)


@DIALECT.lowers(Rnn, Gru, Lstm)
def recurrent(b: TorchBuilder, op: Recurrent, *inputs: Symbol) -> list[Symbol]:
    """The function that PyTorch's module of one layer calls."""
    if "p" in op.roles or (isinstance(op, Gru) and op.resets_first):
        raise Decompose
    p, directions, units = op.named(inputs), len(op.backwards), b.case.inputs[2].shape[2]
    parameters = []
    for d in range(directions):
        biases = [p["b"][d].chunk(2)[half] for half in range(2 * op.bias)]
        for each in (p["w"][d], p["r"][d], *biases):
            gates = each.split(units)
            parameters.append(b.torch.cat([gates[op.gates.index(g)] for g in GATES[op.name]]))
    x, is_turned = p["x"], op.direction == "reverse"
    if is_turned:
        b.compose()
        x = x.flip(0)
    state = [p.get(role) or x.new_zeros((directions, b.shape[1], units)) for role in op.states]
    name = f"rnn_{op.activation}" if isinstance(op, Rnn) else op.name
    first = state if isinstance(op, Lstm) else state[0]
    made = b.name(f"torch.{name}")(
        x, first, parameters, op.bias, 1, 0.0, False, directions > 1, False
    )
    every = (made[0].flip(0) if is_turned else made[0]).unflatten(2, (directions, units))
    return [made[at] if at else every.transpose(1, 2) for at in op.gives]


def signal(b: TorchBuilder, x: Symbol) -> Symbol:
    return b.torch.view_as_complex(x.contiguous()) if b.shape[-1] == 2 else x.squeeze(-1)


@DIALECT.lowers(Dft)
def dft(b: TorchBuilder, op: Dft, x: Symbol) -> Symbol:
    function = b.name(f"torch.fft.{'i' * op.inverse}{'r' * op.onesided}fft")
    y = function(signal(b, x), op.length, b.axis(op.axis, len(b.shape) - 1))
    return y.unsqueeze(-1) if op.is_real else b.torch.view_as_real(y.resolve_conj())


@DIALECT.lowers(Stft)
def stft(b: TorchBuilder, op: Stft, x: Symbol, window: Symbol | None = None) -> Symbol:
    options = {"window": window, "center": False, "onesided": op.onesided, "return_complex": True}
    y = b.torch.stft(signal(b, x), op.length, op.step, **options)
    return b.torch.view_as_real(y).transpose(1, 2)


DIALECT.says(Einsum, lambda b, op, *operands: b.torch.einsum(op.equation, *operands))
