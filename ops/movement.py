"""What the operators that only move data share."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from opparity.ops.data import ALL_SPECIAL
from opparity.ops.operator import shrink_tensor
from opparity.ops.tensor import Array, Tensor, Tensors, require_count
from opparity.ops.traits import Local, Monotone


@dataclass(frozen=True)
class Movement(Monotone, Local):
    """Every output element is an input element or a constant, of any dtype."""

    special_values = ALL_SPECIAL
    keeps_sign_of_zero = True
    is_linear = True

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> None:
        """Exact: it only moves data."""

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return room


def only(inputs: Tensors) -> Tensor:
    require_count(inputs, 1)
    return inputs[0]


def from_front(index: int, count: int) -> int:
    """Resolve a negative index. One that is out of range stays so, for `infer` to reject."""
    return index + count if -count <= index < 0 else index


def shrink_except(tensor: Tensor, kept: Container[int]) -> Tensor:
    extents = enumerate(zip(tensor.shape, shrink_tensor(tensor).shape, strict=True))
    return Tensor(tuple(old if axis in kept else new for axis, (old, new) in extents), tensor.dtype)
