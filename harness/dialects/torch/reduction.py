"""Reductions, and the softmax family."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.dialect import Decompose
from opparity.harness.dialects.torch.builder import CHANNELS_LAST, DIALECT, TorchBuilder
from opparity.ops.reductions import reduce
from opparity.ops.reductions.min_prod_l2 import ReduceL2, ReduceMin, ReduceProd
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, SoftmaxFamily, Softmin

REDUCTIONS: dict[type[reduce.Reduction], str] = {
    reduce.ReduceSum: "torch.sum",
    reduce.ReduceMean: "torch.mean",
    reduce.ReduceAsum: "torch.linalg.vector_norm",
    reduce.ReduceSumsq: "torch.sum",
    reduce.ReduceMax: "torch.amax",
    ReduceMin: "torch.amin",
    ReduceL2: "torch.linalg.vector_norm",
    reduce.ReduceLogsumexp: "torch.logsumexp",
}


@DIALECT.lowers(*REDUCTIONS, spellings=[CHANNELS_LAST])
def reduction(b: TorchBuilder, op: reduce.Reduction, x: Symbol) -> Symbol:
    if isinstance(op, reduce.ReduceSumsq):
        b.compose()
        x = x.square()
    options: dict[str, object] = {"ord": 1} if isinstance(op, reduce.ReduceAsum) else {}
    if isinstance(op, reduce.ReduceSum | reduce.ReduceSumsq) and not b.case.inputs[0].is_float:
        options["dtype"] = b.name(f"torch.{b.case.inputs[0].dtype}")  # or it would be int64
    axes = tuple(map(b.axis, op.axes))
    y = b.name(REDUCTIONS[type(op)])(x, **options, dim=axes, keepdim=op.keepdims)
    if op.coeff == 1:
        return y
    b.compose()
    return y * op.coeff


@DIALECT.lowers(ReduceProd)
def product(b: TorchBuilder, op: ReduceProd, x: Symbol) -> Symbol:
    if len(op.axes) > 1 or op.coeff != 1:
        b.compose()
    for axis in reversed(op.axes):
        x = b.torch.prod(x, axis, op.keepdims, dtype=x.dtype)
    return x if op.coeff == 1 else x * op.coeff


@DIALECT.lowers(Softmax, LogSoftmax, Softmin)
def softmax(b: TorchBuilder, op: SoftmaxFamily, x: Symbol) -> Symbol:
    if op.flatten:
        raise Decompose
    return b.name(f"F.{op.name}")(x, b.axis(op.axis))
