"""Recurrent layers, Fourier transforms, attention and the layers around it."""

import numpy as np

from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.onnx.builder import DEFAULTS, EXPANDED, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.ops.linear.einsum import Einsum
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.fourier import Dft, Stft
from opparity.ops.sequence.recurrent import PARAMETERS, Gru, Lstm, Recurrent, Rnn
from opparity.ops.sequence.rotary import RotaryEmbedding

OPERANDS = "xwrblhcp"
"""The roles of a recurrent node's operands."""
PACKED = "packed_heads"
"""Operands of rank 3, whose last axis holds one head after another."""
BY_POSITION = "position_ids"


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


def packed(b: OnnxBuilder, x: str) -> str:
    return b.reshape(b.node("Transpose", x, perm=(0, 2, 1, 3)), (0, 0, -1))


def unpacked(b: OnnxBuilder, y: str) -> str:
    batch, heads, length, width = b.case.outputs[0].shape
    return b.node("Transpose", b.reshape(y, (batch, length, heads, width)), perm=(0, 2, 1, 3))


@DIALECT.lowers(RmsNorm, spellings=[DEFAULTS])
def rms_norm(b: OnnxBuilder, op: RmsNorm, x: str, *scale: str) -> str:
    factor = scale[0] if scale else b.constant(np.ones(b.shape(x)[op.axis :]))
    axis = b.last_by_default(op.axis, len(b.shape(x)))
    return b.node("RMSNormalization", x, factor, axis=axis, epsilon=op.epsilon)


@DIALECT.lowers(RotaryEmbedding, spellings=[PACKED, BY_POSITION])
def rotary_embedding(b: OnnxBuilder, op: RotaryEmbedding, x: str, *angles: str) -> str:
    (batch, heads, length, width), count = b.shape(x), b.shape(angles[0])[2]
    if width % 2:  # the node takes only heads of even size
        raise Decompose
    options = {
        "interleaved": int(op.interleaved),
        "rotary_embedding_dim": None if 2 * count == width else 2 * count,
    }
    if b.spelling == BY_POSITION:
        positions = b.constant(np.arange(batch * length).reshape(batch, length), "int64")
        angles = (*(b.laid_out(each, (batch * length, count)) for each in angles), positions)
    if b.spelling == PACKED:
        return unpacked(
            b, b.node("RotaryEmbedding", packed(b, x), *angles, num_heads=heads, **options)
        )
    return b.node("RotaryEmbedding", x, *angles, **options)


@DIALECT.lowers(Attention, spellings=[PACKED])
def attention(b: OnnxBuilder, op: Attention, *operands: str) -> str:
    (q, k, v), (mask, counts) = operands[:3], op.optional(operands)
    keys, has_window = b.shape(k)[2], op.before is not None or bool(op.after)
    # ONNX pads a mask's last axis, and does not stretch it. An offset is the length of a cache.
    if op.gives != "output" or (mask and b.shape(mask)[-1] != keys) or op.offset >= keys:
        raise Decompose
    b.require_opset(25 if has_window else 24 if counts else 23, "this form of Attention")
    options = {
        "scale": op.scale,
        "softcap": op.softcap or None,
        "is_causal": 1 if op.after == 0 else None,
        "left_window_size": op.before,
        "right_window_size": op.after or None,
    }
    others = [mask or "", "", "", counts] if counts else [mask] if mask else []
    if op.offset and not counts:
        sizes = b.integers((op.offset, keys - op.offset))
        (past_k, k), (past_v, v) = (b.node_of(2, "Split", x, sizes, axis=2) for x in (k, v))
        return b.node_of(3, "Attention", q, k, v, mask or "", past_k, past_v, **options)[0]
    if b.spelling != PACKED:
        return b.node("Attention", q, k, v, *others, **options)
    options |= {"q_num_heads": b.shape(q)[1], "kv_num_heads": b.shape(k)[1]}
    return unpacked(b, b.node("Attention", *(packed(b, x) for x in (q, k, v)), *others, **options))


DIALECT.says(Einsum, lambda b, op, *operands: b.node("Einsum", *operands, equation=op.equation))
