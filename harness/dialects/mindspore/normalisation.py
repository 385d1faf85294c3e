"""Normalisations, softmaxes and reductions in MindSpore."""

import math
from collections.abc import Sequence

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose, only_if
from opparity.harness.dialects.mindspore.builder import DIALECT, FUNCTION, MindSporeBuilder
from opparity.ops.batch_norm import FRESH, BatchNorm
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm, Normalize
from opparity.ops.reductions import reduce
from opparity.ops.reductions.min_prod_l2 import ReduceMin, ReduceProd
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, SoftmaxFamily, Softmin
from opparity.ops.rounding import PRECISIONS
from opparity.ops.tensor import Shape

TERMS: dict[type[reduce.Reduction], str] = {reduce.ReduceAsum: "Abs", reduce.ReduceSumsq: "Square"}
"""The primitive for each element, in the reductions that MindSpore can only write as sums."""
REDUCTIONS = (reduce.ReduceSum, reduce.ReduceMean, reduce.ReduceMax, ReduceMin, ReduceProd)


def parameters(
    b: MindSporeBuilder, given: dict[str, Symbol], names: Sequence[str], shape: Shape
) -> list[Symbol]:
    """The primitives take every parameter, so an absent one is a fresh model's."""
    return [given[name] if name in given else b.filled(shape, FRESH[name]) for name in names]


@DIALECT.lowers(BatchNorm, spellings=[FUNCTION])
def batch_norm(b: MindSporeBuilder, op: BatchNorm, x: Symbol, *rest: Symbol) -> Symbol:
    given = dict(zip(op.parameters, rest, strict=True))
    scale, bias, mean, variance = parameters(b, given, list(FRESH), b.shape[1:2])
    if b.spelling == FUNCTION:
        only_if(len(b.shape) < 5)
        return b.ops.batch_norm(x, mean, variance, scale, bias, op.training, eps=op.epsilon)
    if len(b.shape) in (2, 4):
        return b.ops.BatchNorm(op.training, op.epsilon)(x, scale, bias, mean, variance)[0]
    # The primitive is for ranks 2 and 4; nn.BatchNorm3d reshapes too.
    image = b.reshape(x, (*b.shape[:3], -1))
    y = b.ops.BatchNorm(op.training, op.epsilon)(image, scale, bias, mean, variance)[0]
    return b.reshape(y, b.shape)


@DIALECT.lowers(LayerNorm)
def layer_norm(b: MindSporeBuilder, op: LayerNorm, x: Symbol, *rest: Symbol) -> Symbol:
    given = dict(zip(op.parameters, rest, strict=True))
    scale, bias = parameters(b, given, ("scale", "bias"), b.shape[op.axis :])
    # Of the negative axes, the primitive takes only -1.
    axis = b.axis(op.axis) if op.axis == len(b.shape) - 1 else op.axis
    return b.ops.LayerNorm(axis, axis, op.epsilon)(x, scale, bias)[0]


@DIALECT.lowers(GroupNorm, InstanceNorm)
def group_norm(
    b: MindSporeBuilder, op: GroupNorm | InstanceNorm, x: Symbol, *rest: Symbol
) -> Symbol:
    given = dict(zip(op.parameters, rest, strict=True))
    # InstanceNorm has no CPU kernel.
    b.composed = isinstance(op, InstanceNorm)
    groups = op.groups if isinstance(op, GroupNorm) else b.shape[1]
    return b.ops.group_norm(x, groups, given.get("scale"), given.get("bias"), op.epsilon)


@DIALECT.lowers(Normalize)
def normalize(b: MindSporeBuilder, op: Normalize, x: Symbol) -> Symbol:
    axes = tuple(map(b.axis, op.axes))
    tiny = PRECISIONS[b.case.precision].tiny
    if (op.p, op.guard, len(axes)) == (2, "max", 1) and op.epsilon**2 >= tiny:
        # Its epsilon guards the sum of the squares, not the norm.
        return b.ops.L2Normalize(axes[0], op.epsilon**2)(x)
    raise Decompose


@DIALECT.lowers(Lrn)
def lrn(b: MindSporeBuilder, op: Lrn, x: Symbol) -> Symbol:
    if op.region != "across" or op.size % 2 == 0:
        raise Decompose
    # Its alpha weighs the sum of the squares, not their mean.
    primitive = b.ops.LRN(op.size // 2, op.k, op.alpha / op.size, op.beta)
    if len(b.shape) == 4:
        return primitive(x)
    return b.reshape(primitive(b.reshape(x, (*b.shape[:3], math.prod(b.shape[3:])))), b.shape)


@DIALECT.lowers(Softmax, Softmin, LogSoftmax)
def softmax(b: MindSporeBuilder, op: SoftmaxFamily, x: Symbol) -> Symbol:
    if op.flatten:
        raise Decompose
    return b.name(f"ops.{op.name}")(x, b.axis(op.axis))


@DIALECT.lowers(*REDUCTIONS, *TERMS, reduce.ReduceLogsumexp)
def reduction(b: MindSporeBuilder, op: reduce.Reduction, x: Symbol) -> Symbol:
    axes = tuple(map(b.axis, op.axes))
    if isinstance(op, reduce.ReduceLogsumexp):
        y = b.ops.logsumexp(x, axes, op.keepdims)
    elif each := TERMS.get(type(op)):
        b.composed = True
        y = b.ops.ReduceSum(op.keepdims)(b.name(f"ops.{each}")()(x), axes)
    else:
        y = b.name(f"ops.{type(op).__name__}")(op.keepdims)(x, axes)
    if op.coeff == 1:
        return y
    b.composed = True
    return y * op.coeff
