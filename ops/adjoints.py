"""What the backward formulas of operators that move, sum or choose elements share.

Places count a tensor's elements from 1, so that 0 stands for padding.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opparity.ops.inexact import Inexact
from opparity.ops.rounding import function_error, sum_error, tiny
from opparity.ops.tensor import Array, Shape


def places_of(shape: Shape) -> Array:
    return np.arange(1, math.prod(shape) + 1).reshape(shape)


def gathered(x: Inexact, places: Array, padding: float = 0.0) -> Inexact:
    return Inexact(np.append(padding, x.value)[places], np.append(0, x.error)[places])


def scattered(terms: Inexact, places: Array, shape: Shape) -> Inexact:
    """Adds each term at its place. A place that gets only one is a copy of it."""
    at = places.astype(np.intp, copy=False).ravel()

    def totals(each: Array | None) -> Array:
        weights = None if each is None else np.broadcast_to(each, places.shape).ravel()
        return np.bincount(at, weights, math.prod(shape) + 1)[1:].reshape(shape)

    error, counts = totals(terms.error), totals(None)
    if counts.max(initial=0) > 1:
        error = error + sum_error(1) * counts * totals(terms.reach)
    return Inexact(totals(terms.value), error)


def unbroadcast(gradient: Inexact, shape: Shape) -> Inexact:
    """The gradient in its input's shape: summed where that was broadcast, and else spread."""
    if gradient.shape == shape:
        return gradient
    full = np.broadcast_shapes(gradient.shape, shape)
    spread = gradient.moved(lambda each: np.broadcast_to(each, full))
    padded = (1,) * (len(full) - len(shape)) + shape
    axes = tuple(axis for axis, n in enumerate(padded) if n != full[axis])
    return (spread.sum(axes) if axes else spread).reshape(*shape)


def groups_along(shape: Shape, axes: Shape) -> Array:
    """A group number for each element, which it shares with its neighbours along the axes."""
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
    return np.broadcast_to(places_of(kept), shape)


def _over(function: np.ufunc, start: float, x: Array, groups: Array) -> Array:
    """The function over each element's whole group."""
    results = np.full(groups.max() + 1, start)
    function.at(results, groups.ravel(), np.asarray(x, np.float64).ravel())
    return np.asarray(results[groups])


def shares_of_largest(x: Inexact, groups: Array) -> Inexact:
    """The slope of each group's maximum. Those who may be tied may get anything from 0 to 1."""
    may_win = ~(x.value + x.error < _over(np.fmax, -np.inf, x.value - x.error, groups))
    rivals = _over(np.add, 0.0, may_win, groups)
    return Inexact(may_win / rivals, may_win * (1 - 1 / rivals))


def to_largest(dy: Inexact, x: Inexact, windows: Array) -> Inexact:
    """The gradient of each window's maximum. The windows' places lie along the last axis."""
    groups = groups_along(windows.shape, (windows.ndim - 1,))
    shares = shares_of_largest(gathered(x, windows, -np.inf), groups)
    return scattered(dy[..., None] * shares, windows, x.shape)


def products_of_others(x: Inexact, groups: Array) -> Inexact:
    """The slope of each group's product. A runtime may divide the whole by one factor."""

    def others(factors: Array) -> Array:
        is_zero = factors == 0
        rest = np.where(is_zero, 1, factors)
        has_zero = _over(np.add, 0.0, is_zero, groups) > is_zero
        return np.where(has_zero, 0, _over(np.multiply, 1.0, rest, groups) / rest)

    value, most = others(x.value), others(x.reach)
    share = sum_error(2) * _over(np.add, 0.0, np.ones(x.shape), groups) + function_error()
    return Inexact(value, most - np.abs(value) + share * most + tiny())


def through_sums(terms: int, function: Callable[[Array], Array], dy: Inexact) -> Inexact:
    """The cotangent after a linear function that adds up to `terms` elements into each."""
    return Inexact(function(dy.value), function(dy.error + sum_error(terms) * dy.reach))


def joined(parts: Sequence[Inexact]) -> Inexact:
    """The elements of all parts, in one row."""
    values, errors = ([getattr(x, side).ravel() for x in parts] for side in ("value", "error"))
    return Inexact(np.concatenate(values), np.concatenate(errors))
