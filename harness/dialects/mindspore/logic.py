"""Functions of one element, comparisons, logic and bits in MindSpore."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.mindspore.builder import DIALECT, MindSporeBuilder
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Where
from opparity.ops.operator import Operator
from opparity.ops.unary.elementary import ELEMENTARY
from opparity.ops.unary.gaussian import GELU, Erf


def function_name(op: Operator, dtype: str) -> str:
    match op:
        case Compare():
            return op.relation
        case Bitwise():
            return f"{'logical' if dtype == 'bool' else 'bitwise'}_{op.operation}"
        case Invert() if dtype == "bool":
            return "logical_not"
        case BitShift():
            return f"bitwise_{op.direction}_shift"
        case Classify():
            return f"is{op.kind}"
    return op.name


@DIALECT.lowers(*ELEMENTARY, Erf, Compare, Bitwise, Invert, BitShift, Classify, Where)
def function(b: MindSporeBuilder, op: Operator, *operands: Symbol) -> Symbol:
    return b.name(f"ops.{function_name(op, b.case.inputs[0].dtype)}")(*operands)


@DIALECT.lowers(Mod)
def mod(b: MindSporeBuilder, op: Mod, x: Symbol, divisor: Symbol) -> Symbol:
    return (b.ops.Mod if op.truncated else b.ops.FloorMod)()(x, divisor)


@DIALECT.lowers(GELU)
def gelu(b: MindSporeBuilder, op: GELU, x: Symbol) -> Symbol:
    return b.ops.gelu(x, op.approximate)
