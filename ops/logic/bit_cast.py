"""The bits of one dtype, read as another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.ops.draws import Draws
from opparity.ops.logic import Logical
from opparity.ops.movement import only
from opparity.ops.operator import Errors, Example, filled
from opparity.ops.tensor import Array, DType, Tensor, Tensors, require_scope
from opparity.ops.traits import corners


@dataclass(frozen=True)
class BitCast(Logical):
    """Each element's bits, as one of the dtype `to`, which is as wide."""

    name = "bit_cast"
    has_gradient = False
    special_values = ()  # a NaN has many patterns

    to: DType

    def precision(self, inputs: Tensors) -> DType:
        return "float32"

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = only(inputs)
        require_scope("bfloat16" not in (x.dtype, self.to), "has no bits of bfloat16")
        require_scope(self.to != "bool", "has no result for a byte above 1")
        require_scope(np.dtype(x.dtype).itemsize == np.dtype(self.to).itemsize, "changes the width")
        return [Tensor(x.shape, self.to)]

    def has_rare_options(self, inputs: Tensors) -> bool:
        return True

    def reference(self, *values: Array) -> Array:
        x, to = values[0], np.dtype(self.to)
        y = (x.astype(f"f{to.itemsize}") if x.dtype.kind == "f" else x).view(to)
        return y.astype(np.float64) if to.kind == "f" else y

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        """A float's bits grow with its size, as long as its sign stays."""
        x, error = values[0], filled(values, errors)[0]
        moved = corners(lambda x: self.reference(x).astype(float), values, errors, outputs[0], (0,))
        is_steady = (x.dtype.kind == "f") & (error < np.abs(x))
        return np.where(error == 0, 0, np.where(is_steady, moved, np.inf))

    def shrink(self, inputs: Tensors) -> Example:
        return self, inputs

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls("int32"), [(3, 19)]), (cls("float32"), [Tensor((2, 3, 5), "int32")])]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls("int32"), [draws.shape()]
