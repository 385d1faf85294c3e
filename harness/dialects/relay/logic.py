"""Functions of one element, comparisons, logic and bits in Relay."""

from opparity.harness.dialects.calls import Symbol, function_name
from opparity.harness.dialects.relay.builder import DIALECT, RelayBuilder
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Where
from opparity.ops.operator import Operator
from opparity.ops.unary.elementary import NEAR_ZERO, ROUNDINGS, TRIGONOMETRY
from opparity.ops.unary.gaussian import Erf

DIALECT.cannot_express(*NEAR_ZERO, reason="Relay has only exp and log, which lose these digits")


NAMES = {
    **{f"bitwise_{side}_shift": f"{side}_shift" for side in ("left", "right")},
    "fmod": "mod",
    "remainder": "floor_mod",
}
"""Where Relay's are not the usual ones."""


@DIALECT.lowers(*TRIGONOMETRY, *ROUNDINGS, Erf, Compare, Bitwise, Invert, BitShift, Mod, Where)
def function(b: RelayBuilder, op: Operator, *operands: Symbol) -> Symbol:
    name = function_name(op, logical=b.case.inputs[0].dtype == "bool")
    return b.name(f"relay.{NAMES.get(name, name)}")(*operands)


@DIALECT.lowers(Classify)
def classify(b: RelayBuilder, op: Classify, x: Symbol) -> Symbol:
    if op.kind in ("nan", "inf"):
        return b.name(f"relay.is{op.kind}")(x)
    b.composed = True
    beyond = b.relay.greater if op.kind == "posinf" else b.relay.less
    return b.relay.logical_and(b.relay.isinf(x), beyond(x, b.scalar(0)))
