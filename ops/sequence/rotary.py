"""Rotary position embedding."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.concat import Concat
from opparity.ops.data import NO_INFINITY
from opparity.ops.draws import Draws
from opparity.ops.operator import Errors, Example, Operator, Value, filled
from opparity.ops.rounding import roundoff
from opparity.ops.slicing import Slice
from opparity.ops.tensor import Array, Tensor, Tensors, require_scope


@dataclass(frozen=True)
class RotaryEmbedding(Operator):
    """Turns each of R pairs (a, b) of features into (a cos - b sin, a sin + b cos).

    Inputs: x (N, heads, L, D), and cos and sin (N, L, R). The pairs are the features i and R + i,
    or with `interleaved` 2i and 2i + 1. Features past 2R stay as they are.
    """

    name = "rotary_embedding"
    special_values = NO_INFINITY
    exact_on_integers = True

    interleaved: bool = False

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x, cos, sin = self.unpack(inputs, 3)
        require_scope((x.rank, cos.rank) == (4, 3) and cos == sin, "takes ranks 4, 3 and 3")
        fits = cos.shape[:2] == x.shape[::2] and 2 * cos.shape[2] <= x.shape[3]
        require_scope(fits, "has angles that do not fit x")
        return [x]

    def pairs(self, count: int) -> tuple[slice, slice]:
        if self.interleaved:
            return slice(0, 2 * count, 2), slice(1, 2 * count, 2)
        return slice(0, count, 1), slice(count, 2 * count, 1)

    def turned(self, x: Array, cos: Array, sin: Array, sign: int) -> Array:
        (first, second), y = self.pairs(cos.shape[-1]), x.copy()
        a, b, cos, sin = x[..., first], x[..., second], cos[:, None], sin[:, None]
        y[..., first], y[..., second] = a * cos + sign * b * sin, a * sin + b * cos
        return y

    def reference(self, x: Array, cos: Array, sin: Array) -> Array:
        return self.turned(x, cos, sin, -1)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """3u of the magnitudes of the two products."""
        x, cos, sin = map(np.abs, values)
        return 3 * roundoff() * self.turned(x, cos, sin, 1)

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        (x, cos, sin), (e, of_cos, of_sin) = map(np.abs, values), filled(values, errors)
        grown = self.turned(x + e, cos + of_cos, sin + of_sin, 1)
        return np.asarray(grown - self.turned(x, cos, sin, 1))

    def decomposed(self, x: Value, *angles: Value) -> Value:
        (batch, heads, length, width), count = x.shape, angles[0].shape[2]
        cos, sin = (each.reshaped(batch, 1, length, count) for each in angles)
        a, b = (x.then(Slice((3,), (s.start,), (s.stop,), (s.step,))) for s in self.pairs(count))
        halves = a * cos - b * sin, a * sin + b * cos
        if self.interleaved:
            halves = (
                halves[0].reshaped(1, 1, a.tensor.size, 1),
                halves[1].reshaped(1, 1, a.tensor.size, 1),
            )
        y = halves[0].then(Concat(3), halves[1]).reshaped(batch, heads, length, 2 * count)
        return (
            y
            if y.shape == x.shape
            else y.then(Concat(3), x.then(Slice((3,), (2 * count,), (width,))))
        )

    def shrink(self, inputs: Tensors) -> Example:
        (batch, heads, length, width), count = inputs[0].shape, inputs[1].shape[2]
        return self.example(min(batch, 2), heads, min(length, 5), width, count)

    def example(self, batch: int, heads: int, length: int, width: int, count: int) -> Example:
        return self, [(batch, heads, length, width), *[(batch, length, count)] * 2]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls().example(2, 3, 3, 38, 19)
        yield cls(interleaved=True).example(1, 2, 3, 38, 19)
        yield cls().example(1, 2, 2, 8, 2)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        batch = draws.integer(1, 2)
        heads = draws.extent()
        length = draws.extent()
        count = draws.channels()
        return cls(draws.flag()).example(
            batch, heads, length, 2 * count + draws.choice(0, 0, 4), count
        )
