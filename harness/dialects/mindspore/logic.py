"""Functions of one element, comparisons, logic and bits in MindSpore."""

from opparity.harness.dialects.calls import Symbol, function_name
from opparity.harness.dialects.mindspore.builder import DIALECT, MindSporeBuilder
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Where
from opparity.ops.operator import Operator
from opparity.ops.unary.elementary import ELEMENTARY
from opparity.ops.unary.gaussian import GELU, Erf


@DIALECT.lowers(*ELEMENTARY, Erf, Compare, Bitwise, Invert, BitShift, Classify, Where)
def function(b: MindSporeBuilder, op: Operator, *operands: Symbol) -> Symbol:
    name = function_name(op, logical=b.case.inputs[0].dtype == "bool")
    return b.name("ops.invert" if name == "bitwise_not" else f"ops.{name}")(*operands)


@DIALECT.lowers(Mod)
def mod(b: MindSporeBuilder, op: Mod, x: Symbol, divisor: Symbol) -> Symbol:
    return (b.ops.Mod if op.truncated else b.ops.FloorMod)()(x, divisor)


DIALECT.says(GELU, lambda b, op, x: b.ops.gelu(x, op.approximate))
