"""Attention, and the layers around it."""

import math

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.torch.builder import DIALECT, TorchBuilder
from opparity.ops.linear.einsum import Einsum
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.sequence.attention import Attention


@DIALECT.lowers(RmsNorm)
def rms_norm(b: TorchBuilder, op: RmsNorm, x: Symbol, *scale: Symbol) -> Symbol:
    return b.F.rms_norm(x, b.shape[op.axis :], *scale, eps=op.epsilon)


@DIALECT.lowers(Attention)
def attention(b: TorchBuilder, op: Attention, *operands: Symbol) -> Symbol:
    if op.gives != "output" or op.padded:
        raise Decompose
    is_causal = op.after == 0 and not op.masked
    if op != Attention(scale=op.scale, masked=op.masked, after=0 if is_causal else None):
        return written_out(b, op, *operands)
    if op.masked and b.case.inputs[3].rank == 1:
        operands = (*operands[:3], operands[3].unsqueeze(0))
    grouped = op.facts(b.case.inputs)["grouped"]
    return b.F.scaled_dot_product_attention(
        *operands, is_causal=is_causal, scale=op.scale, enable_gqa=grouped
    )


def written_out(b: TorchBuilder, op: Attention, q: Symbol, *others: Symbol) -> Symbol:
    """Unlike the decomposition, this keeps all digits of the scale if it is run in float64."""
    b.compose()
    (_, heads, queries, width), (_, groups, keys, _) = b.shape, b.case.inputs[1].shape
    k, v = (x.repeat_interleave(heads // groups, 1) for x in others[:2])
    scores = q.matmul(k.transpose(2, 3)) * op.factor(width)
    if op.softcap:
        scores = (scores / op.softcap).tanh() * op.softcap
    if op.masked:
        is_bool = b.case.inputs[3].dtype == "bool"
        scores = scores.where(others[2], -math.inf) if is_bool else scores + others[2]
    seen = q.new_ones((queries, keys)).bool()
    seen = seen if op.after is None else seen.tril(op.offset + op.after)
    seen = seen if op.before is None else seen.triu(op.offset - op.before)
    return scores.where(seen, -math.inf).softmax(3).matmul(v)


DIALECT.says(Einsum, lambda b, op, *operands: b.torch.einsum(op.equation, *operands))
