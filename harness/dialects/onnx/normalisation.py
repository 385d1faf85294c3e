"""Norms, reductions, and the softmax family."""

import numpy as np

from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.dialects.onnx.builder import DEFAULTS, EXPANDED, OnnxBuilder
from opparity.harness.dialects.onnx.language import DIALECT
from opparity.harness.formats.onnx.names import REDUCTIONS
from opparity.ops.batch_norm import FRESH, BatchNorm
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm, Normalize, SampleNorm
from opparity.ops.reductions import reduce
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, SoftmaxFamily, Softmin

RUNNING = {"mean": 0.25, "variance": 0.75}
"""Training does not use these statistics, but the node needs them."""


@DIALECT.lowers(BatchNorm, spellings=[DEFAULTS, "opset9", "fresh_statistics"])
def batch_norm(b: OnnxBuilder, op: BatchNorm, x: str, *given: str) -> str:
    named = dict(zip(op.parameters, given, strict=True))
    absent = FRESH if b.spelling == "fresh_statistics" else FRESH | RUNNING
    channels = b.shape(x)[1]
    operands = [named.get(name) or b.constant(np.full(channels, absent[name])) for name in FRESH]
    # In training, the node must also return the running statistics.
    count = 3 if op.training else 1
    return b.node_of(
        count,
        "BatchNormalization",
        x,
        *operands,
        epsilon=op.epsilon,
        training_mode=int(op.training),
    )[0]


def affine(b: OnnxBuilder, op: SampleNorm, x: str, given: tuple[str, ...]) -> list[str]:
    """A scale and a bias, which ONNX wants even where the model has none."""
    named = dict(zip(op.parameters, given, strict=True))
    shape = op.parameter_shape(b.shape(x))
    return [named.get(n) or b.constant(np.full(shape, FRESH[n])) for n in ("scale", "bias")]


@DIALECT.lowers(InstanceNorm, spellings=[DEFAULTS])
def instance_norm(b: OnnxBuilder, op: InstanceNorm, x: str, *given: str) -> str:
    return b.node("InstanceNormalization", x, *affine(b, op, x, given), epsilon=op.epsilon)


@DIALECT.lowers(LayerNorm, spellings=[DEFAULTS, EXPANDED])
def layer_norm(b: OnnxBuilder, op: LayerNorm, x: str, *given: str) -> str:
    b.require_refusable(x, *given)
    scale, bias = affine(b, op, x, given)
    rank = len(b.shape(x))
    if not b.expands(before=17):
        operands = [scale, bias] if op.bias else [scale]
        axis = b.last_by_default(op.axis, rank)
        return b.node("LayerNormalization", x, *operands, axis=axis, epsilon=op.epsilon)
    # As exporters wrote it before opset 17, which optimisers recognise and fuse.
    b.prefer_opset(13)
    axes = [axis - rank * (b.opset >= 11) for axis in range(op.axis, rank)]
    centred = b.node("Sub", x, b.with_axes("ReduceMean", x, axes))
    variance = b.with_axes("ReduceMean", b.apply("Pow", centred, 2), axes)
    y = b.node("Div", centred, b.node("Sqrt", b.apply("Add", variance, op.epsilon)))
    return b.node("Add", b.node("Mul", y, scale), bias)


@DIALECT.lowers(GroupNorm, spellings=[DEFAULTS, EXPANDED])
def group_norm(b: OnnxBuilder, op: GroupNorm, x: str, *given: str) -> str:
    operands = affine(b, op, x, given)
    if not b.expands(before=21):
        return b.node("GroupNormalization", x, *operands, num_groups=op.groups, epsilon=op.epsilon)
    shape = b.shape(x)
    neutral = b.constant(np.ones(op.groups)), b.constant(np.zeros(op.groups))
    groups = b.reshape(x, [0, op.groups, -1])
    y = b.reshape(b.node("InstanceNormalization", groups, *neutral, epsilon=op.epsilon), shape)
    scale, bias = (b.reshape(each, [-1, *[1] * (len(shape) - 2)]) for each in operands)
    return b.node("Add", b.node("Mul", y, scale), bias)


@DIALECT.lowers(Normalize, spellings=["lp_normalization"])
def normalize(b: OnnxBuilder, op: Normalize, x: str) -> str:
    axes = [b.axis(axis) for axis in op.axes]
    named_norm = op.guard == "max" and op.p in (1, 2)
    # LpNormalization has no epsilon, and gives zeros for a norm of zero.
    if b.spelling == "lp_normalization" and named_norm and len(axes) == 1 and op.epsilon <= 1e-12:
        return b.node("LpNormalization", x, axis=axes[0], p=int(op.p))
    b.composed = True
    if named_norm:
        norm = b.with_axes(f"ReduceL{int(op.p)}", x, axes)
    else:
        total = b.with_axes("ReduceSum", b.apply("Pow", b.node("Abs", x), op.p), axes)
        guarded = b.apply("Add", total, op.epsilon) if op.guard == "add" else total
        norm = b.apply("Pow", guarded, 1 / op.p)
    return b.node("Div", x, b.apply("Max", norm, op.epsilon) if op.guard == "max" else norm)


@DIALECT.lowers(Lrn, spellings=[DEFAULTS])
def lrn(b: OnnxBuilder, op: Lrn, x: str) -> str:
    if (op.region, op.favours) == ("across", "after"):
        return b.node("LRN", x, size=op.size, alpha=op.alpha, beta=op.beta, bias=op.k)
    b.composed = True
    shape, (before, after) = b.shape(x), op.reach
    squares = b.node("Mul", x, x)
    if op.region == "across":
        squares = b.reshape(squares, [shape[0], 1, shape[1], -1])
        kernel, pads = [op.size, 1], [before, 0, after, 0]
    else:
        kernel, pads = [op.size] * 2, [before, before, after, after]
    means = b.node("AveragePool", squares, kernel_shape=kernel, pads=pads, count_include_pad=1)
    base = b.apply("Add", b.apply("Mul", b.reshape(means, shape), op.alpha), op.k)
    return b.node("Div", x, b.apply("Pow", base, op.beta))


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
