"""The triangles of matrices."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from opparity.ops.draws import Draws
from opparity.ops.movement import Movement, only
from opparity.ops.operator import Example
from opparity.ops.tensor import Array, Tensor, Tensors, require_scope


@dataclass(frozen=True)
class Trilu(Movement):
    """y[..., i, j] = x[..., i, j] where j - i >= `diagonal`, else 0; unless `upper`, where <=."""

    name = "trilu"
    keeps_sign_of_zero = False
    may_be_empty = True

    upper: bool = True
    diagonal: int = 0

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(only(inputs).rank >= 2, "takes matrices")
        require_scope(abs(self.diagonal) < 2**30, "has a diagonal far outside any matrix")
        return [inputs[0]]

    def reference(self, *values: Array) -> Array:
        return (np.triu if self.upper else np.tril)(values[0], self.diagonal)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(diagonal=1), [(2, 4, 5)]
        yield cls(upper=False, diagonal=-1), [(5, 3)]
        yield cls(upper=False), [Tensor((2, 1, 3, 3), "bool")]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(draws.flag(), draws.choice(0, 1, -1, 2, -3, 40, -40)), [draws.shape(2, 4)]
