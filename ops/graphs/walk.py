"""The oracle's walk through a graph, which carries an error beside each value."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opparity.ops import special
from opparity.ops.binary import Add, Mul, Sub
from opparity.ops.case import Case
from opparity.ops.graphs.step import Step, Steps
from opparity.ops.integers import is_whole, overflows
from opparity.ops.logic import Where
from opparity.ops.movement import Movement
from opparity.ops.operator import as_list
from opparity.ops.quantised.grid import Quantised
from opparity.ops.reshaping.pad_repeat import Pad
from opparity.ops.rounding import FLOAT32, FLUSHED, PRECISIONS, TINY, in_force, rounding_in
from opparity.ops.tensor import Array, Tensor
from opparity.ops.traits import Arithmetic, Local
from opparity.ops.unary.cast import Cast

Widen = Callable[[Case, Sequence[Array], Array, Array | None], Array | None]
"""Adds what a runtime is allowed to a step's bound, given the inputs, one output and that bound."""

Rerun = Callable[[Case, Sequence["Carried"], list["Carried"], Widen | None], list["Carried"]]
"""Gives a step's results their `runs`, given its operands and those results."""

LARGEST = 2.0**60
"""Past this, a square overflows, so an honest rewrite may too."""

MASKING = (Movement, Add, Sub, Mul, Where, Cast)
LARGEST_MASK = 3.403e38
"""An attention mask hands the lowest float32 through these steps, which square nothing."""

FAR = 1e3
"""What stands for an infinity while the errors of the finite elements are worked out."""

SMALL_INTEGER = 128
"""Up to here, a sum or product of integers is exact in every dtype."""

SECOND_ORDER = 1.01
"""A step also rounds the error that it inherits."""


@dataclass(frozen=True)
class Substituting:
    """A `Widen` for a runtime that is also allowed to compute some steps in another way."""

    widen: Widen
    as_run: Callable[[Case], Case]

    def __call__(self, case: Case, x: Sequence[Array], y: Array, own: Array | None) -> Array | None:
        return self.widen(case, x, y, own)


@dataclass(frozen=True)
class Carried:
    value: Array
    error: Array | None = None
    """None if the value is exact. Where it is undefined, this is infinite and the value is NaN."""
    size: Array | None = None
    """The value as linear steps would give it if nothing cancelled; None if that is its own."""
    defined: bool = True
    """Whether all elements are."""
    runs: tuple[Array, ...] = ()
    """The value in each honest rerun; none if nothing on its way has rounded."""

    @property
    def tolerance(self) -> Array:
        """The error, with zeros where the value is exact."""
        return np.zeros(self.value.shape) if self.error is None else self.error


def walk(
    steps: Steps,
    inputs: Mapping[str, Array | Carried],
    wanted: Collection[str],
    bounds: bool = True,
    widen: Widen | None = None,
    *,
    exact_up_to: int = 1,
    goes_on: bool = False,
    rerun: Rerun | None = None,
) -> dict[str, Carried]:
    """The wanted values by name. Without `bounds`, the errors only mark what is undefined.

    Arithmetic on integers of up to `exact_up_to` has no error. With `goes_on`, a later walk takes
    up these values.
    """
    if isinstance(widen, Substituting):
        steps = [replace(step, case=widen.as_run(step.case)) for step in steps]
    carried = {k: x if isinstance(x, Carried) else Carried(precise(x)) for k, x in inputs.items()}
    last_reader = {name: step for step in steps for name in step.inputs}
    with np.errstate(all="ignore"):
        for step in steps:
            operands = [carried[name] for name in step.inputs]
            if not step.case.is_safe_on([x.value for x in operands], [x.error for x in operands]):
                # The runtime may read anything, or die.
                return carried | {name: x for each in steps for name, x in _undefined(each).items()}
            if all(x.defined for x in operands) or isinstance(step.case.op, Local | Where):
                is_read = goes_on or any(name in last_reader for name in step.outputs)
                top = LARGEST_MASK if isinstance(step.case.op, MASKING) else LARGEST
                with rounding_in(PRECISIONS[step.case.precision]):
                    results = _take(step.case, operands, bounds, is_read, widen, top)
                if _is_exact(step.case, operands, results, exact_up_to):
                    results = [Carried(y.value) for y in results]
                elif rerun and (isinstance(step.case.op, Movement) or not step.case.has_empty):
                    results = rerun(step.case, operands, results, widen)
                carried.update(zip(step.outputs, results, strict=True))
            else:
                carried.update(_undefined(step))
            for name in step.inputs:
                if last_reader[name] is step and name not in wanted:
                    carried.pop(name, None)
    return carried


def precise(value: Array) -> Array:
    return value.astype(np.float64, copy=False) if value.dtype.kind == "f" else value


