"""LSTM and Fourier transforms. On a CPU, MindSpore itself composes its other recurrent layers."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.mindspore.builder import DIALECT, MindSporeBuilder
from opparity.ops.sequence.fourier import Dft, Stft
from opparity.ops.sequence.recurrent import Lstm

GATES = "ifgo"


@DIALECT.lowers(Lstm)
def lstm(b: MindSporeBuilder, op: Lstm, *inputs: Symbol) -> list[Symbol]:
    """One primitive for each direction, as in nn.LSTM."""
    if op.peepholes:
        raise Decompose
    p, (_, batch, features), units = op.named(inputs), b.shape, b.case.inputs[2].shape[2]
    b.composed, runs = any(op.backwards), []
    for d, backwards in enumerate(op.backwards):
        stored = [p["w"][d], p["r"][d]]
        if op.bias:
            stored.append(b.reshape(p["b"][d], (2, -1)).sum(0))
        split = [b.reshape(each, (4, -1, 1, 1)) for each in stored]
        weights = b.ops.cat([each[op.gates.index(gate)] for each in split for gate in GATES])
        zeros = b.ops.zeros((1, batch, units), b.dtype(b.case.precision))
        state = [p[role][d].expand_dims(0) if op.initial else zeros for role in op.states]
        x = b.ops.flip(p["x"], (0,)) if backwards else p["x"]
        made = b.ops.LSTM(features, units, 1, op.bias, False, 0.0)(x, *state, weights)
        every = b.ops.flip(made[0], (0,)) if backwards else made[0]
        runs.append([every.expand_dims(1), made[1], made[2]])
    return [b.ops.cat([run[at] for run in runs], 0 if at else 1) for at in op.gives]


@DIALECT.lowers(Dft)
def dft(b: MindSporeBuilder, op: Dft, x: Symbol) -> Symbol:
    parts = b.ops.unstack(x, -1)
    signal = b.ops.Complex()(parts[0], parts[1]) if b.shape[-1] == 2 else parts[0]
    function = b.name(f"ops.{'i' * op.inverse}{'r' * op.onesided}fft")
    y = function(signal, op.length, b.axis(op.axis, len(b.shape) - 1))
    y = b.ops.stack([y] if op.is_real else [b.ops.real(y), b.ops.imag(y)], -1)
    # It has no narrow complex type, and so transforms a narrow signal in float32.
    return b.ops.cast(y, b.dtype(b.case.precision)) if b.case.is_narrow else y


@DIALECT.lowers(Stft)
def stft(b: MindSporeBuilder, op: Stft, x: Symbol, window: Symbol | None = None) -> Symbol:
    if b.shape[2] == 2:
        raise Decompose
    options = {"window": window, "center": False, "onesided": op.onesided}
    y = b.ops.stft(b.reshape(x, b.shape[:2]), op.length, op.step, **options)
    return b.ops.transpose(y, (0, 2, 1, 3))
