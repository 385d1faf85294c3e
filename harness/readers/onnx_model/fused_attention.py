"""ONNX Runtime's own attention nodes, with their masks, caches and rotations."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from opparity.harness.readers.document import need
from opparity.harness.readers.onnx_model.fused import Fused, fuses
from opparity.harness.readers.onnx_model.transformers import HEADS_AND_STEPS, packed, unpacked
from opparity.ops.binary import Minimum
from opparity.ops.concat import Concat
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.gather import Gather, GatherND
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.logic import Bitwise, Compare, Where
from opparity.ops.reshaping.pad_repeat import Pad
from opparity.ops.rounding import PRECISIONS
from opparity.ops.sequence.attention import HIDDEN, Attention
from opparity.ops.sequence.rotary import RotaryEmbedding
from opparity.ops.slicing import Select, Slice, Split

BELOW, UP_TO, BOTH = Compare("less"), Compare("less_equal"), Bitwise("and")
HEADS = {"num_heads": 0, "scale": 0.0, "unidirectional": 0, "mask_filter_value": -10000.0}


def below(f: Fused, integers: Value, limit: int) -> Value:
    """The same integers, as indices: that gives them their range, and so valid test data."""
    return f.steps(limit).then(Gather(0), integers)


def like(x: Value, number: float) -> Value:
    """A constant of x's dtype, no lower than that can hold."""
    dtype = x.tensor.dtype
    return x.sketch.constant(max(number, -PRECISIONS[dtype].largest), dtype)


def counted_on(f: Fused, first: Value, x: Value) -> Value:
    """The positions (N, L) of x's steps, from each sample's first."""
    batch, _, length, _ = x.shape
    return first.reshaped(first.tensor.size, 1) + f.sketch.constant(
        [range(length)] * batch, "int64"
    )


def rotated(f: Fused, x: Value, positions: Value, interleaved: int) -> Value:
    angles = (f[name].then(Gather(0), positions) for name in ("cos_cache", "sin_cache"))
    return x.then(RotaryEmbedding(bool(interleaved)), *angles)


