"""Attention, and the layers around it."""

from opparity.harness.dialects.dialect import Decompose, only_if
from opparity.harness.dialects.ncnn.axes import along
from opparity.harness.dialects.ncnn.builder import Mat, Net
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.ops.linear.einsum import Einsum
from opparity.ops.reductions.cumulative import CumSum
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.rotary import RotaryEmbedding

LABELS = "ijklmnopqrstuvwx"


@DIALECT.lowers(RotaryEmbedding)
def rotary_embedding(net: Net, op: RotaryEmbedding, x: Mat, cos: Mat, sin: Mat) -> Mat:
    if 2 * cos.shape[2] != x.shape[3]:
        raise Decompose
    return net.layer("RotaryEmbed", [x, cos, sin], x.shape, interleaved=op.interleaved)


@DIALECT.lowers(Attention)
def attention(net: Net, op: Attention, q: Mat, k: Mat, v: Mat, *others: Mat) -> Mat:
    masks = [mask.lifted(4) for mask in others]
    stretches = any(mask.shape[2:] != (q.shape[2], k.shape[2]) for mask in masks)
    if op != Attention(scale=op.scale, masked=op.masked) or stretches:
        raise Decompose
    shape = (*q.shape[:3], v.shape[3])
    return net.layer("SDPA", [q, k, v, *masks], shape, attn_mask=op.masked, scale=op.scale or 0.0)


@DIALECT.lowers(CumSum)
def cumsum(net: Net, op: CumSum, x: Mat) -> Mat:
    only_if(not op.exclusive and not op.reverse, "CumulativeSum is neither exclusive nor reversed")
    view, place = along(x, op.axis)
    return view.then("CumulativeSum", axis=net.mat_axis(place, view.rank)).view(*x.shape)


@DIALECT.lowers(Einsum)
def einsum(net: Net, op: Einsum, *operands: Mat) -> Mat:
    """The layer wants the output's labels to be i, j, k and l, and the summed ones to follow."""
    terms, output = op.labels([x.rank for x in operands])
    if not all(1 <= len(term) <= 4 for term in (*terms, output)):
        raise Decompose
    renamed = dict(zip(dict.fromkeys(output + "".join(terms)), LABELS, strict=False))
    equation = [ord(renamed.get(c, c)) for c in f"{','.join(terms)}->{output}"]
    shape, views = net.case.outputs[0].shape, [x.view(1, *x.shape) for x in operands]
    return net.layer("Einsum", views, (1, *shape), equation=equation).view(*shape)
