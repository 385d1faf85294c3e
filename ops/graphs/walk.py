"""The oracle's walk through a graph, which carries an error beside each value."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from opparity.ops.binary import Add, Mul, Sub
from opparity.ops.case import Case
from opparity.ops.cast import Cast
from opparity.ops.graphs.domains import ELEMENTWISE, LOCAL, MOVES, indices_fit, outside
from opparity.ops.graphs.inheritance import inherited
from opparity.ops.graphs.magnitudes import is_linear, magnitudes
from opparity.ops.grid import Quantised
from opparity.ops.integers import is_whole
from opparity.ops.logic import Where
from opparity.ops.operator import as_list
from opparity.ops.rounding import FLOAT32, PRECISIONS, TINY, in_force, rounding_in
from opparity.ops.tensor import Array, Tensor

if TYPE_CHECKING:
    from opparity.ops.graphs.graph import Step

Steps = Sequence["Step"]
Widen = Callable[[Case, Sequence[Array], Array, Array | None], Array | None]
"""Adds what a runtime is allowed to a step's bound, given the inputs, one output and that bound."""

LARGEST = 2.0**60
"""Past this, a square overflows, so an honest rewrite may too."""

MASKING = (*MOVES, Add, Sub, Mul, Where, Cast)
LARGEST_MASK = 3.403e38
"""An attention mask hands the lowest float32 through these steps, which square nothing."""

SECOND_ORDER = 1.01
"""A step also rounds the error that it inherits."""


@dataclass(frozen=True)
class Carried:
    value: Array
    error: Array | None = None
    """None if the value is exact. Where it is undefined, this is infinite and the value is NaN."""
    size: Array | None = None
    """The value as linear steps would give it if nothing cancelled; None if that is its own."""
    defined: bool = True
    """Whether all elements are."""

    @property
    def bound(self) -> Array:
        return np.zeros(self.value.shape) if self.error is None else self.error


def walk(
    steps: Steps,
    inputs: Mapping[str, Array | Carried],
    wanted: Collection[str],
    bounds: bool = True,
    widen: Widen | None = None,
    *,
    masks: bool = False,
    goes_on: bool = False,
) -> dict[str, Carried]:
    """The wanted values by name. Without `bounds`, the errors only mark what is undefined.

    A real model has `masks`. With `goes_on`, a later walk takes up these values.
    """
    carried = {k: x if isinstance(x, Carried) else Carried(precise(x)) for k, x in inputs.items()}
    last_reader = {name: step for step in steps for name in step.inputs}
    with np.errstate(all="ignore"):
        for step in steps:
            operands = [carried[name] for name in step.inputs]
            if not indices_fit(step.case, [x.value for x in operands], [x.error for x in operands]):
                # The runtime may read anything, or die.
                return carried | {name: x for each in steps for name, x in _undefined(each).items()}
            if all(x.defined for x in operands) or isinstance(step.case.op, LOCAL):
                is_read = goes_on or any(name in last_reader for name in step.outputs)
                top = LARGEST_MASK if masks and isinstance(step.case.op, MASKING) else LARGEST
                with rounding_in(PRECISIONS[step.case.precision]):
                    results = _take(step.case, operands, bounds, is_read, widen, top)
                carried.update(zip(step.outputs, results, strict=True))
            else:
                carried.update(_undefined(step))
            for name in step.inputs:
                if last_reader[name] is step and name not in wanted:
                    carried.pop(name, None)
    return carried


def precise(value: Array) -> Array:
    return value.astype(np.float64, copy=False) if value.dtype.kind == "f" else value


def _undefined(step: "Step") -> dict[str, Carried]:
    tensors = zip(step.outputs, step.case.outputs, strict=True)
    return {
        name: _checked(np.zeros(t.shape, "f8" if t.is_float else t.dtype), None, None, True)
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
    if case.has_empty and not isinstance(op, MOVES):
        return [_checked(y, None, None, False) for y in outputs]
    strays = outside(op, values, outputs[0])
    if isinstance(op, ELEMENTWISE):
        for x in operands:
            if not x.defined:
                # A comparison would hide a NaN.
                strays = strays | np.isinf(x.bound)
    elif not all(x.defined for x in operands) and outputs[0].dtype.kind != "f":
        strays = True
    if not bounds:
        return [_checked(y, None, None, strays, top) for y in outputs]

    # Optimisers fold and reassociate linear steps, so these may round terms that would cancel.
    terms, sizes, is_elementwise = values, None, isinstance(op, ELEMENTWISE)
    if is_linear(op) and case.outputs[0].is_float:
        terms = [x.value if x.size is None else np.copysign(x.size, x.value) for x in operands]
        sizes = magnitudes(op, terms, values) if is_read or is_elementwise else None
    own = case.bounds(terms, as_list(sizes) if sizes is not None and is_elementwise else outputs)
    errors: list[Array | None] = [None] * len(outputs)
    if own is not None:
        pairs = zip(own, outputs, strict=True)
        errors = [e if is_whole(y) else e + TINY * (y != 0) for e, y in pairs]
    if widen:
        errors = [widen(case, values, y, e) for y, e in zip(outputs, errors, strict=True)]
    if any(x.error is not None for x in operands) or getattr(op, "indices", False):
        given = list(map(_outward, operands, case.inputs))
        moves = zip(as_list(inherited(op, values, given, outputs)), outputs, strict=False)
        passed_on = [np.ceil(move) if is_whole(y) else move for move, y in moves]
        share = 1 if own is None else SECOND_ORDER
        if own is not None and isinstance(op, Quantised):
            share, passed_on = 1, [more - e for more, e in zip(passed_on, own, strict=True)]
        errors = [_plus(e, share * more) for e, more in zip(errors, passed_on, strict=True)]
    sized = [None] * len(outputs) if sizes is None else as_list(sizes)
    return [_checked(*each, strays, top) for each in zip(outputs, errors, sized, strict=True)]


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
) -> Carried:
    """Marks the elements of which nothing can be demanded."""
    reach = np.abs(value, dtype=np.float64) if size is None else size
    if is_whole(value):
        reach = np.zeros(value.shape)  # its own bound marks an overflow
    if error is not None:
        error = np.broadcast_to(error, value.shape) if error.shape != value.shape else error
        reach = reach + error
    largest = top if in_force() is FLOAT32 else min(LARGEST, in_force().largest)
    if reach.max(initial=0) <= largest and not np.any(strays):
        return Carried(value, error, size)
    undefined = ~(reach <= largest) | strays
    value = np.where(undefined, np.nan, value) if value.dtype.kind == "f" else value
    return Carried(value, np.where(undefined, np.inf, 0 if error is None else error), size, False)
