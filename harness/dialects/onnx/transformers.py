"""Attention, and the layers around it."""

import numpy as np

from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.onnx.builder import DEFAULTS, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.ops.linear.einsum import Einsum
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.rotary import RotaryEmbedding

PACKED = "packed_heads"
"""Operands of rank 3, whose last axis holds one head after another."""
BY_POSITION = "position_ids"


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
