"""Functions of one element, comparisons, logic and bits."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.torch.builder import DIALECT, TorchBuilder
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Where
from opparity.ops.operator import Operator
from opparity.ops.unary.elementary import ELEMENTARY
from opparity.ops.unary.gaussian import GELU, Erf


def function_name(op: Operator) -> str:
    match op:
        case Compare():
            return "eq" if op.relation == "equal" else op.relation
        case Bitwise():
            return f"bitwise_{op.operation}"
        case Invert():
            return "bitwise_not"
        case BitShift():
            return f"bitwise_{op.direction}_shift"
        case Mod():
            return "fmod" if op.truncated else "remainder"
        case Classify():
            return f"is{op.kind}"
    return op.name


@DIALECT.lowers(*ELEMENTARY, Erf, Compare, Bitwise, Invert, BitShift, Mod, Classify, Where)
def function(b: TorchBuilder, op: Operator, *operands: Symbol) -> Symbol:
    return b.name(f"torch.{function_name(op)}")(*operands)


@DIALECT.lowers(GELU)
def gelu(b: TorchBuilder, op: GELU, x: Symbol) -> Symbol:
    return b.F.gelu(x, approximate=op.approximate)
