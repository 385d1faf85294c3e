"""The layers whose right values do not fit the model's own precision, where that matters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opparity.harness.verifying.model import Single, Unknown, Values
from opparity.harness.verifying.windows import Windows, as_input, too_large
from opparity.ops.case import Case
from opparity.ops.graphs.walk import precise
from opparity.ops.movement import Movement
from opparity.ops.oracle.typical import least_error
from opparity.ops.tensor import Array, Tensor
from opparity.ops.unary.cast import Cast


@dataclass(frozen=True, eq=False)
class Overflow:
    single: Single
    problem: str


def overflows(windows: Windows, seen: Values) -> list[Overflow]:
    """Runs the model as its types store it, and from each overflow on also with the true values.

    One is harmless if the two meet again, as when two masks add up to -inf before a softmax. So is
    that of a cast, which is defined, as long as nothing computes with it.
    """
    model, found = windows.model, dict[Overflow, None]()
    stored, true = dict[int, Array](), dict[int, Array]()
    causes: dict[int, list[Overflow]] = {}
    computed_with = set[Overflow]()
    ends = model.document.wiring.read_elsewhere
    for index, layer, given in model.in_turn(stored, seen):
        case = layer.case
        inherited = list(dict.fromkeys(c for value in given for c in causes.get(value, ())))
        try:
            operands = windows.operands(index, given)
            values = list(map(as_input, operands, case.inputs))
            # A runtime's option narrows the file's weights and the inputs too.
            if count := sum(map(too_large, operands, values)):
                problem = f"{count} of its weights and inputs are too large for {case.precision}"
                inherited.append(Overflow(Single(index, values), problem))
            own, exact = _unrounded(case, values), operands if count else values
            other = [true.get(v or 0, x) for v, x in zip(layer.reads, exact, strict=True)]
            rights = _unrounded(case, other) if inherited else own
        except Unknown:
            found |= dict.fromkeys(inherited)
            continue
        computes = not isinstance(case.op, (Cast, Movement))
        computed_with.update(inherited if computes else ())
        for value, tensor, y, right in zip(layer.writes, case.outputs, own, rights, strict=False):
            stored[value], blamed = as_input(y, tensor), inherited
            if count := too_large(y, stored[value]):
                problem = f"{count} of its {y.size} right values are too large for {tensor.dtype}"
                blamed = [*inherited, Overflow(Single(index, values), problem)]
                computed_with.update(blamed if computes else ())
            if not blamed:
                continue
            fitted = as_input(right, tensor)
            right = np.where(np.isinf(fitted), right, fitted)
            if not np.array_equal(stored[value], right, equal_nan=True):
                true[value], causes[value] = right, blamed
                if value in ends and not _are_close(stored[value], right, tensor):
                    found |= dict.fromkeys(blamed)
    return [overflow for overflow in found if overflow in computed_with]


def _unrounded(case: Case, values: Sequence[Array]) -> list[Array]:
    values = [precise(x).reshape(t.shape) for x, t in zip(values, case.inputs, strict=True)]
    if not case.is_safe_on(values, [None] * len(values)):
        raise Unknown("an index is out of range")
    if isinstance(case.op, Cast) and case.outputs[0].is_float:
        return [values[0].astype(np.float64)]
    with np.errstate(all="ignore"):
        return case.reference(values)


def _are_close(stored: Array, right: Array, tensor: Tensor) -> bool:
    size = np.abs(precise(stored)[np.isfinite(stored)] * 1.0).max(initial=0)
    room = 8 * least_error(tensor.dtype) * size
    return bool(np.allclose(precise(stored), right, 0, room, equal_nan=True))