@fuses(
    "RotaryEmbedding",
    "x position_ids cos_cache sin_cache",
    **dict.fromkeys(("num_heads", "rotary_embedding_dim", "interleaved", "is_packed_batching"), 0),
    scale=1.0,
)
def rotary_embedding(f: Fused) -> list[Value]:
    need(f["cos_cache"].rank == 2 and f["x"].rank in (3, 4), "an operand has another rank")
    (rows, pairs), positions = f["cos_cache"].shape, f["position_ids"]
    turned, heads = f.get("rotary_embedding_dim"), f.get("num_heads")
    x = unpacked(f["x"], heads or f["x"].shape[2] // max(2 * pairs, 1))
    need(2 * pairs == (turned or x.shape[3]), "its caches do not fit its rotary_embedding_dim")
    if positions.rank < 2:
        positions = counted_on(f, below(f, positions, rows - x.shape[2] + 1), x)
    y = rotated(f, x, positions, f.get("interleaved"))
    return [packed(y) if f["x"].rank == 3 else y]


def seen_keys(f: Fused, batch: int, keys: int) -> Value:
    """A mask of ones and zeros, or of each sample's end and then perhaps its start, as bools."""
    mask, places = f["mask"], f.steps(keys)
    if mask.rank in (2, 3):
        seen = f.sketch.constant(0, mask.tensor.dtype).then(BELOW, mask)
        return seen.reshaped(mask.shape[0], 1, *[1, *mask.shape[1:]][-2:])
    need(mask.shape in ((batch,), (2 * batch,)), f"opparity reads no mask of {list(mask.shape)}")
    limits = below(f, mask, keys + 1).reshaped(mask.shape[0] // batch, batch, 1, 1, 1)
    seen = places.then(BELOW, limits.then(Select(0, 0)))
    if limits.shape[0] == 1:
        return seen
    return seen.then(BOTH, limits.then(Select(0, 1)).then(UP_TO, places))


def attended(f: Fused, q: Value, k: Value, v: Value, past: Sequence[Value]) -> list[Value]:
    """The output, the keys and values with their past, and the scores."""
    offset = past[0].shape[2] if past else 0
    if offset:
        k, v = past[0].then(Concat(2), k), past[1].then(Concat(2), v)
    masks, filler = f.given("attention_bias"), f.get("mask_filter_value")
    if "mask" in f:
        seen = seen_keys(f, q.shape[0], k.shape[2])
        # So low a number swallows the scores, and leaves nothing to demand where no key is seen.
        if masks or filler > HIDDEN:
            seen = sum(masks, seen.then(Where(), like(q, 0), like(q, filler)))
        masks = [seen]
    op = Attention(scale=f.get("scale") or None, masked=bool(masks))
    if f.get("unidirectional") and q.shape[2] > 1:
        op = dataclasses.replace(op, after=0, offset=offset)
    scores = q.then(dataclasses.replace(op, gives="masked"), k, v, *masks)
    return [packed(q.then(op, k, v, *masks)), k, v, scores]


@fuses(
    "Attention",
    "x weights bias mask past attention_bias past_sequence_length",
    **HEADS,
    **dict.fromkeys(("do_rotary", "rotary_embedding_dim", "past_present_share_buffer"), 0),
    qkv_hidden_sizes=list,
)
def attention(f: Fused) -> list[Value]:
    return self_attention(f, f["x"].then(InnerProduct(2, True), f["weights"], *f.given("bias")))


def self_attention(f: Fused, joined: Value) -> list[Value]:
    """The outputs for queries, keys and values that come from one product."""
    need(f["x"].rank == 3, "its input is not of rank 3")
    sizes = f.get("qkv_hidden_sizes", (joined.shape[2] // 3,) * 3)
    need(len(sizes) == 3, "its qkv_hidden_sizes are not three")
    q, k, v = (unpacked(x, f.get("num_heads")) for x in f.sketch.step(Split(2, sizes), joined))
    need(all(x.rank == 5 for x in f.given("past")), "its past is not of rank 5")
    past = [x.then(Select(0, at)) for x in f.given("past") if x.tensor.size for at in (0, 1)]
    y, k, v, _ = attended(f, q, k, v, past)
    if not f.view.uses(1):
        return [y]
    return [y, k.reshaped(1, *k.shape).then(Concat(0), v.reshaped(1, *v.shape))]


@fuses(
    "MultiHeadAttention",
    "query key value bias mask attention_bias past_key past_value past_sequence_length "
    "cache_indirection",
    **HEADS,
)
def multi_head_attention(f: Fused) -> list[Value]:
    *parts, last = f["query"], *f.given("key", "value")
    if last.rank == 5:
        apart = (last.then(Select(3, at)) for at in range(last.shape[3]))
        parts += [x.reshaped(*x.shape[:2], x.shape[2] * x.shape[3]) for x in apart]
    else:
        parts.append(last)
    need(len(parts) == 3 and all(x.rank in (3, 4) for x in parts), "its operands are no Q, K and V")
    start = 0
    for at, x in enumerate(parts):
        # Keys and values that come in heads are a cache, and have had their bias.
        if "bias" in f and x.rank == 3:
            parts[at] = x + f["bias"].then(Slice((0,), (start,), (start + x.shape[2],)))
            start += x.shape[2]
    q, k, v = (unpacked(x, f.get("num_heads")) for x in parts)
    past = pasts(f)
    if past and "past_sequence_length" in f:
        # The past is a buffer with rows to spare, and so is the present.
        held, rows = f.number("past_sequence_length"), past[0].shape[2]
        y, k, v, _ = attended(f, q, k, v, [x.then(Slice((2,), (0,), (held,))) for x in past])
        last, room = f.sketch.constant([k.shape[2] - 1], "int64"), rows - k.shape[2]
        return [y, *(specified(with_rows(x, room), f.steps(rows, 1), last) for x in (k, v))]
    return [y.as_output() for y in attended(f, q, k, v, past)]


def pasts(f: Fused) -> list[Value]:
    past = f.given("past_key", "past_value")
    need([x.rank for x in past] in ([], [4, 4]), "its past is not two tensors of rank 4")
    return past if past and past[0].tensor.size else []


def cached(f: Fused, past: Value, new: Value, first: Value, rows: int) -> Value:
    """A cache of so many rows: each sample's past up to `first`, and then its new rows."""
    joined, places = past.then(Concat(2), new), f.steps(1, rows, 1)
    first = first.reshaped(first.tensor.size, 1, 1)
    places = places.then(BELOW, first).then(Where(), places, places - first + past.shape[2])
    places = places.binary(Minimum, joined.shape[2] - 1)
    return joined.then(HEADS_AND_STEPS).then(GatherND(1), places).then(HEADS_AND_STEPS)


def specified(x: Value, places: Value, last: Value) -> Value:
    """The rows after a sample's last token may hold anything, as zero over zero may."""
    is_real = places.then(UP_TO, last.reshaped(last.tensor.size, 1, 1, 1))
    return is_real.then(Where(), x, 0 / like(x, 0))


def with_rows(x: Value, count: int) -> Value:
    return x.then(Pad((*[0] * 6, count, 0)))


def with_sink(f: Fused, k: Value, v: Value, mask: Value, heads: int) -> list[Value]:
    """One more key, which takes weight by its head's score alone, and has no value."""
    sink = f["head_sink"].reshaped(heads, 1, 1) if "head_sink" in f else like(k, 0)
    zeros = f.sketch.constant(np.zeros((heads, 1, 1)), k.tensor.dtype)
    is_key = f.steps(mask.shape[3] + 1).then(BELOW, f.sketch.constant(mask.shape[3], "int64"))
    mask = is_key.then(Where(), mask.then(Pad((*[0] * 7, 1))), sink if sink.rank else zeros)
    return [with_rows(k, 1), with_rows(v, 1), mask]


@fuses(
    "GroupQueryAttention",
    "query key value past_key past_value seqlens_k total_sequence_length cos_cache sin_cache "
    "position_ids attention_bias head_sink k_scale v_scale q_norm_weight k_norm_weight "
    "query_seqlens",
    **dict.fromkeys(("num_heads", "kv_num_heads", "do_rotary", "rotary_interleaved"), 0),
    **dict.fromkeys(("qk_output", "sliding_window_cache", "kv_cache_bit_width"), 0),
    **dict.fromkeys(("local_window_size", "smooth_softmax"), -1),
    **dict.fromkeys(
        ("scale", "softcap", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"), 0.0
    ),
    **dict.fromkeys(("k_quant_type", "v_quant_type"), "NONE"),
    causal=1,
)
def group_query_attention(f: Fused) -> list[Value]:
    """`seqlens_k` is the place of each sample's last token. A prompt is padded on the right."""
    f.view.ignore("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon")  # they need the weights
    counts = f.get("num_heads"), *[f.get("kv_num_heads")] * 2
    if "key" in f:
        q, k, v = map(unpacked, (f["query"], f["key"], f["value"]), counts)
    else:
        q, k, v = f.sketch.step(Split(1, counts), unpacked(f["query"], sum(counts)))
    need(q.rank == k.rank == 4 and q.shape[2] == k.shape[2], "it has not one key for each query")
    (batch, heads, length, _), total, past = q.shape, f.number("total_sequence_length"), pasts(f)
    is_prompt, held = total == length, past[0].shape[2] if past else 0
    last = below(f, f["seqlens_k"], min(total, held + length)).reshaped(batch, 1)
    first = last * 0 if is_prompt else last - (length - 1)
    own = positions = counted_on(f, first, q)
    if "position_ids" in f and not is_prompt:
        positions = f["position_ids"]
    elif "position_ids" in f:
        start = below(f, f["position_ids"], f["cos_cache"].shape[0]).then(Select(1, 0))
        positions = counted_on(f, start.then(Select(0, 0)), q)
    if f.get("do_rotary"):
        q, k = (rotated(f, x, positions, f.get("rotary_interleaved")) for x in (q, k))
    rows = max(total, held)
    if past:
        k, v = (cached(f, old, new, first, rows) for old, new in zip(past, (k, v), strict=True))
    present = [specified(x, f.steps(rows, 1), last) for x in (k, v)]
    if rows > total:
        k, v = (x.then(Slice((2,), (0,), (total,))) for x in (k, v))
    own, last = own.reshaped(batch, 1, length, 1), last.reshaped(batch, 1, 1, 1)
    seen = f.steps(total).then(UP_TO, own if f.get("causal") else last)
    if (window := f.get("local_window_size")) != -1:
        need(window > 0 and f.get("causal"), "its local_window_size is no causal window")
        seen = seen.then(BOTH, (own - window).then(BELOW, f.steps(total)))
    mask, has_sink = seen, f.get("smooth_softmax") == 1 or "head_sink" in f
    if has_sink or "attention_bias" in f:
        bias = f["attention_bias"] if "attention_bias" in f else like(q, 0)
        mask = seen.then(Where(), bias, like(q, -np.inf))
    others = with_sink(f, k, v, mask, heads) if has_sink else [k, v, mask]
    op = Attention(scale=f.get("scale") or None, softcap=f.get("softcap"), masked=True)
    stage = dataclasses.replace(op, gives="masked" if f.get("qk_output") == 1 else "weights")
    scores = q.then(stage, *others).then(Slice((3,), (0,), (total,)))
    y, scores = q.then(op, *others), seen.then(Where(), scores, like(q, 0))
    if is_prompt:
        y, scores = specified(y, own, last), specified(scores, own, last)
    return [packed(y), *present, scores]
