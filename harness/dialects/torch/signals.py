"""Recurrent layers and Fourier transforms."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.torch.builder import DIALECT, TorchBuilder
from opparity.ops.sequence.fourier import Dft, Stft
from opparity.ops.sequence.recurrent import Gru, Lstm, Recurrent, Rnn

GATES = {"rnn": "h", "gru": "rzn", "lstm": "ifgo"}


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
