"""Gathering, scattering, ranking, and the other operators that work along an axis."""

import math

import numpy as np

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.torch.builder import DIALECT, TorchBuilder
from opparity.ops.indexing.arange import Range
from opparity.ops.indexing.gather import Gather, GatherElements, GatherND
from opparity.ops.indexing.ranking import ArgMax, TopK
from opparity.ops.indexing.scatter import ScatterElements, ScatterND
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.reductions.cumulative import CumProd, CumSum, Cumulative, LogCumSumExp

REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def from_front(b: TorchBuilder, op: GatherElements | ScatterElements, indices: Symbol) -> Symbol:
    """`gather` and `scatter` take no negative index."""
    b.composed |= op.from_end
    return (indices.remainder(b.shape[op.axis]) if op.from_end else indices).long()


@DIALECT.lowers(Gather, spellings=["subscript"])
def gather(b: TorchBuilder, op: Gather, x: Symbol, indices: Symbol) -> Symbol:
    if op.from_end or b.spelling == "subscript":
        return x[(*[slice(None)] * op.axis, indices)]
    y = b.torch.index_select(x, b.axis(op.axis), indices.reshape(-1))
    return y.reshape(b.case.outputs[0].shape)


@DIALECT.lowers(GatherElements)
def gather_elements(b: TorchBuilder, op: GatherElements, x: Symbol, indices: Symbol) -> Symbol:
    return b.torch.gather(x, b.axis(op.axis), from_front(b, op, indices))


def columns(b: TorchBuilder, indices: Symbol) -> tuple[Symbol, ...]:
    return tuple(indices.select(-1, at) for at in range(b.case.inputs[1].shape[-1]))


@DIALECT.lowers(GatherND)
def gather_nd(b: TorchBuilder, op: GatherND, x: Symbol, indices: Symbol) -> Symbol:
    batch = np.indices(b.case.inputs[1].shape[:-1], sparse=True)[: op.batch_axes]
    return x[(*map(b.constant, batch), *columns(b, indices))]


@DIALECT.lowers(ScatterElements)
def scatter_elements(
    b: TorchBuilder, op: ScatterElements, x: Symbol, indices: Symbol, updates: Symbol
) -> Symbol:
    arguments = x, b.axis(op.axis), from_front(b, op, indices), updates
    if op.reduction == "none":
        return b.call("scatter", *arguments)
    return b.call("scatter_reduce", *arguments, REDUCTIONS[op.reduction])


@DIALECT.lowers(ScatterND)
def scatter_nd(
    b: TorchBuilder, op: ScatterND, x: Symbol, indices: Symbol, updates: Symbol
) -> Symbol:
    if op.reduction in ("none", "add"):
        return b.call("index_put", x, columns(b, indices), updates, op.reduction == "add")
    b.compose()
    every = b.torch.arange(math.prod(b.shape), device=indices.device)
    places = every.reshape(b.shape)[columns(b, indices)].flatten()
    y = x.flatten().scatter_reduce(0, places, updates.flatten(), REDUCTIONS[op.reduction])
    return y.reshape(b.shape)


@DIALECT.lowers(TopK)
def top_k(b: TorchBuilder, op: TopK, x: Symbol) -> list[Symbol]:
    if op.ties == "open":
        best = b.torch.topk(x, op.k, b.axis(op.axis), op.largest)
        return [best[0], best[1]]
    b.compose()
    ranked = b.torch.sort(x, dim=b.axis(op.axis), descending=op.largest, stable=True)
    return [ranked[at].narrow(op.axis, 0, op.k) for at in range(2)]


@DIALECT.lowers(ArgMax)
def argmax(b: TorchBuilder, op: ArgMax, x: Symbol) -> Symbol:
    function = b.torch.argmin if op.smallest else b.torch.argmax
    if not op.last:
        return function(x, b.axis(op.axis), op.keepdims)
    b.compose()
    return function(x.flip(op.axis), op.axis, op.keepdims) * -1 + (b.shape[op.axis] - 1)


@DIALECT.lowers(CumSum, CumProd, LogCumSumExp)
def cumulative(b: TorchBuilder, op: Cumulative, x: Symbol) -> Symbol:
    if op.reverse or op.exclusive:
        b.compose()
    x = x.flip(op.axis) if op.reverse else x
    if op.exclusive and not b.case.invalid:
        first = b.torch.full_like(x.narrow(op.axis, 0, 1), op.function.identity)
        x = b.torch.cat([first, x.narrow(op.axis, 0, b.shape[op.axis] - 1)], op.axis)
    # Integers would become int64.
    dtype = {} if b.case.inputs[0].is_float else {"dtype": x.dtype}
    y = b.name(f"torch.{op.name}")(x, b.axis(op.axis), **dtype)
    return y.flip(op.axis) if op.reverse else y


@DIALECT.lowers(Range)
def arange(b: TorchBuilder, op: Range, start: Symbol) -> Symbol:
    first, span = start.item(), op.span(b.case.inputs[0].is_float)
    return b.torch.arange(
        first, first + span, b.number_of(op.step), dtype=start.dtype, device=start.device
    )


DIALECT.says(Trilu, lambda b, op, x: b.call("triu" if op.upper else "tril", x, op.diagonal))
