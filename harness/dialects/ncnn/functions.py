"""Functions of one element, and what ncnn lacks for want of integer and bool blobs."""

from opparity.harness.dialects.ncnn.builder import Mat, Net
from opparity.harness.dialects.ncnn.language import DIALECT
from opparity.ops import logic
from opparity.ops.indexing import gather, ranking, scatter
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.reductions.cumulative import CumProd, LogCumSumExp
from opparity.ops.unary.elementary import ELEMENTARY, Elementary
from opparity.ops.unary.gaussian import GELU, Erf

DIALECT.cannot_express(
    *(logic.Compare, logic.Bitwise, logic.Invert, logic.BitShift, logic.Classify, logic.Where),
    *(ranking.TopK, ranking.ArgMax),
    reason="ncnn has no blobs of bools or integers",
)
DIALECT.cannot_express(
    *(gather.Gather, gather.GatherElements, gather.GatherND),
    *(scatter.ScatterElements, scatter.ScatterND),
    reason="no ncnn layer but Embed takes indices",
)
DIALECT.cannot_express(CumProd, LogCumSumExp, Trilu, reason="ncnn has no such layer")


@DIALECT.lowers(*ELEMENTARY)
def function(net: Net, op: Elementary, x: Mat) -> Mat:
    return x.unary(op.name)


@DIALECT.lowers(logic.Mod)
def mod(net: Net, op: logic.Mod, x: Mat, divisor: Mat) -> Mat:
    return x.binary("fmod" if op.truncated else "remainder", divisor)


DIALECT.says(Erf, lambda net, op, x: x.then("Erf"))
DIALECT.says(GELU, lambda net, op, x: x.then("GELU", fast_gelu=op.approximate == "tanh"))
