"""ShuffleNet's channel shuffle."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from opparity.ops.draws import Draws
from opparity.ops.movement import Movement
from opparity.ops.operator import Example, Value
from opparity.ops.reshaping import Permute
from opparity.ops.tensor import Array, Tensor, Tensors, require_count, require_groups, require_scope


@dataclass(frozen=True)
class ChannelShuffle(Movement):
    """Interleave `groups` equal runs of the C channels of axis 1.

    y[:, i * groups + g] = x[:, g * C / groups + i].
    """

    name = "channel_shuffle"

    groups: int

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 1)
        (x,) = inputs
        require_scope(x.rank >= 2 and self.groups > 0, "needs a channel axis and a group")
        require_groups(self.groups, x.shape[1], "channels")
        return [x]

    def reference(self, x: Array) -> Array:
        grouped = x.reshape(len(x), self.groups, x.shape[1] // self.groups, -1)
        return grouped.swapaxes(1, 2).reshape(x.shape)

    def decomposed(self, x: Value) -> Value:
        batch, channels, *spatial = x.shape
        grouped = x.reshaped(batch, self.groups, channels // self.groups, math.prod(spatial))
        return grouped.then(Permute((0, 2, 1, 3))).reshaped(*x.shape)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(1), [(1, 4, 2, 3)]
        yield cls(4), [(1, 4, 2, 3)]
        yield cls(2), [(2, 6, 2, 3)]
        yield cls(3), [(2, 12, 1, 1)]
        # Groups that end in the middle of a vector, and groups that fill vectors.
        yield cls(2), [(1, 24, 3, 2)]
        yield cls(4), [(1, 64, 2, 2)]
        yield cls(5), [(2, 10, 3)]
        yield cls(2), [(1, 6, 2, 2, 3)]
        yield cls(4), [(1, 6, 2, 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        batch, per_group, *spatial = draws.shape(3, 5)
        groups = draws.choice(1, 2, 3, 4, 8)
        return cls(groups), [(batch, per_group * groups, *spatial)]
