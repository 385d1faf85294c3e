"""The `special` data set: NaN, the infinities, negative zero, and what a cast cannot hold.

An operator gets only those for which every honest way to compute it gives the same result.
"""

import functools
from collections.abc import Sequence

import numpy as np

from opparity.ops.case import Case
from opparity.ops.data import ALL_SPECIAL, Random
from opparity.ops.operator import as_list
from opparity.ops.tensor import Array, Shape
from opparity.ops.traits import Elementwise, Local

USUAL, FAR = 0.5, 8.0
"""Finite values that stand in for the others."""

HUGE = np.float64(2**60)
"""Past this, a partial sum or a square may overflow, and then meet an infinity of the input."""


def applies(case: Case) -> bool:
    """Whether the case has a `special` data set."""
    return not case.invalid and bool(case.op.special_data(case.inputs))


def with_special_values(case: Case, values: Sequence[Array], rng: Random) -> list[Array]:
    """The data with special values written into it.

    Each stands once in an input's first half, and once near its end, where vector code stops.
    They are few, so that most sums stay finite. At the end, two inputs take turns.
    """
    result = list(values)
    for turn, (at, own) in enumerate(case.op.special_data(case.inputs).items()):
        x = result[at] = values[at].copy()
        body = rng.choice(x.size // 2, min(x.size // 2, len(own)), replace=False)
        tail = range(x.size - 1 - turn % 2, x.size // 2 - 1, -2)
        for places in (body, tail):
            for place, value in zip(places, own, strict=False):
                x.flat[place] = value
        if case.op.mask_value is not None and -np.inf in own:
            _mask_a_row(x, case.op.row_axes(x.ndim), case.op.mask_value)
    return result


def _mask_a_row(x: Array, axes: Shape, value: float) -> None:
    """Masks the middle one of the rows with the least to lose, but no NaN and no only row."""
    loss = (x.size * np.isnan(x) + np.isinf(x)).sum(axes, keepdims=True)
    rows = np.flatnonzero(loss == loss.min())
    if loss.size > 1 and loss.min() < x.size:
        np.copyto(x, value, where=np.arange(loss.size).reshape(loss.shape) == rows[len(rows) // 2])


def bounds(case: Case, values: Sequence[Array], outputs: Sequence[Array]) -> list[Array] | None:
    """The bounds for inputs that may not be finite: infinite where honest implementations differ.

    A result that is not finite must be met. A NaN elsewhere must not spoil the other bounds.
    """
    if case.has_empty:
        return None
    if case.op.compares_only:
        places = np.unique(values[0], return_inverse=True)[1].reshape(values[0].shape)
        ties = case.op.bound([places], outputs)
        return None if ties is None else as_list(ties)
    tame = _replaced(values, [~np.isfinite(x) for x in values], case.op.ordinary_value)
    tame_outputs = case.reference(tame)
    undefined = _undefined(case, values, outputs)
    if case.op.special_values != ALL_SPECIAL:
        undefined[0] = undefined[0] | case.op.outside_domain(tame, tame_outputs[0])
    own, usual = case.bounds(values, outputs), case.bounds(tame, tame_outputs)
    if own is None and usual is None and not any(map(np.any, undefined)):
        return None
    result = []
    for at, y in enumerate(outputs):
        mine, other = (0.0 if each is None else each[at] for each in (own, usual))
        is_open = undefined[at] | np.isinf(other) & np.isfinite(tame_outputs[at])
        bound = np.maximum(*(np.where(np.isfinite(each), each, 0) for each in (mine, other)))
        result.append(np.where(is_open, np.inf, np.where(np.isfinite(y), bound, 0)))
    return result


def _replaced(values: Sequence[Array], marks: Sequence[Array], by: float) -> list[Array]:
    return [np.where(m, by, x) if m.any() else x for x, m in zip(values, marks, strict=True)]


def _undefined(case: Case, values: Sequence[Array], outputs: Sequence[Array]) -> list[Array]:
    """For each output, the elements to which the special values give no one result."""
    op = case.op
    strays = [_strays(case, at, x) for at, x in enumerate(values)]
    if any(marks.any() and not op.special_at(case.inputs, at) for at, marks in enumerate(strays)):
        return [np.asarray(True)] * len(outputs)
    undefined = _may_read(case, values, strays)
    if not case.outputs[0].is_float:
        # No integer stands for a NaN or an infinity.
        undefined[0] = undefined[0] | op.outside_domain(values, outputs[0])
    elif op.attributes().get("indices"):
        # No standard breaks a pool's ties, among which its padding is.
        ties = op.inherited(values, [None], list(outputs))[1]
        undefined[1] = ~np.isfinite(outputs[0]) | np.isinf(ties)
    if op.may_skip_zero_factors:
        undefined[0] = undefined[0] | _nan_times_zero(case, values, outputs[0])
    return undefined


def _strays(case: Case, at: int, x: Array) -> Array:
    """The values that it does not take, and those that may overflow on the way to a sum."""
    taken = case.op.special_at(case.inputs, at)
    marks = np.isinf(x) & ~np.isin(x, taken) | np.isnan(x) & (not np.isnan(taken).any())
    may_sum = case.op.mask_value is None and not isinstance(case.op, Local | Elementwise)
    if may_sum and x.dtype.kind == "f":
        marks |= np.isfinite(x) & (np.abs(x) > HUGE)
    return np.asarray(marks)


def reached(case: Case, values: Sequence[Array], marks: Sequence[Array]) -> list[Array]:
    """For each output, the elements that are computed from a marked element of the inputs."""
    if not any(map(np.any, marks)):
        return [np.zeros(tensor.shape, bool) for tensor in case.outputs]
    if isinstance(case.op, Elementwise):
        return [functools.reduce(np.logical_or, marks)]
    first = case.reference(values)
    others = [case.reference(_replaced(values, marks, by)) for by in (USUAL, *ALL_SPECIAL[:3])]
    return [
        np.any([(y != z) & ((y == y) | (z == z)) for z in probes], 0)
        for y, *probes in zip(first, *others, strict=True)
    ]


def _may_read(case: Case, values: Sequence[Array], marks: Sequence[Array]) -> list[Array]:
    """The elements `reached`, and those for which a kernel may read one and give it no weight."""
    x, *others = marks
    if together := case.op.read_together(x.ndim):
        x = np.broadcast_to(x.any(together, keepdims=True), x.shape)
    found = reached(case, values, [x, *others])
    if line := case.op.mixed_axes:
        return [np.asarray(found[0].any(line, keepdims=True))]
    return found


def _nan_times_zero(case: Case, values: Sequence[Array], y: Array) -> Array:
    """Where a NaN may be read, though no finite value in its place would move the result."""
    marks = [np.isnan(x) for x in values]
    near, far = (_replaced(values, marks, by) for by in (USUAL, FAR))
    low, high = case.reference(near), case.reference(far)
    errors = (case.bounds(x, z) for x, z in ((near, low), (far, high)))
    rounding = functools.reduce(np.fmax, (each[0] for each in errors if each), np.zeros(()))
    is_read = np.isnan(y) | _may_read(case, values, marks)[0]
    return np.asarray(is_read & ~(np.abs(high[0] - low[0]) > 2 * rounding))
