"""Gathering, scattering, ranking, and the other operators that work along an axis."""

import numpy as np

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.mindspore.builder import DIALECT, MindSporeBuilder
from opparity.harness.dialects.trial import only_if
from opparity.ops.indexing.gather import Gather, GatherElements, Gathering, GatherND
from opparity.ops.indexing.ranking import ArgMax, TopK
from opparity.ops.indexing.scatter import ScatterElements, ScatterND
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.reductions.cumulative import CumProd, CumSum, Cumulative, LogCumSumExp

SCATTERS = {"none": "Update", "add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def from_front(b: MindSporeBuilder, op: Gathering, indices: Symbol) -> Symbol:
    if not op.from_end:
        return indices
    b.composed, tensor = True, b.case.inputs[1]
    extents = np.asarray(op.extents(b.shape, tensor.shape), tensor.dtype)
    return b.ops.FloorMod()(indices, b.constant(extents))


@DIALECT.lowers(Gather)
def gather(b: MindSporeBuilder, op: Gather, x: Symbol, indices: Symbol) -> Symbol:
    return b.ops.Gather()(x, from_front(b, op, indices), b.axis(op.axis))


@DIALECT.lowers(GatherElements)
def gather_elements(b: MindSporeBuilder, op: GatherElements, x: Symbol, indices: Symbol) -> Symbol:
    return b.ops.GatherD()(x, b.axis(op.axis), from_front(b, op, indices))


@DIALECT.lowers(GatherND)
def gather_nd(b: MindSporeBuilder, op: GatherND, x: Symbol, indices: Symbol) -> Symbol:
    only_if(not op.batch_axes, "GatherNd has no batch axes")
    return b.ops.GatherNd()(x, from_front(b, op, indices))


@DIALECT.lowers(ScatterElements)
def scatter_elements(
    b: MindSporeBuilder, op: ScatterElements, x: Symbol, indices: Symbol, updates: Symbol
) -> Symbol:
    only_if(op.reduction in ("none", "add"), "tensor_scatter_elements only replaces and adds")
    indices = from_front(b, op.gathering, indices)
    return b.ops.tensor_scatter_elements(x, indices, updates, b.axis(op.axis), op.reduction)


@DIALECT.lowers(ScatterND)
def scatter_nd(
    b: MindSporeBuilder, op: ScatterND, x: Symbol, indices: Symbol, updates: Symbol
) -> Symbol:
    only_if(b.case.inputs[1].rank > 1, "TensorScatter takes indices of rank 2 or more")
    primitive = b.name(f"ops.TensorScatter{SCATTERS[op.reduction]}")()
    return primitive(x, from_front(b, op.gathering, indices), updates)


@DIALECT.lowers(TopK)
def top_k(b: MindSporeBuilder, op: TopK, x: Symbol) -> list[Symbol]:
    only_if(op.ties == "open", "MindSpore does not say in which order equal values come")
    best = b.ops.topk(x, op.k, b.axis(op.axis), op.largest)
    return [best[0], b.ops.Cast()(best[1], b.ms.int64)]


@DIALECT.lowers(ArgMax)
def argmax(b: MindSporeBuilder, op: ArgMax, x: Symbol) -> Symbol:
    b.composed = op.last
    x = b.ops.flip(x, (op.axis,)) if op.last else x
    at = (b.ops.argmin if op.smallest else b.ops.argmax)(x, b.axis(op.axis), op.keepdims)
    at = b.ops.Cast()(at, b.ms.int64)
    return at * -1 + (b.shape[op.axis] - 1) if op.last else at


@DIALECT.lowers(CumSum, CumProd)
def cumulative(b: MindSporeBuilder, op: Cumulative, x: Symbol) -> Symbol:
    return b.name(f"ops.{type(op).__name__}")(op.exclusive, op.reverse)(x, b.axis(op.axis))


DIALECT.says(LogCumSumExp, lambda b, op, x: b.ops.logcumsumexp(x, b.axis(op.axis)))
DIALECT.says(Trilu, lambda b, op, x: (b.ops.triu if op.upper else b.ops.tril)(x, op.diagonal))
