"""Spellings that reach ONNX Runtime's own kernels. What they put around a kernel is exact."""

import math
from typing import Any

import numpy as np

from opparity.harness.dialects.dialect import only_if
from opparity.harness.dialects.onnx.builder import OnnxBuilder
from opparity.harness.dialects.onnx.convolution import geometry
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.dialects.onnx.normalisation import affine
from opparity.harness.dialects.onnx.sequence import packed, unpacked
from opparity.harness.dialects.trial import CONTRIB
from opparity.harness.formats.onnx import CONTRIBUTED
from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import Matmul
from opparity.ops.norms.per_sample import LayerNorm
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.rotary import RotaryEmbedding
from opparity.ops.unary.gaussian import GELU

SKIP, EMBED, PACKED, PROJECTED, GROUPED = (
    f"{CONTRIB}_{name}" for name in ("skip", "embed", "packed", "projected", "grouped")
)


def own(b: OnnxBuilder, kind: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
    return b.node_of(outputs, f"{CONTRIBUTED}.{kind}", *inputs, **attributes)[0]


@DIALECT.spells(GELU, CONTRIB)
def gelu(b: OnnxBuilder, op: GELU, x: str) -> str:
    return own(b, "FastGelu" if op.approximate == "tanh" else "Gelu", x)


@DIALECT.spells(Matmul, CONTRIB)
def matmul(b: OnnxBuilder, op: Matmul, *operands: str) -> str:
    only_if(b.case.inputs[0].is_float)
    return own(b, "FusedMatMul", *operands, transA=int(op.transpose_a), transB=int(op.transpose_b))


@DIALECT.spells(Conv, CONTRIB)
def conv(b: OnnxBuilder, op: Conv, x: str, weight: str, *bias: str) -> str:
    only_if(b.case.inputs[0].dtype == "float32")  # it has a kernel for float32 alone
    return own(b, "FusedConv", x, weight, *bias, pads=op.pads, **geometry(b, op, weight))


def terms(b: OnnxBuilder, x: str, *shape: int) -> list[str]:
    """2x and -x, for a kernel that adds two operands up."""
    return [b.reshape(b.apply("Mul", x, factor), shape) for factor in (2, -1)]


@DIALECT.spells(RmsNorm, CONTRIB, SKIP)
def rms_norm(b: OnnxBuilder, op: RmsNorm, x: str, *given: str) -> str:
    shape, kind = b.shape(x), "SimplifiedLayerNormalization"
    scale = given[0] if given else b.constant(np.ones(shape[op.axis :]))
    if b.spelling != SKIP:
        return own(b, kind, x, scale, axis=op.axis, epsilon=op.epsilon)
    rows = terms(b, x, 1, -1, math.prod(shape[op.axis :]))
    return b.reshape(
        own(b, f"Skip{kind}", *rows, b.reshape(scale, [-1]), epsilon=op.epsilon), shape
    )


@DIALECT.spells(LayerNorm, SKIP, EMBED)
def layer_norm(b: OnnxBuilder, op: LayerNorm, x: str, *given: str) -> str:
    rows, _, width, _ = op.grouped(b.shape(x))
    weights = [b.reshape(each, [width]) for each in affine(b, op, x, given)]
    if b.spelling == SKIP:
        kind, operands = "Skip", [*terms(b, x, 1, rows, width), *weights]
    else:
        only_if(b.case.precision != "bfloat16")  # its schema has none
        ids = b.constant([range(rows)], "int32")
        kind, operands = "Embed", [ids, "", *terms(b, x, rows, width), "", *weights]
    y = own(
        b, f"{kind}LayerNormalization", *operands, outputs=1 + (kind == "Embed"), epsilon=op.epsilon
    )
    return b.reshape(y, b.shape(x))


@DIALECT.spells(RotaryEmbedding, CONTRIB, PACKED)
def rotary_embedding(b: OnnxBuilder, op: RotaryEmbedding, x: str, *angles: str) -> str:
    (batch, heads, length, _), count = b.shape(x), b.shape(angles[0])[2]
    positions = b.constant(np.arange(batch * length).reshape(batch, length), "int64")
    others = positions, *(b.laid_out(each, (batch * length, count)) for each in angles)
    options = {"interleaved": int(op.interleaved), "rotary_embedding_dim": 2 * count}
    x = packed(b, x) if b.spelling == PACKED else x
    y = own(b, "RotaryEmbedding", x, *others, num_heads=heads, **options)
    return unpacked(b, y) if b.spelling == PACKED else y


def cut(b: OnnxBuilder, x: str, start: int, end: int, axis: int = 2) -> str:
    return b.node("Slice", x, *(b.integers([each]) for each in (start, end, axis)))


def masks(b: OnnxBuilder, mask: str | None, q: str, k: str) -> tuple[str, str]:
    """A mask of integers, and a bias for the scores. Neither may broadcast along the queries."""
    if mask is None:
        return "", ""
    batch, _, *rest = scores = (*b.shape(q)[:3], b.shape(k)[2])
    if b.case.inputs[3].is_float:
        return "", b.node("Expand", mask, b.integers([1, 1, *rest]))
    only_if(b.shape(mask)[-3:-2] in ((), (1,)))
    whole = b.node("Expand", b.cast(mask, "int32"), b.integers([batch, 1, *rest]))
    return b.reshape(whole, [batch, *scores[2:]]), ""


@DIALECT.spells(Attention, CONTRIB, PROJECTED)
def multi_head_attention(b: OnnxBuilder, op: Attention, *operands: str) -> str:
    (q, k, v), (mask, counts) = operands[:3], op.optional(operands)
    (_, heads, length, width), (_, groups, keys, depth) = b.shape(q), b.shape(v)
    only_if(op.gives == "output" and heads == groups and not op.softcap and op.before is None)
    only_if(op.after is None or (op.after, op.offset + length, counts) == (0, keys, None))
    seen, bias = masks(b, mask, q, k)
    only_if(not (seen and counts))
    seen = b.cast(counts, "int32") if counts else seen
    options: Any = {"num_heads": heads, "scale": op.scale, "unidirectional": int(op.after == 0)}
    held = keys - length if op.after == 0 or b.spelling == PROJECTED else 0
    only_if(held == 0 or (held > 0 and width == depth))
    past = [cut(b, x, 0, held) for x in (k, v) if held]
    new = [packed(b, q), *(packed(b, cut(b, x, held, keys)) for x in (k, v))]
    if b.spelling != PROJECTED:
        others = ["", seen, bias, *past]
        return unpacked(b, own(b, "MultiHeadAttention", *new, *others, outputs=3, **options))
    only_if(b.is_alone and not (past and bias))
    # The projection is the identity, whose zeros would spread a NaN. Laying the operands out
    # keeps the program from being fed again without this test.
    is_finite = all(np.isfinite(b.arrays[b.laid_out(x, b.shape(x))]).all() for x in (q, k, v))
    only_if(is_finite, "the projection of com.microsoft.Attention would spread a NaN")
    sizes = [heads * width, heads * width, heads * depth]
    stored = b.constant(np.eye(sum(sizes))), b.constant(np.zeros(sum(sizes)))
    state = (
        b.node("Concat", *(b.with_axes("Unsqueeze", x, [0]) for x in past), axis=0) if past else ""
    )
    operands = b.node("Concat", *new, axis=2), *stored, seen, state, bias
    y = own(b, "Attention", *operands, outputs=1 + bool(past), qkv_hidden_sizes=sizes, **options)
    return unpacked(b, y)


@DIALECT.spells(Attention, GROUPED, PACKED)
def group_query_attention(b: OnnxBuilder, op: Attention, *operands: str) -> str:
    """With counts of real keys, the past is a buffer with rows to spare."""
    (q, k, v), (mask, counts) = operands[:3], op.optional(operands)
    (batch, heads, length, width), (_, groups, keys, depth) = b.shape(q), b.shape(v)
    only_if(op.gives == "output" and op.after == 0 and (counts or op.offset + length == keys))
    # With a past, it takes either one sample or one token.
    only_if(keys == length or (keys > length and 1 in (batch, length)))
    seen, bias = masks(b, mask, q, k)
    only_if(not seen)
    size = -(-max(width, depth) // 16) * 16  # its heads come in whole vectors
    q, k, v = (b.node("Pad", x, b.integers([*[0] * 7, size - b.shape(x)[3]])) for x in (q, k, v))
    past = [x if counts else cut(b, x, 0, op.offset) for x in (k, v)]
    counts = counts or b.integers([keys] * batch)
    places = b.node("Add", b.reshape(counts, (batch, 1)), b.integers(range(-length, 0)))

    def newest(x: str) -> str:
        by_token = b.node("Transpose", x, perm=(0, 2, 1, 3))
        rows = b.node("GatherND", by_token, b.reshape(places, (batch, length, 1)), batch_dims=1)
        return b.reshape(rows, (batch, length, -1))

    new, angles = [packed(b, q), newest(k), newest(v)], ["", ""]
    if b.spelling == PACKED:
        # The kernel turns queries and keys by right angles, so they come turned the other way.
        turns = 1j ** np.random.default_rng(0).integers(4, size=(keys, size // 2))
        *angles, back = (b.constant(np.rint(x)) for x in (turns.real, turns.imag, -turns.imag))
        new[:2] = (own(b, "RotaryEmbedding", x, places, angles[0], back) for x in new[:2])
        new = [b.node("Concat", *new, axis=2), "", ""]
    lengths = b.cast(b.node("Sub", counts, b.integers(1)), "int32"), b.constant(keys, "int32")
    options: Any = {
        "num_heads": heads,
        "kv_num_heads": groups,
        "scale": op.scale if size == width else op.factor(width),
        "softcap": op.softcap or None,
        "local_window_size": None if op.before is None else op.before + 1,
        "do_rotary": int(b.spelling == PACKED),
    }
    operands = *new, *past, *lengths, *angles, *(["", bias] if bias else [])
    y = own(b, "GroupQueryAttention", *operands, outputs=3, **options)
    y = b.node("Transpose", b.reshape(y, (batch, length, heads, size)), perm=(0, 2, 1, 3))
    return cut(b, y, 0, depth, axis=3)
