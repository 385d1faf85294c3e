"""The parts of transformers as exporters write them out, with masks and indices."""

import math

import numpy as np

from opparity.ops.binary import Maximum
from opparity.ops.draws import Draws
from opparity.ops.graphs.sketch import Value
from opparity.ops.indexing.gather import Gather
from opparity.ops.linear.matmul import Matmul
from opparity.ops.logic import Compare, Invert, Where
from opparity.ops.reductions.min_prod_l2 import ReduceL2
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.suite.blocks import axis_of, other
from opparity.ops.tensor import require_scope
from opparity.ops.unary.gaussian import Erf


def erf_gelu(x: Value, d: Draws) -> Value:
    gate = (x * math.sqrt(0.5) if d.flag() else x / math.sqrt(2)).then(Erf()) + 1
    form = d.integer(0, 2)
    return x * (gate * 0.5) if form == 2 else (x * 0.5) * gate if form else x * gate * 0.5


def masked_attention(x: Value, d: Draws) -> Value:
    require_scope(x.rank > 1, "needs a matrix")
    scores = x.then(Matmul(transpose_b=True), other(x, d)) * 0.5
    if d.flag():
        seen = x.sketch.input(*d.choice(scores.shape[-2:], scores.shape), dtype="bool")
    else:
        seen = x.sketch.constant(np.tri(scores.shape[-1]), "bool")
    scores = seen.then(Where(), scores, x.sketch.constant(-1e4))
    return scores.then(Softmax(x.rank - 1)).then(Matmul(), other(x, d))


def unless(x: Value, d: Draws) -> Value:
    return x.sketch.input(*x.shape, dtype="bool").then(Invert()).then(Where(), x, other(x, d))


def one_sided(x: Value, d: Draws) -> Value:
    """A choice whose condition is the same everywhere."""
    always = x.sketch.constant(np.full(d.choice(x.shape, x.shape[-1:], ()), not d.flag()), "bool")
    return always.then(Where(), x.then(Erf()), x.sketch.input(*d.choice(x.shape[-1:], x.shape)))


def leaky_by_where(x: Value, d: Draws) -> Value:
    positive = x.then(Compare(d.choice("greater", "greater_equal")), x.sketch.constant(0))
    return positive.then(Where(), x, x * 0.25)


def by_norm(x: Value, d: Draws) -> Value:
    norm = x.then(ReduceL2((axis_of(x, d),), True))
    return x / (norm + 1e-3 if d.flag() else norm.then(Maximum(1e-3)))


def picked(x: Value, d: Draws) -> Value:
    """Stored indices: all but the first, all in order, all backwards, or every other one."""
    axis = axis_of(x, d)
    places = np.arange(x.shape[axis])
    places = d.choice(places[1:], places, places[::-1], places[::2])
    return x.then(Gather(axis), x.sketch.constant(places, "int64"))
