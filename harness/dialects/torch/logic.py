"""Functions of one element, comparisons, logic and bits."""

from opparity.harness.dialects.calls import Symbol, function_name
from opparity.harness.dialects.torch.builder import DIALECT, TorchBuilder
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Where
from opparity.ops.operator import Operator
from opparity.ops.unary.elementary import ELEMENTARY
from opparity.ops.unary.gaussian import GELU, Erf


@DIALECT.lowers(*ELEMENTARY, Erf, Compare, Bitwise, Invert, BitShift, Mod, Classify, Where)
def function(b: TorchBuilder, op: Operator, *operands: Symbol) -> Symbol:
    name = function_name(op)
    return b.name("torch.eq" if name == "equal" else f"torch.{name}")(*operands)


DIALECT.says(GELU, lambda b, op, x: b.F.gelu(x, approximate=op.approximate))