def undefined_where(y: Carried, strays: Array | bool) -> Carried:
    if not np.any(strays):
        return y
    value = np.where(strays, np.nan, y.value) if y.value.dtype.kind == "f" else y.value
    return replace(y, value=value, error=np.where(strays, np.inf, y.tolerance), defined=False)


def _is_exact(
    case: Case, operands: Sequence[Carried], results: Sequence[Carried], top: int
) -> bool:
    """Any error in 1 - mask, times the mask's -3e38, would swamp all that follows."""
    if not isinstance(case.op, Add | Sub | Mul | Cast):
        return False
    if any(x.error is not None or x.runs for x in operands) or not all(y.defined for y in results):
        return False
    parts = (part for x in (*operands, *results) for part in (x.value.flat[:16], x.value))
    return all(np.all((np.abs(x * 1.0) <= top) & (x % 1 == 0)) for x in parts)


def _undefined(step: Step) -> dict[str, Carried]:
    tensors = zip(step.outputs, step.case.outputs, strict=True)
    return {
        name: _checked(np.zeros(t.shape, "f8" if t.is_float else t.storage), None, None, True)
        for name, t in tensors
    }


def _take(
    case: Case,
    operands: Sequence[Carried],
    bounds: bool,
    is_read: bool,
    widen: Widen | None,
    top: float,
) -> list[Carried]:
    op, values = case.op, [x.value for x in operands]
    outputs = case.reference(values)
    if case.has_empty and not isinstance(op, Movement):
        return [_checked(y, None, None, False) for y in outputs]
    if isinstance(op, Where) and not all(x.defined for x in operands):
        # It drops an undefined element that it is certain not to choose.
        holds, a, b = marks = [np.isinf(x.tolerance) for x in operands]
        [y] = _take(case, list(map(_zeroed, operands, marks)), bounds, is_read, widen, top)
        chosen = np.where(operands[0].tolerance > 0, a | b, np.where(values[0], a, b))
        return [undefined_where(y, holds | chosen)]
    if any(map(_has_special_values, operands)):
        return _of_special_values(case, operands, outputs, bounds, widen)
    if isinstance(op, Cast) and (past := _cast_to_infinity(op, operands[0])).any():
        [x] = operands
        rest = replace(x, value=np.where(past, 0, x.value).astype(x.value.dtype))
        [y] = _take(case, [rest], bounds, is_read, widen, top)
        error = None if y.error is None else np.where(past, 0, y.error)
        return [replace(y, value=np.where(past, outputs[0], y.value), error=error)]
    strays = op.outside_domain(values, outputs[0])
    if isinstance(op, Arithmetic):
        for x in operands:
            if not x.defined:
                # A comparison would hide a NaN.
                strays = strays | np.isinf(x.tolerance)
    elif not all(x.defined for x in operands) and outputs[0].dtype.kind != "f":
        strays = True
    masked = _masked(case, values, outputs[0]) if isinstance(op, MASKING) else False
    if not bounds:
        return [_checked(y, None, None, strays, top, masked) for y in outputs]

    # Optimisers fold and reassociate linear steps, so these may round terms that would cancel.
    terms, sizes, is_elementwise = values, None, isinstance(op, Arithmetic)
    if op.is_linear and case.outputs[0].is_float:
        terms = [x.value if x.size is None else np.copysign(x.size, x.value) for x in operands]
        sizes = op.magnitudes(terms, values) if is_read or is_elementwise else None
    own = case.bounds(terms, as_list(sizes) if sizes is not None and is_elementwise else outputs)
    errors: list[Array | None] = [None] * len(outputs)
    if own is not None:
        pairs = zip(own, outputs, strict=True)
        lost = FLUSHED if op.is_linear else TINY
        errors = [e if is_whole(y) else e + lost * (y != 0) for e, y in pairs]
    if widen:
        errors = [widen(case, values, y, e) for y, e in zip(outputs, errors, strict=True)]
    if any(x.error is not None for x in operands) or getattr(op, "indices", False):
        given = list(map(_outward, operands, case.inputs))
        moves = zip(as_list(op.inherited(values, given, outputs)), outputs, strict=False)
        passed_on = [np.ceil(move) if is_whole(y) else move for move, y in moves]
        share = 1 if own is None else SECOND_ORDER
        if own is not None and isinstance(op, Quantised):
            share, passed_on = 1, [more - e for more, e in zip(passed_on, own, strict=True)]
        errors = [_plus(e, share * more) for e, more in zip(errors, passed_on, strict=True)]
        strays = strays | _may_wrap(case, outputs[0], errors[0])
    sized = [None] * len(outputs) if sizes is None else as_list(sizes)
    return [
        _checked(*each, strays, top, masked) for each in zip(outputs, errors, sized, strict=True)
    ]


