"""What a linear step would give if none of its terms cancelled."""

from collections.abc import Sequence

import numpy as np

from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary import Add, Div, Mul, Sub
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import Aligned
from opparity.ops.graphs.domains import MOVES, PRODUCTS
from opparity.ops.indexing.embed import Embed
from opparity.ops.norms.standardise import standardise
from opparity.ops.operator import Arrays, Operator, as_list
from opparity.ops.reductions.reduce import ReduceMean, ReduceSum
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool
from opparity.ops.spatial.pool import AvgPool
from opparity.ops.tensor import Array
from opparity.ops.unary import Neg
from opparity.ops.unary.dropout import Dropout

AVERAGES = (AvgPool, AdaptiveAvgPool, ReduceSum, ReduceMean)
LINEAR = (*MOVES, *PRODUCTS, *AVERAGES, Add, Sub, Mul, Aligned, Embed, Neg, Dropout)


def is_linear(op: Operator) -> bool:
    match op:
        case Div():
            return not op.scalar_first
        case Eltwise():
            return op.operation != "max"
        case BatchNorm():
            return not op.training
    return isinstance(op, LINEAR)


def magnitudes(op: Operator, terms: Sequence[Array], values: Sequence[Array]) -> Arrays:
    """`terms` are the operands' own magnitudes, with the signs of their `values`."""
    if isinstance(op, PRODUCTS):
        return op.reference(*(np.abs(term, dtype=np.float32) for term in terms))
    sizes = [np.abs(term) if term.dtype.kind == "f" else term for term in terms]
    match op:
        case Add() | Sub():
            a, b = op.operands(sizes)
            return np.asarray(np.abs(a) + np.abs(b))
        case Div():
            return np.asarray(sizes[0] / np.abs(op.operands(values)[1]))
        case Eltwise() if op.operation == "sum":
            return np.asarray(sum(map(np.abs, op.terms(sizes))))
        case BatchNorm():
            named = op.per_channel([*sizes[:-1], values[-1]])
            return standardise(sizes[0], epsilon=op.epsilon, **{**named, "mean": -named["mean"]})
    return [np.abs(y, dtype=np.float64) for y in as_list(op.reference(*sizes))]
