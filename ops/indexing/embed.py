"""Embedding."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from opparity.ops.adjoints import places_of, scattered
from opparity.ops.data import ALL_SPECIAL, DataSet, Random, class_indices
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.operator import Arrays, Errors, Example, Operator, shrink_tensor
from opparity.ops.rounding import roundoff
from opparity.ops.tensor import Array, Tensor, Tensors, require, require_indices, require_scope
from opparity.ops.traits import monotone


class Embed(Operator):
    """y[..., d] = table[indices[...], d] + bias[d].

    Inputs: integer indices of any shape, all in [0, V); table (V, D); and optionally bias (D).
    """

    name = "embed"
    special_values = ALL_SPECIAL
    is_linear = True
    exact_on_integers = True
    fresh_weights = (None, 1.0, 0.0)

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(len(inputs) in (2, 3), "takes indices, a table and optionally a bias")
        indices, table, *bias = inputs
        require_indices(indices)
        self.require_dtype(inputs[1:])
        require_scope(table.rank == 2, "takes a table of rank 2")
        require(all(b.shape == table.shape[1:] for b in bias), "the bias is not shaped like a row")
        return [Tensor((*indices.shape, table.shape[1]))]

    def reference(self, indices: Array, table: Array, *bias: Array) -> Array:
        return np.asarray(table[indices] + bias[0] if bias else table[indices])

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """2 u |y|, which is one unit in the last place of the sum with the bias; exact without."""
        return 2 * roundoff() * np.abs(expected[0]) if len(values) == 3 else None

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Arrays:
        return monotone(self, values, [None, *errors[1:]], outputs)

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact | None]:
        indices, table, *bias = inputs
        return [
            None,
            scattered(dy, places_of(table.shape)[indices.value], table.shape),
            *[dy] * len(bias),
        ]

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return {0: (0, inputs[1].shape[0])}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        _, *stored = super().data(dataset, inputs, rng)
        return [class_indices(inputs[0], inputs[1].shape[0], rng), *stored]

    def shrink(self, inputs: Tensors) -> Example:
        return self, [shrink_tensor(inputs[0]), *inputs[1:]]

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {"bias": len(inputs) == 3}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [Tensor((2, 4), "int64"), (10, 3)]
        yield cls(), [Tensor((5,), "int32"), (300, 17), (17,)]
        # Axes of extent 1 must stay, in the indices and in the table.
        yield cls(), [Tensor((2, 1, 3, 1), "int32"), (4, 1), (1,)]
        yield cls(), [Tensor((2,), "int32"), (4, 3), (2,)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        indices = Tensor(draws.shape(1, 3), draws.choice("int32", "int64"))
        table = (draws.channels(), draws.channels())
        return cls(), [indices, table, table[1:]] if draws.flag() else [indices, table]
