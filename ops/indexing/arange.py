"""Evenly spaced numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.data import DataSet, Random
from opparity.ops.draws import Draws
from opparity.ops.movement import only
from opparity.ops.operator import Errors, Example, Operator, Value, filled
from opparity.ops.rounding import roundoff
from opparity.ops.tensor import WIDE_NUMBERS, Array, Tensor, Tensors, require_scope


@dataclass(frozen=True)
class Range(Operator):
    """y[i] = start + i * step, for `count` values. The scalar `start` is the only input."""

    name = "range"
    dtypes = WIDE_NUMBERS
    has_narrow_bound = False  # rounding its limit would change the count
    special_values = ()  # its count comes from the distance between its ends

    count: int
    step: float = 1.0

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(not only(inputs).shape, "starts from a scalar")
        self.require_dtype(inputs)
        require_scope(0 < self.count <= 2**16, "is tested on 1 to 65,536 values")
        require_scope(inputs[0].is_float or self.step % 1 == 0, "needs a whole step for integers")
        return [Tensor((self.count,), inputs[0].dtype)]

    def has_rare_options(self, inputs: Tensors) -> bool:
        """A lowering states a limit, from which rounding would give another count."""
        return not 2**-6 <= abs(self.step) <= 2**10

    def offsets(self, dtype: str) -> Array:
        return (np.arange(self.count) * float(np.float32(self.step))).astype(dtype)

    def span(self, is_float: bool) -> float:
        """The span from the start to a limit at which rounding cannot change the count."""
        return (self.count - 0.5) * self.step if is_float else self.count * int(self.step)

    def reference(self, *values: Array) -> Array:
        return np.asarray(values[0] + self.offsets(values[0].dtype.name))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """(i + 2) u (|start| + i |step|): the step may be added again and again."""
        size = np.abs(values[0]) + np.abs(self.offsets("float64"))
        return (
            (np.arange(self.count) + 2) * roundoff() * size if values[0].dtype.kind == "f" else None
        )

    def auxiliary(self, inputs: Tensors) -> Iterable[int]:
        return [0]

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return filled(values, errors)[0]

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        return [np.clip(super().data(dataset, inputs, rng)[0], -200, 200)]

    def decomposed(self, start: Value) -> Value:
        return start + start.sketch.constant(self.offsets(start.tensor.dtype), start.tensor.dtype)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls(19, 0.3), [()]), (cls(5, -3.0), [()])]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(draws.channels(), draws.choice(1.0, -1.0, 0.1, 2.5, -7.0)), [()]
