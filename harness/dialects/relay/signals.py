"""Fourier transforms in Relay, which has no recurrent layers."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.harness.dialects.relay.spatial import WITHOUT_CSE, leave_out_cse
from opparity.ops.sequence.fourier import Dft, Stft


@DIALECT.lowers(Dft, spellings=[WITHOUT_CSE])
def dft(b: RelayBuilder, op: Dft, x: Symbol) -> Symbol:
    """Relay's own is complex and two-sided, along the whole last axis."""
    if op.onesided or op.length != b.shape[op.axis]:
        raise Decompose
    leave_out_cse(b)
    last = len(b.shape) - 2
    order = [{op.axis: last, last: op.axis}.get(axis, axis) for axis in range(last + 2)]
    x = b.relay.transpose(x, order)
    parts = [b.relay.take(x, b.number(at, "int32"), -1) for at in range(b.shape[-1])]
    y = b.relay.dft(parts[0], parts[1] if parts[1:] else b.relay.zeros_like(parts[0]), op.inverse)
    return b.relay.transpose(b.relay.stack([y[0], y[1]], -1), order)


@DIALECT.lowers(Stft, spellings=[WITHOUT_CSE])
def stft(b: RelayBuilder, op: Stft, x: Symbol, window: Symbol | None = None) -> Symbol:
    if b.shape[2] == 2:
        raise Decompose
    leave_out_cse(b)
    window = window or b.filled(1, (op.length,))
    signal = b.relay.squeeze(x, [2])
    y = b.relay.stft(signal, op.length, op.step, op.length, window, False, op.onesided)
    return b.relay.transpose(y, (0, 2, 1, 3))
