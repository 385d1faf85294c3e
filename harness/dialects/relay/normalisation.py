"""Normalisations, softmaxes and reductions in Relay."""

import math
from collections.abc import Sequence

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.batch_norm import BatchNorm, batch_axes
from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm, Normalize, SampleNorm
from opparity.ops.reductions import reduce
from opparity.ops.reductions.min_prod_l2 import ReduceMin, ReduceProd
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, SoftmaxFamily
from opparity.ops.rounding import TINY

AS_SUMS = (reduce.ReduceAsum, reduce.ReduceSumsq)
OWN = (reduce.ReduceSum, reduce.ReduceMean, reduce.ReduceMax, ReduceMin, ReduceProd)


def affine(
    b: RelayBuilder, op: BatchNorm | SampleNorm, given: Sequence[Symbol], extent: int
) -> dict[str, object]:
    """The keywords that the norms share. They take a gamma and a beta even when switched off."""
    named = dict(zip(op.parameters, given, strict=True))
    # NaN shows if a norm uses what it was told to ignore.
    unused = None if op.scale and op.bias else b.filled(math.nan, (extent,))
    return {
        "gamma": named.get("scale", unused),
        "beta": named.get("bias", unused),
        "epsilon": op.epsilon,
        "center": op.bias,
        "scale": op.scale,
    }


@DIALECT.lowers(BatchNorm)
def batch_norm(b: RelayBuilder, op: BatchNorm, x: Symbol, *given: Symbol) -> Symbol:
    b.composed = op.training
    moments = b.relay.mean_variance(x, batch_axes(len(b.shape))) if op.training else given[-2:]
    keywords = affine(b, op, given, b.shape[1])
    return b.nn.batch_norm(x, moving_mean=moments[0], moving_var=moments[1], **keywords)[0]


@DIALECT.lowers(InstanceNorm)
def instance_norm(b: RelayBuilder, op: InstanceNorm, x: Symbol, *given: Symbol) -> Symbol:
    return b.nn.instance_norm(x, **affine(b, op, given, b.shape[1]))


@DIALECT.lowers(GroupNorm)
def group_norm(b: RelayBuilder, op: GroupNorm, x: Symbol, *given: Symbol) -> Symbol:
    return b.nn.group_norm(x, num_groups=op.groups, **affine(b, op, given, b.shape[1]))


@DIALECT.lowers(LayerNorm)
def layer_norm(b: RelayBuilder, op: LayerNorm, x: Symbol, *given: Symbol) -> Symbol:
    extent = math.prod(b.shape[op.axis :])
    if op.axis == len(b.shape) - 1:
        return b.nn.layer_norm(x, **affine(b, op, given, extent))
    b.composed = True
    b.cannot_state_invalid("Relay normalises one axis, so the others are merged into it")
    rows = b.relay.reshape(x, (-1, extent))
    flat = [b.relay.reshape(parameter, (extent,)) for parameter in given]
    return b.relay.reshape(b.nn.layer_norm(rows, **affine(b, op, flat, extent)), b.shape)


@DIALECT.lowers(Normalize)
def normalize(b: RelayBuilder, op: Normalize, x: Symbol) -> Symbol:
    if (op.p, op.guard) == (2, "max") and TINY <= op.epsilon**2 <= 1 / TINY:
        # Relay's epsilon is a floor under the sum of squares, not under its root.
        return b.nn.l2_normalize(x, op.epsilon**2, op.axes)
    raise Decompose


@DIALECT.lowers(Lrn)
def lrn(b: RelayBuilder, op: Lrn, x: Symbol) -> Symbol:
    if (op.region, op.favours) != ("across", "after"):
        raise Decompose
    b.composed = len(b.shape) != 4
    image = b.relay.reshape(x, (0, 0, 1, -1)) if b.composed else x
    y = b.nn.lrn(image, op.size, bias=op.k, alpha=op.alpha, beta=op.beta)
    return b.relay.reshape(y, b.shape) if b.composed else y


@DIALECT.lowers(*OWN, *AS_SUMS, reduce.ReduceLogsumexp)
def reduction(b: RelayBuilder, op: reduce.Reduction, x: Symbol) -> Symbol:
    b.composed, name = op.coeff != 1, op.name.removeprefix("reduce_")
    if isinstance(op, AS_SUMS):
        b.composed, name, x = True, "sum", b.relay.abs(x) if name == "asum" else x * x
    # The others resolve a negative axis with the same code as the sum.
    is_spelt = isinstance(op, reduce.ReduceSum | reduce.ReduceLogsumexp)
    y = b.name(f"relay.{name}")(x, [*map(b.axis, op.axes)] if is_spelt else [*op.axes], op.keepdims)
    return y if op.coeff == 1 else y * b.scalar(op.coeff)


@DIALECT.lowers(Softmax, LogSoftmax)
def softmax(b: RelayBuilder, op: SoftmaxFamily, x: Symbol) -> Symbol:
    if op.flatten and not b.case.invalid:
        raise Decompose
    return b.name(f"relay.nn.{op.name}")(x, b.axis(op.axis))
