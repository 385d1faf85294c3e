"""One-hot encoding."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from opparity.ops.data import DataSet, Random, class_indices
from opparity.ops.draws import Draws
from opparity.ops.operator import Example, Operator
from opparity.ops.tensor import (
    Array,
    Tensor,
    Tensors,
    require_axis,
    require_count,
    require_indices,
    require_scope,
)


@dataclass(frozen=True)
class OneHot(Operator):
    """Insert an axis of extent `depth` at `axis`, holding `on` at each index and `off` elsewhere.

    `outside` says what an index outside [0, depth) means. "undefined": it never occurs. "off": all
    off, as in Relay and MindSpore. "wrap": -depth to -1 count from the end and the rest are all
    off, as in ONNX.
    """

    name = "one_hot"
    special_values = ()  # it takes only integers

    depth: int
    axis: int = -1
    on: float = 1.0
    off: float = 0.0
    outside: Literal["undefined", "off", "wrap"] = "undefined"

    def canonical(self, inputs: Tensors) -> Self:
        return self.with_axes_from_front(inputs[0].rank + 1)

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 1)
        (indices,) = inputs
        require_indices(indices)
        require_scope(self.depth > 0, "needs a positive depth")
        require_axis(self.axis, indices.rank + 1)
        return [Tensor((*indices.shape[: self.axis], self.depth, *indices.shape[self.axis :]))]

    def reference(self, indices: Array) -> Array:
        if self.outside == "wrap":
            indices = np.where(indices < 0, indices + self.depth, indices)
        hot = indices[..., None] == np.arange(self.depth)
        return np.moveaxis(np.where(hot, self.on, self.off), -1, self.axis)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> None:
        """Exact: it only chooses between two values."""

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return {0: (0, self.depth)} if self.outside == "undefined" else {}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        indices = class_indices(inputs[0], self.depth, rng)
        if dataset == "edges" and self.outside != "undefined":
            strays = (-1, self.depth, -self.depth, -self.depth - 1, self.depth + 5)[: indices.size]
            indices.flat[: len(strays)] = strays
            if inputs[0].dtype == "int64":
                # Cut to 32 bits, it would name the first class.
                indices.reshape(-1)[-1:] = 2**32
        return [indices]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        def indices(*shape: int) -> list[Tensor]:
            return [Tensor(shape, "int32")]

        yield cls(1), indices(3)
        yield cls(5), [Tensor((4,), "int64")]
        yield cls(4, axis=0), indices(4)
        yield cls(3, axis=-2, on=5.0, off=-2.0), indices(2, 4)
        yield cls(10, on=0.9, off=0.1), indices(2, 3)
        yield cls(4, axis=1, on=0.0, off=1.0), indices(2, 3, 2)
        yield cls(300), indices(5)
        yield cls(4, outside="off"), indices(7)
        yield cls(3, axis=0, on=2.5, off=0.5, outside="off"), indices(2, 3)
        yield cls(4, outside="wrap"), indices(7)
        yield cls(3, axis=1, on=2.5, off=0.5, outside="wrap"), indices(2, 3)
        yield cls(3, axis=3), indices(2)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape(1, 3)
        op = cls(
            depth=draws.channels(),
            axis=draws.axis(len(shape) + 1),
            on=draws.choice(1.0, 0.9, 0.0, -3.0),
            off=draws.choice(0.0, 0.1, 1.0),
            outside=draws.choice("undefined", "off", "wrap"),
        )
        return op, [Tensor(shape, draws.choice("int32", "int64"))]
