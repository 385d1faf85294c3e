"""Operators that take indices, or parts of a tensor."""

from opparity.harness.dialects.onnx.builder import DEFAULTS, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.dialects.trial import only_if
from opparity.ops.indexing.embed import Embed
from opparity.ops.one_hot import OneHot
from opparity.ops.operator import GRAPH
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.slicing.crop import Crop

FROM_END = "from_end"
OPEN_END = 2**63 - 1


@DIALECT.lowers(OneHot, spellings=[DEFAULTS, "vector_depth", "opset9", "then_cast"])
def one_hot(b: OnnxBuilder, op: OneHot, indices: str) -> str:
    """A negative index is all off in opset 9, and counts from the end since opset 11."""
    dtype, rank = b.case.inputs[0].dtype, b.case.inputs[0].rank + 1
    if op.outside == "wrap":
        b.require_opset(11, "negative indices")
    if b.opset >= 11 and op.outside == "off":
        b.composed = True
        negative = b.node("Less", indices, b.constant(0, dtype))
        indices = b.node("Where", negative, b.constant(op.depth, dtype), indices)
    depth = b.constant([op.depth] if b.spelling == "vector_depth" else op.depth, dtype)
    values = b.constant([op.off, op.on])
    hot = b.node("OneHot", indices, depth, values, axis=b.last_by_default(op.axis, rank))
    # Relax's OneHot gives float64, which would keep the steps behind it from being tested.
    is_cast = b.spelling == "then_cast" or b.whole.case.op.name == GRAPH
    return b.cast(hot, "float32") if is_cast else hot


@DIALECT.lowers(Embed, spellings=[DEFAULTS])
def embed(b: OnnxBuilder, op: Embed, indices: str, table: str, *bias: str) -> str:
    rows = b.node("Gather", table, indices, axis=b.axis(0, 2))
    if not bias:
        return rows
    b.require_refusable(table, *bias)
    b.composed = True
    return b.node("Add", rows, *bias)


@DIALECT.lowers(Select, spellings=[FROM_END])
def select(b: OnnxBuilder, op: Select, x: str) -> str:
    shape, index = b.shape(x), op.index
    if 0 <= op.axis < len(shape):
        only_if(not b.case.invalid, "a runtime may read out of bounds at this index")
        index -= shape[op.axis] * (b.spelling == FROM_END and b.opset >= 11)
    return b.node("Gather", x, b.integers(index), axis=b.axis(op.axis))


@DIALECT.lowers(Split, spellings=[DEFAULTS, "opset11", "num_outputs"])
def split(b: OnnxBuilder, op: Split, x: str) -> list[str]:
    count, axis = len(op.sizes), b.axis(op.axis)
    if b.opset < 13:
        return b.node_of(count, "Split", x, axis=axis, split=op.sizes)
    # Without sizes, every part but the last is as long as it must be for `count` of them to do.
    implied = not b.case.invalid and set(op.sizes[:-1]) <= {-(-sum(op.sizes) // count)}
    if implied and b.spelling == "num_outputs":
        return b.node_of(count, "Split", x, axis=axis, num_outputs=count)
    if implied and b.spelling == DEFAULTS and len(set(op.sizes)) == 1:
        b.prefer_opset(13)
        return b.node_of(count, "Split", x, axis=axis, num_outputs=count if b.opset >= 18 else None)
    return b.node_of(count, "Split", x, b.integers(op.sizes), axis=axis)


@DIALECT.lowers(Slice, spellings=[DEFAULTS, FROM_END, "opset9"])
def slice_(b: OnnxBuilder, op: Slice, x: str) -> str:
    starts, ends, unit_steps = op.starts, op.ends, set(op.steps) == {1}
    if b.opset < 10:
        if not unit_steps:
            b.lacks("steps came with opset 10")
        return b.node("Slice", x, starts=starts, ends=ends, axes=op.axes)
    if b.spelling == FROM_END and not b.case.invalid:
        extents = [b.shape(x)[axis] for axis in op.axes]
        starts, ends = (tuple(map(from_end, indices, extents)) for indices in (starts, ends))
    operands = [starts, ends, tuple(map(b.axis, op.axes)), op.steps]
    if b.spelling == DEFAULTS and unit_steps:
        del operands[2 if op.axes == tuple(range(len(b.shape(x)))) else 3 :]
    return b.node("Slice", x, *map(b.integers, operands))


def from_end(index: int, extent: int) -> int:
    """Exporters write an open end as the largest integer of its sign."""
    if index < 0:
        return -OPEN_END
    return index - extent if index < extent else OPEN_END


@DIALECT.lowers(Crop)
def crop(b: OnnxBuilder, op: Crop, x: str, reference: str) -> str:
    only_if(not b.case.invalid, "ONNX's Slice clamps a crop that does not fit")
    cuts = op.cuts(b.shape(reference))
    starts, ends = [cut.start for cut in cuts], [cut.stop for cut in cuts]
    axes = [b.axis(axis) for axis in range(op.axis, len(b.shape(x)))]
    if b.opset < 10:
        return b.node("Slice", x, starts=starts, ends=ends, axes=axes)
    return b.node("Slice", x, *map(b.integers, (starts, ends, axes)))
