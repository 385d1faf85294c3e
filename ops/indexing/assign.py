"""Writing into a slice, which is how a program updates a tensor in place."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from opparity.ops.concat import Concat
from opparity.ops.draws import Draws
from opparity.ops.indexing.gather import Gather
from opparity.ops.movement import Movement
from opparity.ops.operator import Example, Value
from opparity.ops.reshaping import Reshape
from opparity.ops.reshaping.pad_repeat import Repeat
from opparity.ops.slicing import Slice
from opparity.ops.tensor import (
    Array,
    Shape,
    Tensor,
    Tensors,
    require,
    require_count,
    require_scope,
)


@dataclass(frozen=True)
class Assign(Movement):
    """y = x, and then y[start:end:step] = values along each of `axes`; with none, all of y.

    Inputs: x, and the values, which broadcast to the slice. The steps are positive. A dialect that
    can do so writes into x's own memory.
    """

    name = "assign"

    axes: Shape = ()
    starts: Shape = ()
    ends: Shape = ()
    steps: Shape = ()

    @property
    def region(self) -> Slice:
        """The slice that reads back what it writes."""
        return Slice(self.axes, self.starts, self.ends, self.steps)

    def canonical(self, inputs: Tensors) -> Self:
        is_whole = not any(self.attributes().values())
        return self if is_whole else type(self)(**self.region.canonical(inputs).attributes())

    def takes_empty(self, inputs: Tensors) -> bool:
        return True

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 2)
        x, values = inputs
        require_scope(x.dtype == values.dtype, "has values of another dtype")
        require_scope(min(self.steps, default=1) > 0, "has a negative step")
        [part] = self.region.infer([x])
        pairs = zip(reversed(values.shape), reversed(part.shape), strict=False)
        fits = values.rank <= x.rank and all(own in (1, extent) for own, extent in pairs)
        require(fits, f"the values do not broadcast to the slice's {list(part.shape)}")
        return [x]

    def reference(self, *values: Array) -> Array:
        y = np.array(values[0], np.result_type(*values))
        y[self.region.cuts(y.ndim)] = values[1]
        return y

    def decomposed(self, *inputs: Value) -> Value:
        x, values = inputs
        [part] = self.region.infer([x.tensor])
        if not part.size:
            return x.then(Reshape(x.shape))
        values = values.reshaped(*[1] * (x.rank - values.rank), *values.shape)
        if values.shape != part.shape:
            repeats = (n // own for n, own in zip(part.shape, values.shape, strict=True))
            values = values.then(Repeat(tuple(repeats)))
        y = _merged(
            x, values, list(zip(self.axes, self.starts, self.ends, self.steps, strict=True))
        )
        return y.then(Reshape(x.shape)) if y is inputs[1] else y

    def shrink(self, inputs: Tensors) -> Example:
        return self, inputs

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [
            (cls((0,), (1,), (4,)), [(4, 17), (3, 17)]),
            (cls(), [(2, 3), (3,)]),
            # Steps that do not divide what they cross.
            (cls((1, 2), (1, 0), (-1, 8), (1, 3)), [(2, 4, 8), (2, 2, 3)]),
            (cls((-1,), (2,), (5,)), [(3, 3, 7), (3, 1)]),
            (cls((0,), (1,), (3,)), [(4, 2), (3, 2)]),
        ]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape(1, 4)
        rows = []
        for axis in sorted({draws.axis(len(shape)), draws.axis(len(shape))}):
            start = draws.axis(shape[axis])
            rows.append((axis, start, draws.integer(start + 1, shape[axis]), draws.choice(1, 2, 3)))
        op = cls(*zip(*rows, strict=True))
        [part] = op.region.infer([Tensor(shape)])
        values = tuple(draws.choice(extent, extent, 1) for extent in part.shape)
        return op, [shape, values[draws.choice(0, 0, 1) :]]


def _merged(x: Value, values: Value, cuts: list[tuple[int, int, int, int]]) -> Value:
    """x with the values in its slice, one axis at a time."""
    if not cuts:
        return values
    (axis, start, end, step), *rest = cuts
    extent = x.shape[axis]

    def cut(start: int, end: int, step: int = 1) -> Value:
        return x.then(Slice((axis,), (start,), (end,), (step,)))

    new = _merged(cut(start, end, step), values, rest) if rest else values
    if step > 1:
        places = np.arange(extent)
        places[start:end:step] = extent + np.arange(new.shape[axis])
        return x.then(Concat(axis), new).then(Gather(axis), x.sketch.constant(places, "int64"))
    before = [cut(0, start)] if start else []
    after = [cut(end, extent)] if end < extent else []
    parts = [*before, new, *after]
    return parts[0].then(Concat(axis), *parts[1:]) if len(parts) > 1 else new
