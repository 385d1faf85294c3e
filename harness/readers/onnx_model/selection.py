"""Gathering, scattering, ranking, and the other nodes that work along an axis."""

import math
from typing import Any, NoReturn

import numpy as np

from opparity.harness.formats.onnx.names import CUMULATIVE
from opparity.harness.readers.document import Skip, need
from opparity.harness.readers.onnx_model.composition import Composition
from opparity.harness.readers.onnx_model.node import CONVERTERS, Reading, View, converts
from opparity.ops.indexing.arange import Range
from opparity.ops.indexing.gather import Gather, GatherElements, GatherND
from opparity.ops.indexing.ranking import ArgMax, Hardmax, TopK
from opparity.ops.indexing.scatter import ScatterElements, ScatterND
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.reductions.cumulative import LogCumSumExp
from opparity.ops.tensor import NARROW, with_extent

RUNNING = {op_type: op for op, op_type in CUMULATIVE.items()}


def from_end(n: View) -> bool:
    """Whether the indices may be negative: ONNX allows it, and the model does not rule it out."""
    indices = n.value(1).array
    return n.opset >= 11 if indices is None else bool((indices < 0).any())


@converts("Scatter", "ScatterElements", "ScatterND")
def scatter(n: View) -> Reading:
    options: dict[str, Any] = {"reduction": n.get("reduction", "none"), "from_end": from_end(n)}
    if n.type == "ScatterND":
        return Reading(ScatterND(**options), [0, 1, 2])
    return Reading(ScatterElements(n.get("axis"), **options), [0, 1, 2])


@converts("TensorScatter")
def tensor_scatter(n: View) -> Reading:
    axis, update = n.axis(n.get("axis")), n.shape(1)
    need(axis > 0 and len(update) == n.rank, "its update has no axes of batch and sequence")
    starts = n.array(2) if 2 in n.present else np.zeros(update[0], np.int64)
    need(starts.shape == update[:1], "its write_indices are not one for each sample")
    places, extent = starts[:, None] + np.arange(update[axis]), n.shape()[axis]
    places = places % extent if n.get("mode") == "circular" else places
    need(((places >= 0) & (places < extent)).all(), "it writes outside the cache")
    # Rows of (sample, what lies between, place), each of which names a slice of the later axes.
    between = math.prod(update[1:axis])
    need(places.size * between <= 2**16, "it writes more than 65,536 rows")
    rows = np.moveaxis(np.indices((update[0], between, update[axis])), 0, -1)
    rows[..., 2] = places[:, None]
    c = Composition(n)
    cache, new = (x.reshaped(x.shape[0], between, *x.shape[axis:]) for x in map(c.operand, (0, 1)))
    y = cache.then(ScatterND(), c.sketch.constant(rows, "int64"), new)
    return c.reading(y.reshaped(*n.shape()))


@converts("Compress")
def compress(n: View) -> Reading:
    c, axis, kept = Composition(n), n.get("axis"), np.flatnonzero(n.array(1))
    x = c.operand(0).reshaped(math.prod(n.shape())) if axis is None else c.operand(0)
    axis = n.axis(axis or 0, x.rank)
    need((kept < x.shape[axis]).all(), "its condition is longer than the axis")
    return c.reading(x.then(Gather(axis), c.sketch.constant(kept, "int64")))


@converts("ReverseSequence")
def reverse_sequence(n: View) -> Reading:
    batch, time, lengths = n.get("batch_axis"), n.get("time_axis"), n.array(1)
    need({batch, time} == {0, 1} and n.rank > 1, "its axes are not 0 and 1")
    steps = n.shape()[time]
    fits = lengths.shape == (n.shape()[batch],) and ((lengths >= 0) & (lengths <= steps)).all()
    need(fits, "its sequence_lens do not fit its input")
    need(lengths.size * steps <= 2**16, "it has more than 65,536 steps in all")
    rows = np.moveaxis(np.indices(n.shape()[:2]), 0, -1)
    own, length = rows[..., time], lengths[rows[..., batch]]
    rows[..., time] = np.where(own < length, length - 1 - own, own)
    c = Composition(n)
    return c.reading(c.operand(0).then(GatherND(), c.sketch.constant(rows, "int64")))


@converts("Range")
def arange(n: View) -> Reading:
    if any(n.known(index) is None for index in n.present):
        shaped_by_values(n)
    dtype = n.value(0).tensor.dtype
    need(n.get("stash_type", 1) == 1 or dtype not in NARROW, "its stash_type is not float32")
    c, (start, limit, step) = Composition(n), map(n.number, ("start", "limit", "delta"))
    steps = (limit - start) / step if step else math.inf
    need(math.isfinite(steps), "it never reaches its limit")
    is_close = steps % 1 and math.isclose(steps, round(steps), rel_tol=1e-6)
    n.leaves_open(is_close, "rounding decides how many values it gives")
    first = c.literal(0).cast("float32" if dtype in NARROW else dtype)
    return c.reading(first.then(Range(math.ceil(steps), float(step))).cast(dtype))


@converts("NonZero", "Unique", "ConstantOfShape")
def shaped_by_values(n: View) -> NoReturn:
    raise Skip("the shape that it gives depends on the values that it is given")


@converts("TopK")
def top_k(n: View) -> Reading:
    n.leaves_open(not n.get("sorted", 1), "without `sorted`, the values may come in any order")
    k = n.number("K" if n.opset >= 10 else "k")
    return Reading(TopK(n.get("axis"), k, bool(n.get("largest", 1)), "first"), outputs=[0, 1])


@converts("ArgMax", "ArgMin")
def argmax(n: View) -> Reading:
    keepdims, last = bool(n.get("keepdims")), bool(n.get("select_last_index"))
    return Reading(ArgMax(n.get("axis"), keepdims, n.type == "ArgMin", last))


@converts("Hardmax")
def hardmax(n: View) -> Reading:
    axis, shape = n.axis(n.get("axis")), n.shape()
    if n.opset >= 13 or axis == n.rank - 1:
        return Reading(Hardmax(axis))
    c = Composition(n)
    rows = c.operand(0).reshaped(*with_extent(shape[: axis + 1], axis, math.prod(shape[axis:])))
    return c.reading(rows.then(Hardmax(axis)).reshaped(*shape))


@converts(*RUNNING)
def cumulative(n: View) -> Reading:
    return Reading(
        RUNNING[n.type](n.number("axis"), bool(n.get("exclusive")), bool(n.get("reverse")))
    )


CONVERTERS.update(
    GatherElements=lambda n: Reading(GatherElements(n.get("axis"), from_end=from_end(n)), [0, 1]),
    GatherND=lambda n: Reading(GatherND(n.get("batch_dims", 0), from_end=from_end(n)), [0, 1]),
    LogCumSumExp=lambda n: Reading(LogCumSumExp(n.get("axis"))),
    Trilu=lambda n: Reading(Trilu(bool(n.get("upper")), n.number("k", 0))),
)
