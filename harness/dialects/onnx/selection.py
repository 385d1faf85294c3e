"""Gathering, scattering, ranking, and the other operators that work along an axis."""

from opparity.harness.dialects.onnx.builder import DEFAULTS, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.formats.onnx.names import CUMULATIVE
from opparity.ops.indexing.arange import Range
from opparity.ops.indexing.gather import Gather, GatherElements, GatherND
from opparity.ops.indexing.ranking import ArgMax, Hardmax, TopK
from opparity.ops.indexing.scatter import ScatterElements, Scattering, ScatterND
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.reductions.cumulative import Cumulative, LogCumSumExp


@DIALECT.lowers(Gather, GatherElements, spellings=[DEFAULTS])
def gather(b: OnnxBuilder, op: Gather | GatherElements, x: str, indices: str) -> str:
    if op.from_end:
        b.require_opset(11, "negative indices")
    return b.node(type(op).__name__, x, indices, axis=b.axis(op.axis))


@DIALECT.lowers(GatherND, spellings=[DEFAULTS])
def gather_nd(b: OnnxBuilder, op: GatherND, x: str, indices: str) -> str:
    return b.node("GatherND", x, indices, batch_dims=op.batch_axes)


@DIALECT.lowers(ScatterElements, ScatterND, spellings=[DEFAULTS])
def scatter(b: OnnxBuilder, op: Scattering, *operands: str) -> str:
    if op.reduction in ("max", "min"):
        b.require_opset(18, f"the reduction {op.reduction}")
    axis = b.axis(op.axis) if isinstance(op, ScatterElements) else None
    return b.node(type(op).__name__, *operands, axis=axis, reduction=op.reduction)


@DIALECT.lowers(TopK, spellings=[DEFAULTS])
def top_k(b: OnnxBuilder, op: TopK, x: str) -> list[str]:
    axis = b.last_by_default(op.axis, len(b.shape(x)))
    return b.node_of(2, "TopK", x, b.integers([op.k]), axis=axis, largest=int(op.largest))


@DIALECT.lowers(ArgMax, spellings=[DEFAULTS])
def argmax(b: OnnxBuilder, op: ArgMax, x: str) -> str:
    flags = {"keepdims": int(op.keepdims), "select_last_index": int(op.last)}
    return b.node("ArgMin" if op.smallest else "ArgMax", x, axis=b.axis(op.axis), **flags)


@DIALECT.lowers(Hardmax, spellings=[DEFAULTS])
def hardmax(b: OnnxBuilder, op: Hardmax, x: str) -> str:
    rank = len(b.shape(x))
    if op.axis < rank - 1:
        b.require_opset(13, "a Hardmax that does not flatten")
    return b.node("Hardmax", x, axis=b.last_by_default(op.axis, rank))


@DIALECT.lowers(*CUMULATIVE, spellings=[DEFAULTS])
def cumulative(b: OnnxBuilder, op: Cumulative, x: str) -> str:
    flags = {"exclusive": int(op.exclusive), "reverse": int(op.reverse)}
    return b.node(CUMULATIVE[type(op)], x, b.integers(b.axis(op.axis)), **flags)


@DIALECT.lowers(LogCumSumExp, spellings=[DEFAULTS])
def logcumsumexp(b: OnnxBuilder, op: LogCumSumExp, x: str) -> str:
    return b.node("LogCumSumExp", x, axis=b.axis(op.axis))


@DIALECT.lowers(Trilu, spellings=[DEFAULTS])
def trilu(b: OnnxBuilder, op: Trilu, x: str) -> str:
    diagonal = [] if b.spelling == DEFAULTS and not op.diagonal else [b.integers(op.diagonal)]
    return b.node("Trilu", x, *diagonal, upper=int(op.upper))


@DIALECT.lowers(Range)
def arange(b: OnnxBuilder, op: Range, start: str) -> str:
    limit = b.node("Add", start, b.scalar(op.span(b.case.inputs[0].is_float)))
    return b.node("Range", start, limit, b.scalar(op.step))
