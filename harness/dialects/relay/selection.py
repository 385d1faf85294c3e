"""Gathering, scattering, ranking, and the other operators that work along an axis, in Relay."""

import numpy as np

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.indexing.gather import Gather, GatherElements, GatherND
from opparity.ops.indexing.ranking import ArgMax, TopK
from opparity.ops.indexing.scatter import ScatterElements, Scattering, ScatterND
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.linear.einsum import Einsum
from opparity.ops.reductions.cumulative import CumProd, CumSum, Cumulative, LogCumSumExp

DIALECT.cannot_express(LogCumSumExp, reason="Relay has no running log-sum-exp")


def from_front(b: RelayBuilder, op: GatherElements | GatherND, indices: Symbol) -> Symbol:
    if not op.from_end:
        return indices
    b.composed, tensor = True, b.case.inputs[1]
    extents = np.asarray(op.extents(b.shape, tensor.shape), tensor.dtype)
    negative = b.relay.less(indices, b.number(0, tensor.dtype))
    return b.relay.where(negative, indices + b.relay.const(extents.tolist(), tensor.dtype), indices)


def coordinates_first(b: RelayBuilder, op: GatherND, indices: Symbol) -> Symbol:
    rank = b.case.inputs[1].rank
    return b.relay.transpose(from_front(b, op, indices), [rank - 1, *range(rank - 1)])


def mode(op: Scattering) -> str:
    return "update" if op.reduction == "none" else op.reduction


@DIALECT.lowers(Gather)
def gather(b: RelayBuilder, op: Gather, x: Symbol, indices: Symbol) -> Symbol:
    return b.relay.take(x, indices, b.axis(op.axis), mode="wrap" if op.from_end else "clip")


@DIALECT.lowers(GatherElements)
def gather_elements(b: RelayBuilder, op: GatherElements, x: Symbol, indices: Symbol) -> Symbol:
    # Along the other axes, Relay wants x to be as long as the indices.
    wanted = [n if at == op.axis else b.case.inputs[1].shape[at] for at, n in enumerate(b.shape)]
    if tuple(wanted) != b.shape:
        b.composed, x = True, b.relay.strided_slice(x, [0] * len(wanted), wanted)
    return b.relay.gather(x, b.axis(op.axis), from_front(b, op, indices))


@DIALECT.lowers(GatherND)
def gather_nd(b: RelayBuilder, op: GatherND, x: Symbol, indices: Symbol) -> Symbol:
    return b.relay.gather_nd(x, coordinates_first(b, op, indices), op.batch_axes)


@DIALECT.lowers(ScatterElements)
def scatter_elements(b: RelayBuilder, op: ScatterElements, *operands: Symbol) -> Symbol:
    return b.relay.scatter_elements(*operands, b.axis(op.axis), mode(op))


@DIALECT.lowers(ScatterND)
def scatter_nd(
    b: RelayBuilder, op: ScatterND, x: Symbol, indices: Symbol, updates: Symbol
) -> Symbol:
    return b.relay.scatter_nd(x, coordinates_first(b, op.gathering, indices), updates, mode(op))


@DIALECT.lowers(TopK)
def top_k(b: RelayBuilder, op: TopK, x: Symbol) -> list[Symbol]:
    best = b.relay.topk(x, op.k, b.axis(op.axis), is_ascend=not op.largest, dtype="int64")
    return [best[0], best[1]]


@DIALECT.lowers(ArgMax)
def argmax(b: RelayBuilder, op: ArgMax, x: Symbol) -> Symbol:
    function = b.relay.argmin if op.smallest else b.relay.argmax
    return b.relay.cast(function(x, op.axis, op.keepdims, select_last_index=op.last), "int64")


@DIALECT.lowers(CumSum, CumProd)
def cumulative(b: RelayBuilder, op: Cumulative, x: Symbol) -> Symbol:
    b.composed = op.reverse
    x = b.relay.reverse(x, op.axis) if op.reverse else x
    y = b.name(f"relay.{op.name}")(x, b.axis(op.axis), exclusive=op.exclusive)
    return b.relay.reverse(y, op.axis) if op.reverse else y


@DIALECT.lowers(Einsum)
def einsum(b: RelayBuilder, op: Einsum, *operands: Symbol) -> Symbol:
    if not all(tensor.rank for tensor in b.case.inputs):
        raise Decompose
    return b.relay.einsum(list(operands), op.equation)


DIALECT.says(Trilu, lambda b, op, x: b.relay.trilu(x, op.diagonal, op.upper))
