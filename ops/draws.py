"""Draws of shapes and attributes, biased to where faults live."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from opparity.ops.tensor import Shape

T = TypeVar("T")

AROUND_VECTOR_WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33)


@dataclass(frozen=True)
class Draws:
    """Every draw shrinks toward its first or lowest choice."""

    pick: Callable[[int, int], int]
    """Draws an integer between two inclusive limits. It keeps Hypothesis out of `ops`."""

    def integer(self, low: int, high: int) -> int:
        return self.pick(low, high)

    def choice(self, *options: T) -> T:
        return options[self.pick(0, len(options) - 1)]

    def flag(self) -> bool:
        return self.choice(False, True)

    def extent(self) -> int:
        return self.choice(1, 2, 3, 4, 5, 6, 7, 1, 2)

    def channels(self) -> int:
        return self.choice(*AROUND_VECTOR_WIDTHS)

    def axis(self, rank: int) -> int:
        return self.integer(0, rank - 1)

    def several(self, count: int, draw: Callable[[], Any]) -> tuple[Any, ...]:
        return tuple(draw() for _ in range(count))

    def shape(self, min_rank: int = 1, max_rank: int = 5) -> Shape:
        """Batch, channels, then spatial extents."""
        rank = self.integer(min_rank, max_rank)
        leading = (lambda: self.integer(1, 3), self.channels) if rank > 1 else (self.channels,)
        return tuple(draw() for draw in (*leading, *[self.extent] * rank)[:rank])
