"""ncnn's attention, and the layers around it."""

import dataclasses
import math
from collections.abc import Mapping

from opparity.harness.readers.param.ncnn_fields import NcnnLayer, Rule
from opparity.harness.readers.param.ncnn_layers import normalised_axis, quantised
from opparity.harness.readers.param.step import Input, Operand, Operation, need, sketched
from opparity.ops.graphs.sketch import Value
from opparity.ops.linear.einsum import Einsum
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.reductions.cumulative import CumSum
from opparity.ops.reshaping import Permute
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.rotary import RotaryEmbedding
from opparity.ops.slicing import Slice
from opparity.ops.tensor import Shape
from opparity.ops.unary.gaussian import GELU, Erf

HEADS_AND_STEPS = Permute((0, 2, 1, 3))


def rms_norm(layer: NcnnLayer) -> Operation:
    axis = normalised_axis(layer)
    scale: list[Shape] = [(layer.integer("affine_size"),)] * bool(layer.integer("affine", 1))
    if scale and math.prod(layer.x.shape[axis:]) == scale[0][0]:
        scale = [layer.x.shape[axis:]]
    return Operation(RmsNorm(axis, layer.real("eps", 1e-3)), [layer.x, *scale])


def rotary_embedding(layer: NcnnLayer) -> Operation:
    need(len(layer.inputs) == 3 and layer.x.rank == 4, "has not three operands, the first of heads")
    x, *tables = layer.inputs
    need(all(t.size == t.shape[0] * math.prod(t.shape[-2:]) for t in tables), "has deep tables")
    tables = [t.view(t.shape[0], *t.shape[-2:]) for t in tables]
    op = RotaryEmbedding(bool(layer.integer("interleaved")))
    need(all(2 * t.shape[2] == x.shape[3] for t in tables), "has not one angle for each pair")
    if all(t.shape[1] == x.shape[2] for t in tables):
        return Operation(op, [x, *tables])
    # The layer reads only the start of longer tables.
    start = Slice((1,), (0,), (x.shape[2],))
    return sketched([x, *tables], lambda x, cos, sin: x.then(op, cos.then(start), sin.then(start)))


def mask_of(layer: NcnnLayer, queries: int, keys: int) -> list[Operand]:
    need(not layer.integer("kv_cache"), "keeps a cache, whose layout is the kernel's own")
    if not layer.integer("attn_mask"):
        return []
    mask = layer.inputs[-1]
    need(mask.rank in (3, 4) and mask.shape[-2:] == (queries, keys), "has a mask of another size")
    return [mask if mask.rank == 4 else mask.view(mask.shape[0], 1, queries, keys)]


def attention(layer: NcnnLayer) -> Operation:
    operands = layer.inputs[:3]
    need([x.rank for x in operands] == [4] * 3, "has not three operands of heads")
    mask = mask_of(layer, operands[0].shape[2], operands[1].shape[2])
    need(len(layer.inputs) == 3 + len(mask), "has another count of inputs")
    op = Attention(scale=layer.real("scale", 0) or None, masked=bool(mask))
    return Operation(op, [*operands, *mask], untested=quantised(layer))


def multi_head_attention(layer: NcnnLayer) -> Operation:
    """The last of the queries, keys and values that it is given serves as the rest too."""
    given = layer.inputs[: -1 if layer.integer("attn_mask") else None]
    need(1 <= len(given) <= 3 and all(x.rank == 3 for x in given), "has no sequences")
    sources = [min(at, len(given) - 1) for at in range(3)]
    mask = mask_of(layer, given[0].shape[1], given[sources[1]].shape[1])
    width, heads = layer.integer("embed_dim"), layer.integer("num_heads", 1)
    need(width > 0 and heads > 0 and width % heads == 0, "its heads do not divide its embed_dim")
    features = layer.integer("weight_data_size") // width
    weights: list[Input] = []
    for columns in (features, layer.integer("kdim", width), layer.integer("vdim", width)):
        weights += [(width, columns), (width,)]
    op = Attention(scale=layer.real("scale", 0) or None, masked=bool(mask))

    def write(*values: Value) -> Value:
        parts, stored = [], values[-8:]
        for at, source in enumerate(sources):
            y = values[source].then(InnerProduct(2), *stored[2 * at : 2 * at + 2])
            parts.append(y.reshaped(*y.shape[:2], heads, width // heads).then(HEADS_AND_STEPS))
        y = parts[0].then(op, *parts[1:], *values[len(given) : -8]).then(HEADS_AND_STEPS)
        return y.reshaped(*y.shape[:2], width).then(InnerProduct(2), *stored[6:])

    step = sketched([*given, *mask, *weights, (features, width), (features,)], write)
    return dataclasses.replace(step, untested=quantised(layer))


def einsum(layer: NcnnLayer) -> Operation:
    equation = "".join(chr(code % 128) for code in layer.integers("equation"))
    left, arrow, output = ("ii->" if equation == "ii" else equation).partition("->")
    # The layer lays its output out as i, j, k, l, whatever the equation says.
    is_usual = arrow and "ijkl".startswith(output) and (output or equation == "ii")
    need(is_usual and set(left) <= set(",ijklmnopqrstuvwx"), "its equation is not in ncnn's form")
    op = Einsum(f"{','.join('b' + term for term in left.split(','))}->b{output}")
    return Operation(op, layer.inputs, result=None if output else (layer.x.shape[0], 1))


RULES: Mapping[str, Rule] = {
    "Erf": lambda layer: Erf(),
    "GELU": lambda layer: GELU("tanh" if layer.integer("fast_gelu") else "none"),
    "CumulativeSum": lambda layer: CumSum(layer.axis()),
    "RMSNorm": rms_norm,
    "RotaryEmbed": rotary_embedding,
    "SDPA": attention,
    "MultiHeadAttention": multi_head_attention,
    "Einsum": einsum,
}
