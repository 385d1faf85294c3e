"""Caffe's Eltwise layer."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from opparity.ops.binary import Add, Binary, Maximum, Mul
from opparity.ops.data import ALL_SPECIAL, DataSet, Random
from opparity.ops.draws import Draws
from opparity.ops.operator import Arrays, Errors, Example, Value, filled
from opparity.ops.rounding import is_small_integer, roundoff
from opparity.ops.tensor import Array, Tensor, Tensors, require, require_scope
from opparity.ops.traits import Arithmetic, growth, monotone

FUNCTIONS: dict[str, np.ufunc] = {"prod": np.multiply, "sum": np.add, "max": np.maximum}

BINARY: dict[str, type[Binary]] = {"prod": Mul, "sum": Add, "max": Maximum}
SAFE_FACTORS = 6
"""How many wide values can be multiplied with no risk of overflow."""


@dataclass(frozen=True)
class Eltwise(Arithmetic):
    """The product, sum or maximum of two or more inputs of one shape, element by element.

    A sum may weigh each input by one of `coefficients`. As in Caffe, a product refuses them and a
    maximum ignores them.
    """

    name = "eltwise"
    special_values = ALL_SPECIAL

    operation: Literal["prod", "sum", "max"] = "sum"
    coefficients: tuple[float, ...] = ()

    def canonical(self, inputs: Tensors) -> Self:
        idle = self.operation == "max" or (self.operation == "sum" and {*self.coefficients} == {1})
        if idle and len(self.coefficients) == len(inputs):
            return replace(self, coefficients=())
        return self

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(len(inputs) >= 2, "takes two or more inputs")
        self.require_dtype(inputs)
        count = len(self.coefficients)
        require(count in (0, len(inputs)), "needs one coefficient for each input", "attribute")
        require(self.operation != "prod" or not count, "a product has no coefficients", "attribute")
        require(len({tensor.shape for tensor in inputs}) == 1, "the inputs differ in shape")
        return [inputs[0]]

    def terms(self, values: Sequence[Array]) -> Iterable[Array]:
        if not self.coefficients:
            return values
        return (factor * x for factor, x in zip(self.coefficients, values, strict=True))

    def reference(self, *values: Array) -> Array:
        return np.asarray(functools.reduce(FUNCTIONS[self.operation], self.terms(values)))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """For K inputs, (K + 2) u of the sum of the terms' magnitudes, or of the product.

        The two extra roundings are the coefficient's and its product's. A maximum is exact.
        """
        if self.operation == "max":
            return None
        terms = expected if self.operation == "prod" else self.terms(values)
        return np.asarray((len(values) + 2) * roundoff() * sum(map(np.abs, terms)))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Arrays:
        if self.operation == "sum":
            return self.magnitudes(filled(values, errors), values)
        if self.operation == "prod":
            return growth(self.reference, values, errors)
        return monotone(self, values, errors, outputs)

    def magnitudes(self, terms: Sequence[Array], values: Sequence[Array]) -> Arrays:
        if self.operation == "sum":
            return np.asarray(sum(map(np.abs, self.terms(terms))))
        return super().magnitudes(terms, values)

    @property
    def is_linear(self) -> bool:
        return self.operation != "max"

    @property
    def chooses(self) -> bool:
        return self.operation == "max"

    def decomposed(self, *inputs: Value) -> Value:
        terms = [x * factor for x, factor in zip(inputs, self.coefficients, strict=False)]
        kind = BINARY[self.operation]
        return functools.reduce(lambda x, y: x.binary(kind, y), terms or inputs)

    @property
    def exact_on_integers(self) -> bool:
        return self.operation == "sum" and all(map(is_small_integer, self.coefficients))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        values = super().data(dataset, inputs, rng)
        if self.operation == "prod" and len(values) > SAFE_FACTORS:
            return [np.sign(x) * np.abs(x) ** (SAFE_FACTORS / len(values)) for x in values]
        return values

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        shape = (2, 3, 3, 5)
        yield cls("sum"), [shape] * 2
        yield cls("sum", (1.0, -1.0)), [(5, 7)] * 2
        yield cls("sum", (0.5, -2.0, 3.0)), [shape] * 3
        yield cls("sum", (2.0, 0.0, 1.0, -0.3)), [(1, 17, 3)] * 4
        yield cls("prod"), [shape] * 3
        yield cls("max"), [shape] * 2
        yield cls("max"), [(37,)] * 4
        yield cls("sum"), [(2, 3, 2, 2), (2, 4, 2, 2)]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shapes = [draws.shape()] * draws.integer(2, 5)
        op = cls(draws.choice("sum", "prod", "max"))
        if op.operation == "sum" and draws.flag():
            op = cls("sum", draws.several(len(shapes), lambda: draws.choice(1.0, -1.0, 0.5, 0.0)))
        return op, shapes
