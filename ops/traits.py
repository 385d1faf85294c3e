"""The kinds of operator that the oracle tells apart, and how errors pass through each kind."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from opparity.ops.operator import Arrays, Errors, Operator, as_list, filled
from opparity.ops.tensor import Array


class Local(Operator):
    """An undefined element of an input spoils only the outputs that come from it."""


class Elementwise(Operator):
    """Each output depends on one element of each input."""


class Arithmetic(Elementwise, Local):
    """An elementwise function of numbers, which unlike a comparison hides no undefined operand."""


class Monotone(Operator):
    """All outputs move one way when all operands rise."""

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Arrays:
        return monotone(self, values, errors, outputs)


class Summing(Operator):
    """Each output is a sum or a mean of elements of one input."""

    is_linear = True


class SumOfProducts(Operator):
    """Each output sums products of elements of the first two inputs. A third is a bias."""

    is_linear = True
    exact_on_integers = True

    def magnitudes(self, terms: Sequence[Array], values: Sequence[Array]) -> Array:
        return np.asarray(self.reference(*(np.abs(x, dtype=np.float32) for x in terms)))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        """(|a| + ea) (|b| + eb) - |a| |b|, as ea (|b| + eb) + |a| eb, which float32 can hold."""
        (a, b, *_), (ea, eb, *of_bias) = values, errors
        grown = b if eb is None else np.abs(b) + eb
        terms = [*filled([a], [ea]), grown, *(e for e in of_bias if e is not None)]
        of_a = self.magnitudes(terms, values)
        return of_a if eb is None else of_a + self.magnitudes([a, eb], values)


def corners(
    function: Callable[..., Arrays],
    values: Sequence[Array],
    errors: Errors,
    y: Array,
    turns: Sequence[float] = (),
) -> Array:
    """The largest change over each operand's two ends, and the `turns` that lie between them."""
    choices = []
    for value, error in zip(values, errors, strict=True):
        if error is None:
            choices.append([value])
            continue
        low, high = value - error, value + error
        inside = [turn for turn in turns if ((low < turn) & (turn < high)).any()]
        choices.append([low, high, *(np.clip(turn, low, high) for turn in inside)])
    changes = (np.abs(function(*corner) - y) for corner in itertools.product(*choices))
    return np.asarray(functools.reduce(np.maximum, changes))


def monotone(
    op: Operator, values: Sequence[Array], errors: Errors, outputs: list[Array]
) -> list[Array]:
    """The larger change of two: with all operands at their lower ends, and at their upper ones."""
    low, high = (
        as_list(
            op.reference(
                *(v if e is None else v + sign * e for v, e in zip(values, errors, strict=True))
            )
        )
        for sign in (-1, 1)
    )
    ends = zip(low, high, outputs, strict=True)
    return [
        np.maximum(np.abs(below - 1.0 * y), np.abs(above - 1.0 * y)) for below, above, y in ends
    ]


def growth(function: Callable[..., Array], values: Sequence[Array], errors: Errors) -> Array:
    """The most that a product's magnitude can grow."""
    sizes = [np.abs(value) for value in values]
    grown = map(np.add, sizes, filled(sizes, errors))
    return np.asarray(function(*grown) - function(*sizes))


def scaled_change(x: Array, e: Array, gain: Callable[[Array], Array]) -> Array:
    """The change of x times a gain, which moves one way as the magnitudes of x rise."""
    size = np.abs(x)
    own, ends = gain(size), (gain(np.maximum(size - e, 0)), gain(size + e))
    return np.asarray(size * np.maximum(*(np.abs(g - own) for g in ends)) + e * np.maximum(*ends))


def through_magnitudes(op: Operator, x: Array, errors: Errors, y: Array) -> Array:
    """The change of a function that rises with the magnitude of each element of x."""
    return corners(lambda size: op.reference(np.maximum(size, 0)), [np.abs(x)], errors, y)
