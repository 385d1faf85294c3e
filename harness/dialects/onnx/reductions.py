"""Reductions, and the softmax family."""

from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.dialects.onnx.builder import DEFAULTS, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.formats.onnx.names import REDUCTIONS
from opparity.ops.reductions import reduce
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, SoftmaxFamily, Softmin


@DIALECT.lowers(*REDUCTIONS, spellings=[DEFAULTS, "opset11"])
def reduction(b: OnnxBuilder, op: reduce.Reduction, x: str) -> str:
    op_type, keepdims = REDUCTIONS[type(op)], int(op.keepdims)
    if b.spelling == DEFAULTS and op.axes == tuple(range(len(b.shape(x)))):
        y = b.node(op_type, x, keepdims=keepdims)
    else:
        y = b.with_axes(op_type, x, [b.axis(axis) for axis in op.axes], keepdims=keepdims)
    b.composed = op.coeff != 1
    return b.node("Mul", y, b.scalar(op.coeff)) if b.composed else y


@DIALECT.lowers(Softmax, LogSoftmax, Softmin, spellings=[DEFAULTS, "opset11"])
def softmax(b: OnnxBuilder, op: SoftmaxFamily, x: str) -> str:
    """Before opset 13, these work on all the axes from `axis` on."""
    shape = b.shape(x)
    rank = len(shape)
    if op.flatten:
        b.prefer_opset(11)
    if isinstance(op, Softmin):
        b.composed = True
        x = b.node("Neg", x)
    op_type = "LogSoftmax" if isinstance(op, LogSoftmax) else "Softmax"
    if op.flatten == (b.opset < 13) or op.axis == rank - 1:
        return b.node(op_type, x, axis=b.last_by_default(op.axis, rank))
    if b.case.invalid or (b.is_alone and b.spelling == "opset11"):
        raise Unsupported("opset 11 flattens")
    b.composed = True
    if op.flatten:
        return b.reshape(b.node(op_type, b.node("Flatten", x, axis=op.axis), axis=1), shape)
    order = list(range(rank))
    order[op.axis], order[-1] = order[-1], order[op.axis]
    y = b.node(op_type, b.node("Transpose", x, perm=order), axis=rank - 1)
    return b.node("Transpose", y, perm=order)
