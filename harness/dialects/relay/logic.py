"""Functions of one element, comparisons, logic and bits in Relay."""

from opparity.harness.dialects.calls import Symbol
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Where
from opparity.ops.operator import Operator
from opparity.ops.unary.elementary import NEAR_ZERO, ROUNDINGS, TRIGONOMETRY
from opparity.ops.unary.gaussian import Erf

DIALECT.cannot_express(*NEAR_ZERO, reason="Relay has only exp and log, which lose these digits")


def function_name(op: Operator, dtype: str) -> str:
    match op:
        case Compare():
            return op.relation
        case Bitwise() | Invert():
            operation = op.operation if isinstance(op, Bitwise) else "not"
            return f"{'logical' if dtype == 'bool' else 'bitwise'}_{operation}"
        case BitShift():
            return f"{op.direction}_shift"
        case Mod():
            return "mod" if op.truncated else "floor_mod"
    return op.name


@DIALECT.lowers(*TRIGONOMETRY, *ROUNDINGS, Erf, Compare, Bitwise, Invert, BitShift, Mod, Where)
def function(b: RelayBuilder, op: Operator, *operands: Symbol) -> Symbol:
    return b.name(f"relay.{function_name(op, b.case.inputs[0].dtype)}")(*operands)


@DIALECT.lowers(Classify)
def classify(b: RelayBuilder, op: Classify, x: Symbol) -> Symbol:
    if op.kind in ("nan", "inf"):
        return b.name(f"relay.is{op.kind}")(x)
    b.composed = True
    beyond = b.relay.greater if op.kind == "posinf" else b.relay.less
    return b.relay.logical_and(b.relay.isinf(x), beyond(x, b.scalar(0)))
