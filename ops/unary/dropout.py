"""Dropout at inference."""

from dataclasses import dataclass

from opparity.ops.data import ALL_SPECIAL
from opparity.ops.operator import Value
from opparity.ops.tensor import Array, require_scope
from opparity.ops.unary import Exact


@dataclass(frozen=True)
class Dropout(Exact):
    """y = x at inference, whatever `ratio` training dropped."""

    name = "dropout"
    designed = ((0.5,), (0.2,))
    special_values = ALL_SPECIAL
    keeps_sign_of_zero = True
    is_linear = True

    ratio: float = 0.5

    def check(self) -> None:
        require_scope(0 <= self.ratio < 1, "needs a ratio in [0, 1)")

    def apply(self, x: Array) -> Array:
        return x

    def decomposed(self, *inputs: Value) -> Value:
        return inputs[0] * 1
