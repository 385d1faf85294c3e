"""Attention, and the layers around it."""

import dataclasses
import math

from onnx import TensorProto

from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.layers import require_float32_statistics
from opparity.harness.readers.onnx_model.node import CaseInput, Reading, View, converts
from opparity.ops.concat import Concat
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.gather import Gather
from opparity.ops.linear.einsum import Einsum
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.reshaping import Permute, Reshape
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.sequence.attention import HIDDEN, Attention, Stage
from opparity.ops.sequence.rotary import RotaryEmbedding
from opparity.ops.slicing import Select
from opparity.ops.unary import Exp

HEADS_AND_STEPS = Permute((0, 2, 1, 3))
SCORES: dict[int, Stage] = {0: "products", 1: "capped", 2: "masked", 3: "weights"}
MOST_TOKENS = 32
"""A recurrence is written out, in a dozen steps for each token."""


def unpacked(x: Value, heads: int | None) -> Value:
    """(N, L, heads * D) as (N, heads, L, D)."""
    if x.rank != 3:
        return x
    need(heads and heads > 0 and x.shape[2] % heads == 0, "its heads do not divide its features")
    assert heads
    return x.reshaped(*x.shape[:2], heads, x.shape[2] // heads).then(HEADS_AND_STEPS)


def packed(y: Value) -> Value:
    batch, heads, length, width = y.shape
    return y.then(HEADS_AND_STEPS).reshaped(batch, length, heads * width)


@converts("Einsum")
def einsum(n: View) -> Reading:
    """An axis of extent 1 that broadcasts is as good as none, so the case leaves it out."""
    op, shapes = Einsum(n.get("equation").replace(" ", "")), list(map(n.shape, n.present))
    terms, output = op.labels(list(map(len, shapes)))
    need(list(map(len, terms)) == list(map(len, shapes)), "it has an operand of another rank")
    axes = [list(zip(*pair, strict=True)) for pair in zip(terms, shapes, strict=True)]
    wide = {label for own in axes for label, extent in own if extent != 1}
    kept = [[(label, e) for label, e in own if e != 1 or label not in wide] for own in axes]
    if kept == axes:
        return Reading(op, n.present)
    left = ",".join("".join(label for label, _ in own) for own in kept)
    inputs = [CaseInput(at, tuple(e for _, e in own)) for at, own in enumerate(kept)]
    return Reading(Einsum(f"{left}->{output}"), inputs)


@converts("RMSNormalization")
def rms_norm(n: View) -> Reading:
    require_float32_statistics(n)
    op = RmsNorm(n.axis(n.get("axis")), n.get("epsilon"))
    if n.shape(1) == n.shape()[op.axis :] and n.value(1).element_type == n.value(0).element_type:
        return Reading(op, [0, 1])
    c = Composition(n)
    y = c.operand(0).then(op) * c.operand(1)
    need(y.shape == n.shape(), "its scale does not broadcast to its input")
    return c.reading(y)


@converts("RotaryEmbedding")
def rotary_embedding(n: View) -> Reading:
    c = Composition(n)
    x, angles = unpacked(c.operand(0), n.get("num_heads")), [c.operand(1), c.operand(2)]
    if 3 in n.present:
        angles = [table.then(Gather(0), c.operand(3)) for table in angles]
    y = x.then(RotaryEmbedding(bool(n.get("interleaved"))), *angles)
    turned = n.get("rotary_embedding_dim") or x.shape[3]
    need(2 * angles[0].shape[2] == turned, "its caches do not fit its rotary_embedding_dim")
    return c.reading(packed(y) if n.rank == 3 else y)


@converts("Attention")
def attention(n: View) -> Reading:
    precision = n.get("softmax_precision", TensorProto.FLOAT)
    need(precision in (TensorProto.FLOAT, TensorProto.DOUBLE), "its softmax has fewer digits")
    need((4 in n.present) == (5 in n.present), "it has a past for only one of keys and values")
    need(not {4, 6} <= set(n.present), "it has both a past and nonpad_kv_seqlen")
    c, heads = Composition(n), (n.get("q_num_heads"), *[n.get("kv_num_heads")] * 2)
    q, k, v = (unpacked(c.operand(index), count) for index, count in enumerate(heads))
    if 4 in n.present:
        k, v = c.operand(4).then(Concat(2), k), c.operand(5).then(Concat(2), v)
    need(k.rank == 4, "its keys have neither rank 3 nor rank 4")
    before, after = (n.get(f"{side}_window_size", -1) for side in ("left", "right"))
    op = Attention(
        scale=n.get("scale"),
        masked=3 in n.present,
        padded=6 in n.present,
        offset=n.shape(4)[2] if 4 in n.present else 0,
        before=None if before == -1 else before,
        after=0 if n.get("is_causal") else None if after == -1 else after,
        softcap=n.get("softcap"),
    )
    is_single = op.masked and n.shape(3)[-1:] == (1,) != k.shape[2:3]
    n.leaves_open(
        is_single, "ONNX says both that a mask of one key broadcasts and that it is padded"
    )
    others = [filled_up(c.operand(3), k.shape[2])] if op.masked else []
    others += [c.operand(6)] if op.padded else []
    y, mode = q.then(op, k, v, *others), n.get("qk_matmul_output_mode")
    need(mode in SCORES, f"ONNX has no qk_matmul_output_mode {mode}")
    scores = q.then(dataclasses.replace(op, gives=SCORES[mode]), k, v, *others)
    return c.reading(packed(y) if n.rank == 3 else y, k.as_output(), v.as_output(), scores)


def filled_up(mask: Value, keys: int) -> Value:
    """The keys that a short mask does not reach are hidden."""
    if not mask.rank or mask.shape[-1] >= keys:
        return mask
    pads = (*[0] * (2 * mask.rank - 1), keys - mask.shape[-1])
    # A graph's values must stay finite, and far from overflow.
    return mask.then(Pad(pads, "constant", -math.sqrt(-HIDDEN) * mask.tensor.is_float))


@converts("LinearAttention")
def linear_attention(n: View) -> Reading:
    n.ignore("chunk_size")  # a hint for speed
    need(all(len(n.shape(index)) == 3 for index in range(3)), "its operands are not of rank 3")
    (batch, tokens, _), rule = n.shape(), n.get("update_rule")
    need(tokens <= MOST_TOKENS, f"it is tested on up to {MOST_TOKENS} tokens")
    need(rule in ("linear", "gated", "delta", "gated_delta"), f"it has no rule {rule!r}")
    c, groups = Composition(n), n.get("v_num_heads") or n.get("kv_num_heads")
    heads = max(groups, n.get("q_num_heads"))
    state, states, outputs = c.operand(3) if 3 in n.present else None, [], []
    dtype = (state or c.operand(0)).tensor.dtype

    def operand(index: int, count: int) -> Value:
        """A state that is wider than the tokens lends them its dtype."""
        return unpacked(c.operand(index).cast(dtype), count)

    if not tokens:
        n.ignore("kv_num_heads", "scale")
        need(state, "it has neither tokens nor a state")
        y, past = c.operand(0).then(Reshape((batch, 0, heads * n.shape(3)[3]))), c.operand(3)
        none = y.cast(dtype).then(Reshape((batch, 0, *past.shape[1:])))
        return c.reading(y, past.as_output(), none)
    q = shared(operand(0, n.get("q_num_heads")), heads)
    k, v = shared(operand(1, n.get("kv_num_heads")), groups), operand(2, groups)
    decay = operand(4, groups).then(Exp()) if "gated" in rule else None
    rate = operand(5, n.shape(5)[-1]) if "delta" in rule else None
    for token in (Select(2, at) for at in range(tokens)):
        update = v.then(token)
        if state and decay:
            state = state * decay.then(token).reshaped(batch, groups, decay.shape[3], 1)
        if state and rate:
            update = update - k.then(token).then(Einsum("nhk,nhkv->nhv"), state)
        written = k.then(token).then(
            Einsum("nhk,nhv->nhkv"), update * rate.then(token) if rate else update
        )
        state = state + written if state else written
        states.append(state.reshaped(batch, 1, *state.shape[1:]))
        read = q.then(token).then(Einsum("nhk,nhkv->nhv"), shared(state, heads))
        outputs.append(read.reshaped(batch, 1, heads * v.shape[3]))
    assert state
    y = outputs[0].then(Concat(1), *outputs[1:]) * (n.get("scale") or q.shape[3] ** -0.5)
    y = y.cast(n.value(0).tensor.dtype)
    return c.reading(y, state, states[0].then(Concat(1), *states[1:]))


def shared(x: Value, heads: int) -> Value:
    """Each head serves a run of so many."""
    run, rest = divmod(heads, x.shape[1])
    need(not rest, "its counts of heads do not divide each other")
    return (
        x if run == 1 else x.then(Repeat((1, 1, run, 1))).reshaped(x.shape[0], heads, *x.shape[2:])
    )