def _zeroed(x: Carried, lost: Array) -> Carried:
    error = None if x.error is None else np.where(lost, 0, x.error)
    return Carried(np.where(lost, np.zeros_like(x.value), x.value), error)


def _may_wrap(case: Case, y: Array, error: Array | None) -> Array | bool:
    """Where arithmetic on inexact integers may leave their dtype, and so land anywhere."""
    op = case.op
    computes = (op.is_linear or isinstance(op, Arithmetic)) and not isinstance(op, Cast | Quantised)
    if error is None or y.dtype.kind not in "iu" or not computes or isinstance(op, Movement):
        return False
    return np.asarray((error > 0) & (overflows(y + error, y.dtype) | overflows(y - error, y.dtype)))


def _masked(case: Case, values: Sequence[Array], y: Array) -> Array | bool:
    """Where the lowest float hides a key. Rounding or a second mask may take it to -inf."""
    if isinstance(case.op, Pad) and case.op.nonfinite:
        return ~np.isfinite(case.op.reference(np.zeros(values[0].shape)))
    lowest = -0.98 * in_force().largest
    if y.dtype.kind != "f" or not np.fmin.reduce(y, None, initial=0) <= lowest:
        return False
    scalar = getattr(case.op, "scalar", None) or 0
    has_mask = scalar <= lowest or any((x <= lowest).any() for x in values if x.dtype.kind == "f")
    return has_mask and np.asarray((y <= lowest) & (y >= 3 * lowest))


def _cast_to_infinity(op: Cast, x: Carried) -> Array:
    """Where x is past the range of a float type, whatever its error. That result is defined."""
    if "float" not in op.to:
        return np.zeros((), bool)
    return np.asarray(np.isinf(op.reference(np.maximum(np.abs(x.value * 1.0) - x.tolerance, 0))))


def _has_special_values(x: Carried) -> bool:
    """Whether it has a NaN or an infinity that is no undefined element, but its right value."""
    if x.value.dtype.kind != "f" or np.isfinite(x.value.sum()):
        return False
    return bool((~np.isfinite(x.value) & np.isfinite(x.tolerance)).any())


def _of_special_values(
    case: Case, operands: Sequence[Carried], outputs: list[Array], bounds: bool, widen: Widen | None
) -> list[Carried]:
    """Where those have one right result it must be met. Other elements inherit as ever."""
    own = special.bounds(case, [x.value for x in operands], outputs) or [np.zeros(())] * len(
        outputs
    )
    stand_ins = [
        replace(x, value=np.nan_to_num(x.value, nan=1, posinf=FAR, neginf=-FAR), size=None)
        for x in operands
    ]
    usual, found = _take(case, stand_ins, bounds, False, widen, LARGEST_MASK), []
    for y, mine, other in zip(outputs, own, usual, strict=True):
        is_finite = np.isfinite(y)
        error = np.where(is_finite, np.maximum(mine, other.tolerance), 0) if bounds else None
        strays = np.isinf(mine) | (is_finite & np.isinf(other.tolerance))
        for x in operands if isinstance(case.op, Arithmetic) else ():
            strays = strays | np.isinf(x.tolerance)
        found.append(undefined_where(Carried(y, error), strays))
    return found


def _outward(x: Carried, tensor: Tensor) -> Array | None:
    """The error, so that the oracle's own rounding of value + error loses none of it."""
    if x.error is None or tensor.dtype not in ("float64", "int64", "uint64"):
        return x.error
    return np.asarray(x.error + np.where(x.error > 0, np.spacing(np.abs(x.value * 1.0)), 0))


def _plus(error: Array | None, more: Array | float | None) -> Array | None:
    if more is None:
        return error
    return np.asarray(more if error is None else error + more)


def _checked(
    value: Array,
    error: Array | None,
    size: Array | None,
    strays: Array | bool,
    top: float = LARGEST,
    masked: Array | bool = False,
) -> Carried:
    """Marks the elements of which nothing can be demanded."""
    if is_whole(value):
        reach = np.broadcast_to(0.0, value.shape)  # its own bound marks an overflow
        if error is None and not np.any(strays):
            return Carried(value, None, size)
    else:
        reach = np.abs(value, dtype=np.float64) if size is None else size
    if error is not None:
        error = np.broadcast_to(error, value.shape) if error.shape != value.shape else error
        reach = reach + error
    largest = top if in_force() is FLOAT32 else min(LARGEST, in_force().largest)
    if reach.max(initial=0) <= largest and not np.any(strays):
        return Carried(value, error, size)
    return undefined_where(Carried(value, error, size), ~((reach <= largest) | masked) | strays)
