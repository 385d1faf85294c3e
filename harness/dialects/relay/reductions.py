"""Reductions and the softmax family in Relay."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.reductions import reduce
from opparity.ops.reductions.min_prod_l2 import ReduceMin, ReduceProd
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, SoftmaxFamily

FUNCTIONS: dict[type[reduce.Reduction], str] = {
    reduce.ReduceSum: "sum",
    reduce.ReduceAsum: "sum",
    reduce.ReduceSumsq: "sum",
    reduce.ReduceMean: "mean",
    reduce.ReduceMax: "max",
    ReduceMin: "min",
    ReduceProd: "prod",
    reduce.ReduceLogsumexp: "logsumexp",
}


@DIALECT.lowers(*FUNCTIONS)
def reduction(b: RelayBuilder, op: reduce.Reduction, x: Symbol) -> Symbol:
    b.composed = op.coeff != 1 or isinstance(op, reduce.ReduceAsum | reduce.ReduceSumsq)
    if isinstance(op, reduce.ReduceAsum):
        x = b.relay.abs(x)
    elif isinstance(op, reduce.ReduceSumsq):
        x *= x
    # The others resolve a negative axis with the same code as the sum.
    axes = (
        [*map(b.axis, op.axes)]
        if isinstance(op, reduce.ReduceSum | reduce.ReduceLogsumexp)
        else [*op.axes]
    )
    y: Symbol = getattr(b.relay, FUNCTIONS[type(op)])(x, axes, op.keepdims)
    return y if op.coeff == 1 else y * b.scalar(op.coeff)


@DIALECT.lowers(Softmax, LogSoftmax)
def softmax(b: RelayBuilder, op: SoftmaxFamily, x: Symbol) -> Symbol:
    if op.flatten and not b.case.invalid:
        raise Decompose
    return b.name(f"relay.nn.{op.name}")(x, b.axis(op.axis))
