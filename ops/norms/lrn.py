"""Local response normalisation."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from opparity.ops.binary import Pow
from opparity.ops.data import NO_INFINITY, DataSet, Random
from opparity.ops.draws import Draws
from opparity.ops.operator import Errors, Example, Operator, Value, filled
from opparity.ops.rounding import function_error, roundoff, sum_error
from opparity.ops.spatial.pool import AvgPool
from opparity.ops.tensor import Array, Tensor, Tensors, require_scope
from opparity.ops.traits import scaled_change
from opparity.ops.windows import Window
from opparity.ops.workload import Workload


@dataclass(frozen=True)
class Lrn(Operator):
    """y = x / (k + alpha * mean of x^2 over a window)^beta, with zeros outside x (N, C, *rest).

    The window is `size` channels for "across", and `size` by `size` positions of one channel for
    "within". An even window has one more element on the side that it `favours`: "after" the
    centre as in ONNX, or "before" it as in PyTorch.
    """

    name = "lrn"
    special_values = NO_INFINITY

    size: int
    alpha: float = 1.0
    beta: float = 0.75
    k: float = 1.0
    region: Literal["across", "within"] = "across"
    favours: Literal["after", "before"] = "after"

    def canonical(self, inputs: Tensors) -> Self:
        return replace(self, favours="after") if self.size % 2 else self

    @property
    def reach(self) -> tuple[int, int]:
        """How many elements the window holds before and after its centre."""
        before = self.size // 2 if self.favours == "before" else (self.size - 1) // 2
        return before, self.size - 1 - before

    def window(self, rank: int) -> Window:
        """Over every axis after the batch."""
        spans = [(axis == 1) == (self.region == "across") for axis in range(1, rank)]
        kernel = tuple(self.size if spanned else 1 for spanned in spans)
        pads = tuple(side if spanned else 0 for side in self.reach for spanned in spans)
        return Window(kernel, (1,) * len(spans), pads, (1,) * len(spans))

    def infer(self, inputs: Tensors) -> list[Tensor]:
        [x] = self.unpack(inputs, 1)
        require_scope(3 <= x.rank <= 5, "takes ranks 3 to 5")
        require_scope(self.region == "across" or x.rank == 4, "needs rank 4 within a channel")
        require_scope(self.size > 0, "has an empty window")
        require_scope(self.k > 0 and self.alpha >= 0, "may take a power of zero or less")
        require_scope(abs(self.beta) <= 2, "has an error bound only for beta from -2 to 2")
        return [x]

    def base(self, x: Array) -> Array:
        window = self.window(x.ndim)
        sums = functools.reduce(np.add, window.taps(np.square(x)))
        return np.asarray(self.k + self.alpha / math.prod(window.kernel) * sums)

    def reference(self, *values: Array) -> Array:
        return np.asarray(values[0] * self.base(values[0]) ** -self.beta)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """|y| (|beta| ((K + 6) u + f |log base|) + f + 2 u), for a base of K positive terms.

        The log covers a power taken as exp(beta log base). A running sum that subtracts the square
        which leaves the window keeps that square's rounding error, and is not covered.
        """
        [x], [y] = values, expected
        terms = math.prod(self.window(x.ndim).kernel)
        of_base = sum_error(terms + 6) + function_error() * np.abs(np.log(self.base(x)))
        return np.asarray(
            np.abs(y) * (abs(self.beta) * of_base + function_error() + 2 * roundoff())
        )

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return scaled_change(
            values[0], filled(values, errors)[0], lambda x: self.base(x) ** -self.beta
        )

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        return self.window(inputs[0].rank).workload(inputs[0], outputs)

    def decomposed(self, x: Value) -> Value:
        squares, (before, after) = x * x, self.reach
        if self.region == "within":
            pool = AvgPool(
                (self.size, self.size), (), (before, before, after, after), divisor="kernel"
            )
        else:
            squares = squares.reshaped(x.shape[0], 1, x.shape[1], math.prod(x.shape[2:]))
            pool = AvgPool((self.size, 1), (), (before, 0, after, 0), divisor="kernel")
        base = squares.then(pool).reshaped(*x.shape) * self.alpha + self.k
        return x * base.then(Pow(-self.beta))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        [x] = super().data(dataset, inputs, rng)
        if dataset == "edges":
            # Squares that must leave no trace once the window has passed them.
            x[0, 0] = 1e4 * (1 + rng.random(x.shape[2:]))
        return [x]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(5, 1e-4), [(2, 17, 3, 2)]
        yield cls(3, 0.5, 0.6, 2.0), [(1, 6, 2, 3)]
        yield cls(7, beta=1.0), [(1, 2, 2, 2)]
        yield cls(2), [(1, 4, 2, 2)]
        yield cls(4, favours="before"), [(1, 5, 2, 2)]
        yield cls(3, beta=0.5), [(2, 4, 3)]
        yield cls(3, k=2.5), [(1, 4, 2, 2, 3)]
        # AlexNet's window on whole vectors of channels, for which oneDNN has its own kernels.
        yield cls(5), [(1, 16, 3, 3)]
        yield cls(3, region="within"), [(1, 6, 5, 5)]
        yield cls(3, 0.5, k=2.0, region="within"), [(2, 2, 3, 4)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        within = draws.choice(False, False, True)
        op = cls(
            size=draws.choice(3, 1, 5, 2, 4, 7),
            alpha=draws.choice(1.0, 1e-4, 0.3),
            beta=draws.choice(0.75, 0.5, 1.0, 0.3),
            k=draws.choice(1.0, 2.0, 0.5),
            region="within" if within else "across",
            favours="before" if draws.flag() else "after",
        )
        return op, [draws.shape(4, 4) if within or draws.flag() else draws.shape(3, 5)]
