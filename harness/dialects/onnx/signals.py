"""Recurrent layers and Fourier transforms."""

from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.onnx.builder import DEFAULTS, EXPANDED, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.ops.sequence.fourier import Dft, Stft
from opparity.ops.sequence.recurrent import PARAMETERS, Gru, Lstm, Recurrent, Rnn

OPERANDS = "xwrblhcp"
"""The roles of a recurrent node's operands."""


@DIALECT.lowers(Rnn, Gru, Lstm, spellings=[DEFAULTS], rare=True)
def recurrent(b: OnnxBuilder, op: Recurrent, *inputs: str) -> list[str]:
    if isinstance(op, Lstm) and not op.clips_cell:
        raise Decompose
    named, stated = op.named(inputs), op.activations
    rectified = ["Relu"] * len(op.backwards) * (op.usual == ("Relu",))
    alphas, betas = (
        [own[at] for name, *own in stated if at < len(PARAMETERS.get(name, ()))] for at in (0, 1)
    )
    outputs = b.node_of(
        max(op.gives) + 1,
        op.name.upper(),
        *(named.get(role, "") for role in OPERANDS[: OPERANDS.index(op.roles[-1]) + 1]),
        direction=op.direction,
        hidden_size=b.shape(named["r"])[2],
        linear_before_reset=int(not op.resets_first) if isinstance(op, Gru) else None,
        activations=[name for name, *_ in stated] or rectified or None,
        activation_alpha=alphas or None,
        activation_beta=betas or None,
        clip=op.clip,
        input_forget=1 if isinstance(op, Lstm) and op.coupled else None,
    )
    return [outputs[at] for at in op.gives]


@DIALECT.lowers(Dft, spellings=[DEFAULTS, EXPANDED, "opset17"])
def dft(b: OnnxBuilder, op: Dft, x: str) -> str:
    if b.expands():
        raise Decompose
    extent, flags = b.shape(x)[op.axis], {"inverse": int(op.inverse), "onesided": int(op.onesided)}
    is_implied = b.spelling == DEFAULTS and op.length == (2 * extent - 2 if op.is_real else extent)
    length = "" if is_implied else b.integers(op.length)
    if b.opset < 20:
        return b.node("DFT", x, length, axis=b.axis(op.axis), **flags)
    return b.node("DFT", x, length, b.integers(b.axis(op.axis)), **flags)


@DIALECT.lowers(Stft, spellings=[DEFAULTS, EXPANDED])
def stft(b: OnnxBuilder, op: Stft, x: str, window: str = "") -> str:
    if b.expands():
        raise Decompose
    length = [] if window and b.spelling == DEFAULTS else [b.integers(op.length)]
    return b.node("STFT", x, b.integers(op.step), window, *length, onesided=int(op.onesided))
