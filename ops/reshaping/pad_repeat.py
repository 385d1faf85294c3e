"""Operators that extend a tensor with its own elements or with a constant."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from opparity.ops.concat import Concat
from opparity.ops.draws import Draws
from opparity.ops.integers import is_attribute
from opparity.ops.movement import Movement, only
from opparity.ops.operator import Errors, Example, Value, filled, shrink_tensor
from opparity.ops.slicing import Slice
from opparity.ops.tensor import Array, Shape, Tensor, Tensors, require_scope, with_extent

PadMode = Literal["constant", "reflect", "replicate", "circular"]

SOURCES: dict[str, Callable[[int, int], int]] = {
    "reflect": lambda place, last: last - abs(last - abs(place)),
    "replicate": lambda place, last: min(max(place, 0), last),
    "circular": lambda place, last: place % (last + 1),
}
"""Which element fills a place outside an axis, given the axis's last index."""


@dataclass(frozen=True)
class Repeat(Movement):
    """Lay `repeats[i]` whole copies of x end to end along axis i: [1, 2] gives [1, 2, 1, 2]."""

    name = "repeat"
    may_be_empty = True

    repeats: Shape

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = only(inputs)
        require_scope(len(self.repeats) == x.rank > 0, "needs one count for each axis")
        require_scope(min(self.repeats) >= 0, "has a negative count")
        return [Tensor(tuple(n * r for n, r in zip(x.shape, self.repeats, strict=True)), x.dtype)]

    def reference(self, *values: Array) -> Array:
        return np.tile(values[0], self.repeats)

    def decomposed(self, x: Value) -> Value:
        for axis, count in enumerate(self.repeats):
            if count != 1:
                x = (
                    x.then(Concat(axis), *[x] * (count - 1))
                    if count
                    else x.then(Slice((axis,), (0,), (0,)))
                )
        return x

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((3,)), [(2,)]
        yield cls((1, 2, 1, 1)), [(2, 3, 2, 2)]
        yield cls((2, 1, 3)), [(2, 3, 2)]
        yield cls((1, 1, 2, 3)), [(1, 8, 3, 1)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape(1, 4)
        return cls(draws.several(len(shape), lambda: draws.choice(1, 1, 2, 3))), [shape]


@dataclass(frozen=True)
class Pad(Movement):
    """Add elements around x. `pads` holds the leading pad of every axis, then every trailing one.

    Padding [1, 2, 3] by two in front gives, by `mode`: constant [value, value, 1, 2, 3], reflect
    [3, 2, 1, 2, 3], replicate [1, 1, 1, 2, 3], circular [2, 3, 1, 2, 3]. `nonfinite` names a value
    that a case file cannot hold as a number.
    """

    name = "pad"

    pads: Shape
    mode: PadMode = "constant"
    value: float = 0.0
    nonfinite: Literal["inf", "-inf", "nan"] | None = None

    @property
    def fill(self) -> float:
        return float(self.nonfinite or self.value)

    def has_rare_options(self, inputs: Tensors) -> bool:
        return bool(self.nonfinite or (self.value and not inputs[0].is_float))

    def canonical(self, inputs: Tensors) -> Self:
        return self if self.mode == "constant" else type(self)(self.pads, self.mode)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        rank = len(self.pads) // 2
        return list(zip(self.pads[:rank], self.pads[rank:], strict=True))

    def least_extents(self) -> Shape:
        """Runtimes differ on reflecting or wrapping more than once, so no pad may need it."""
        spare = {"reflect": 1, "circular": 0}.get(self.mode)
        return tuple(1 if spare is None else max(1, max(pair) + spare) for pair in self.pairs)

    def fitted(self, shape: Shape) -> Shape:
        return tuple(map(max, shape, self.least_extents()))

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = only(inputs)
        require_scope(len(self.pads) == 2 * x.rank > 0, "needs two pads for each axis")
        require_scope(min(self.pads) >= 0, "has negative padding")
        fits = is_attribute(self.value, x.dtype) and (x.is_float or not self.nonfinite)
        require_scope(fits, f"has a pad value that is no small {x.dtype}")
        fits = self.mode == "constant" or self.fitted(x.shape) == x.shape
        require_scope(fits, f"has {self.mode} padding wider than x")
        extents = (n + sum(pair) for n, pair in zip(x.shape, self.pairs, strict=True))
        return [Tensor(tuple(extents), x.dtype)]

    def reference(self, x: Array) -> Array:
        if self.mode == "constant":
            return np.pad(x, self.pairs, constant_values=np.float32(self.fill))
        modes: dict[str, Literal["reflect", "edge", "wrap"]]
        modes = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
        return np.pad(x, self.pairs, modes[self.mode])

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return Pad(self.pads, self.mode).reference(*filled(values, errors))

    def takes_empty(self, inputs: Tensors) -> bool:
        return self.mode == "constant"

    def decomposed(self, x: Value) -> Value | None:
        if self.nonfinite:
            return None
        for axis, (before, after) in enumerate(self.pairs):
            if before or after:
                extent = x.shape[axis]
                leading = self._margin(x, axis, range(-before, 0))
                trailing = self._margin(x, axis, range(extent, extent + after))
                x = x.sketch.step(Concat(axis), *leading, x, *trailing)[0]
        return x

    def _margin(self, x: Value, axis: int, places: range) -> list[Value]:
        """The parts that fill these places, which all lie on one side of x."""
        if not places:
            return []
        if self.mode == "constant":
            shape = with_extent(x.shape, axis, len(places))
            return [x.sketch.constant(np.full(shape, self.value), x.tensor.dtype)]
        sources = [SOURCES[self.mode](place, x.shape[axis] - 1) for place in places]
        if self.mode == "circular":
            return [x.then(Slice((axis,), (sources[0],), (sources[-1] + 1,)))]
        cuts = {at: x.then(Slice((axis,), (at,), (at + 1,))) for at in dict.fromkeys(sources)}
        return [cuts[at] for at in sources]

    def shrink(self, inputs: Tensors) -> Example:
        return self, [Tensor(self.fitted(shrink_tensor(inputs[0]).shape), inputs[0].dtype)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls((0, 0, 0, 1, 0, 0, 0, 1)), [(3, 3, 4, 2)]
        yield cls((0, 1, 2, 0, 0, 2, 1, 3), value=-1.5), [(2, 3, 2, 3)]
        yield cls((1, 0, 2, 1), value=0.1), [(2, 3)]
        # The widest pads that each mode allows.
        yield cls((0, 0, 3, 0, 0, 1), "reflect"), [(2, 3, 4)]
        yield cls((0, 0, 1, 2, 0, 0, 2, 0), "reflect"), [(1, 8, 3, 4)]
        yield cls((0, 0, 1, 0, 2, 0, 0, 0, 1, 1), "reflect"), [(1, 2, 2, 2, 3)]
        yield cls((0, 0, 4, 1, 0, 0, 0, 2), "replicate"), [(2, 3, 2, 3)]
        yield cls((0, 0, 1, 0, 2, 0, 0, 2, 1, 1), "replicate"), [(1, 2, 2, 3, 2)]
        yield cls((0, 0, 3, 1, 0, 0, 1, 2), "circular"), [(2, 2, 3, 4)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        mode: PadMode = draws.choice("constant", "reflect", "replicate", "circular")
        shape = draws.shape(1 if mode == "constant" else 3)
        whole = min(draws.choice(2, 2, 1, 0), len(shape) - 1)

        def side() -> Shape:
            return (0,) * whole + draws.several(len(shape) - whole, lambda: draws.integer(0, 3))

        op = cls(side() + side(), mode, draws.choice(0.0, 1.5, -0.1))
        return op, [op.fitted(shape)]
