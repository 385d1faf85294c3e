"""Finds the values that a tensor may be, whatever their names and the order of their axes."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from opparity.harness.comparing.arithmetic import MASKED
from opparity.ops.tensor import Array, Shape

PROBED = 96
"""So many elements tell which tensors are worth comparing whole."""
MOST_AXES = 5


@dataclass(frozen=True)
class Layout:
    """How a tensor's elements come into another's order: in this shape, with its axes moved."""

    shape: Shape = (-1,)
    order: Shape = (0,)

    def of(self, x: Array, shape: Shape) -> Array:
        return x.reshape(self.shape).transpose(self.order).reshape(shape)


SAME = Layout()


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def transposing(shape: Shape) -> list[Layout]:
    shape = squeezed(shape)
    orders = itertools.permutations(range(len(shape) * (len(shape) <= MOST_AXES)))
    return [Layout(shape, order) for order in list(orders)[1:]]


def between(old: Shape, new: Shape) -> list[Layout]:
    """The transpositions that give the new shape. First come those that move a single axis."""
    fits = (x for x in transposing(old) if tuple(x.shape[a] for a in x.order) == squeezed(new))
    return sorted(fits, key=lambda x: int((np.diff(x.order) != 1).sum()))


class Catalogue:
    """A few elements of each value, in each order of its axes."""

    def __init__(self, arrays: Mapping[int, Array]) -> None:
        self._rows = defaultdict[int, list[tuple[int, Layout]]](list)
        for value, x in arrays.items():
            self._rows[x.size] += [(value, each) for each in (SAME, *transposing(x.shape))]
        self._arrays, self._probes = arrays, dict[int, Array]()

    def near(self, x: Array, within: float, keeps_order: bool) -> Iterator[tuple[int, Layout]]:
        """The values whose probed elements are within this relative distance, the nearest first."""
        if not (rows := self._rows[x.size]) or not x.size:
            return
        if x.size not in self._probes:
            self._probes[x.size] = np.array([_probe(self._arrays[v], way) for v, way in rows])
        table, found = self._probes[x.size], []
        is_plain = np.array([way is SAME for _, way in rows])
        for way in (SAME, *(() if keeps_order else transposing(x.shape))):
            # Only one of the two is transposed.
            chosen = np.flatnonzero(is_plain | (way is SAME and not keeps_order))
            gaps = np.square(table[chosen] - (own := _probe(x, way))).sum(1) / (own @ own + 1e-200)
            back = Layout(
                tuple(way.shape[a] for a in way.order), tuple(np.argsort(way.order).tolist())
            )
            for at in np.flatnonzero(gaps <= within**2):
                value, layout = rows[chosen[at]]
                layout = layout if way is SAME else back
                found.append((gaps[at], layout != SAME, value, layout))
        yield from (each[2:] for each in sorted(found, key=lambda each: each[:3]))


@cache
def _places(size: int) -> Array:
    return (
        np.random.default_rng(size).integers(0, size, PROBED) if size > PROBED else np.arange(size)
    )


def _probe(x: Array, layout: Layout) -> Array:
    view = x if layout is SAME else x.reshape(layout.shape).transpose(layout.order)
    some = view.flat[_places(x.size)].astype(np.float64)
    return np.where(np.isfinite(some) & (some > MASKED), some, 0)
