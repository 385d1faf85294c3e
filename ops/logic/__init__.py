"""Comparisons, logic, bits and remainders, and the choice between two tensors."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

import numpy as np

from opparity.ops.binary import Add, broadcast, traps
from opparity.ops.data import ALL_SPECIAL, EXTREME, DataSet, Random, sprinkle
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.integers import exact_except
from opparity.ops.operator import Errors, Example, filled
from opparity.ops.rounding import function_error, roundoff
from opparity.ops.tensor import (
    FLOATS,
    NUMBERS,
    SIGNED,
    UNSIGNED,
    Array,
    DType,
    Shape,
    Tensor,
    Tensors,
    require_alike,
    require_count,
    require_scope,
    typed,
)
from opparity.ops.traits import Elementwise
from opparity.ops.unary import around

Relation = Literal["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
INTEGERS = (*SIGNED, *UNSIGNED)
STRETCHED = ((3, 1, 5), (2, 1, 3, 1))
ALIKE = ((3, 19), (3, 19))


def draw_shapes(draws: Draws, count: int) -> list[Shape]:
    """Shapes that broadcast against each other."""
    shape = draws.shape()
    stretched = tuple(draws.choice(n, 1) for n in shape[draws.integer(0, len(shape)) :])
    return [draws.choice(shape, shape, stretched) for _ in range(count)]


class Logical(Elementwise):
    """Comparisons and operations on bits or remainders. The inputs broadcast as in NumPy."""

    count: ClassVar[int] = 2
    dtypes = (*NUMBERS, "float16", "bool")
    gives: ClassVar[DType | None] = None
    """None for the inputs' dtype."""

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, self.count)
        require_alike(inputs, self.dtypes)
        return [Tensor(broadcast(inputs), self.gives or inputs[0].dtype)]

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """Exact."""
        return None

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        """Any bit may follow from an operand that is in doubt."""
        in_doubt = functools.reduce(np.add, filled(values, errors)) > 0
        return np.where(in_doubt, 1 if outputs[0].dtype == bool else np.inf, 0.0)

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return room

    def shrink(self, inputs: Tensors) -> Example:
        return self, Add().shrink(inputs)[1]


@dataclass(frozen=True)
class Compare(Logical):
    """y = whether a stands in the `relation` to b, as a bool. Nothing is equal to NaN."""

    name = "compare"
    gives = "bool"
    special_values = ALL_SPECIAL

    relation: Relation

    def reference(self, *values: Array) -> Array:
        return np.asarray(getattr(np, self.relation)(*values))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        reach = np.add(*filled(values, errors))
        return np.asarray(1.0 * ((np.abs(1.0 * values[0] - values[1]) <= reach) & (reach > 0)))

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        values, dtype = super().data(dataset, inputs, rng), inputs[0].dtype
        if dtype == "bool":
            return values
        # Both draw from a few neighbours, so that some are equal, and others nearly so.
        close: tuple[float, ...] = around(0.75) if dataset == "edges" else (0.75,)
        if not inputs[0].is_float:
            top = np.iinfo(dtype).max if dataset == "edges" else 2
            close = (top, top - 1, top - 2)
        return [sprinkle(x, close, rng) if x.size > 3 else x for x in values]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls("equal"), ALIKE
        yield cls("less"), STRETCHED
        yield cls("greater_equal"), [(3, 19), ()]
        yield cls("greater"), typed("int64", *ALIKE)
        yield cls("less_equal"), typed("int32", *STRETCHED)
        yield cls("not_equal"), typed("bool", *ALIKE)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        dtype: DType = draws.choice("float32", "float32", "int32", "int64", "uint8")
        return cls(draws.choice(*get_args(Relation))), typed(dtype, *draw_shapes(draws, 2))


@dataclass(frozen=True)
class Bitwise(Logical):
    """y = a and b, a or b, or a xor b: of bools, or of each bit of integers."""

    name = "bitwise"
    dtypes = (*INTEGERS, "bool")
    special_values = ()  # it takes only integers

    operation: Literal["and", "or", "xor"]

    def reference(self, *values: Array) -> Array:
        return np.asarray(getattr(np, f"bitwise_{self.operation}")(*values))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls("and"), typed("bool", *STRETCHED)
        yield cls("xor"), typed("bool", *ALIKE)
        yield cls("or"), typed("int32", *STRETCHED)
        yield cls("xor"), typed("uint8", *ALIKE)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        dtype: DType = draws.choice("bool", "bool", "int32", "uint8", "int8")
        return cls(draws.choice("and", "or", "xor")), typed(dtype, *draw_shapes(draws, 2))


class Invert(Logical):
    """y = not x: of a bool, or of each bit of an integer."""

    name = "invert"
    count = 1
    dtypes = Bitwise.dtypes
    special_values = ()  # it takes only integers

    def reference(self, *values: Array) -> Array:
        return np.asarray(~values[0])

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls(), [Tensor((3, 19), "bool")]), (cls(), [Tensor((3, 19), "int32")])]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(), [Tensor(draws.shape(), draws.choice("bool", "int32", "uint8"))]


@dataclass(frozen=True)
class BitShift(Logical):
    """y = a shifted by b bits, fewer than it has. Those that leave are lost; a sign is extended."""

    name = "bit_shift"
    dtypes = INTEGERS
    special_values = ()  # it takes only integers

    direction: Literal["left", "right"]

    def reference(self, *values: Array) -> Array:
        return np.asarray(getattr(np, f"{self.direction}_shift")(*values))

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return {1: (0, np.iinfo(inputs[0].dtype).bits)}

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        most = np.iinfo(inputs[0].dtype).bits if dataset in EXTREME else 5
        return [super().data(dataset, inputs, rng)[0], rng.integers(0, most, inputs[1].shape)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls("left"), typed("uint8", *STRETCHED)), (cls("right"), typed("int32", *ALIKE))]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        dtype: DType = draws.choice("uint8", "int32")
        return cls(draws.choice("left", "right")), typed(dtype, *draw_shapes(draws, 2))


@dataclass(frozen=True)
class Mod(Logical):
    """y = a - b floor(a / b), which has b's sign; with `truncated`, C's fmod, which has a's."""

    name = "mod"
    dtypes = (*FLOATS, *INTEGERS)
    special_values = ALL_SPECIAL
    jumps = True
    has_domain = True
    exact_on_integers = True

    truncated: bool = False

    def reference(self, *values: Array) -> Array:
        return np.asarray((np.fmod if self.truncated else np.mod)(*values))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """2u (|a| + |b|), and the jump of |b| where a rounded quotient may be whole.

        Integers are exact. Nothing is demanded where b is zero.
        """
        a, b = values
        if a.dtype.kind != "f":
            return exact_except(traps(a, b))
        jump = self._jump(expected[0], b, (function_error() + 2 * roundoff()) * np.abs(a))
        return np.where(b == 0, np.inf, 2 * roundoff() * (np.abs(a) + np.abs(b)) + jump)

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        whole = (inputs[0] * inputs[1].reciprocal()).through(
            np.trunc if self.truncated else np.floor
        )
        return [dy, -dy * whole]

    def _jump(self, y: Array, b: Array, reach: Array) -> Array:
        is_near = (np.minimum(np.abs(y), np.abs(b) - np.abs(y)) <= reach) & (reach > 0)
        return np.asarray(is_near * np.abs(b))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        (a, b), (of_a, of_b) = values, filled(values, errors)
        reach = of_a + (np.abs(a / b) + 1) * of_b
        if a.dtype.kind != "f":
            return np.where(of_a + of_b > 0, np.inf, 0)
        return np.asarray(reach + self._jump(outputs[0], b, reach))

    def may_trap(self, values: Sequence[Array], errors: Errors) -> bool:
        return errors[1] is not None or bool(traps(*values).any())

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        a, b = super().data(dataset, inputs, rng)
        return [a, np.where(b == 0, 4, b)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(truncated=True), ALIKE
        yield cls(), STRETCHED
        yield cls(), typed("int32", *ALIKE)
        yield cls(truncated=True), typed("int64", *STRETCHED)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        dtype: DType = draws.choice("float32", "float32", "int32", "int64")
        return cls(draws.flag()), typed(dtype, *draw_shapes(draws, 2))


@dataclass(frozen=True)
class Classify(Logical):
    """y = whether x is a `kind` of value: NaN, an infinity, or the infinity of one sign."""

    name = "classify"
    count = 1
    dtypes = ("float16", *FLOATS)
    gives = "bool"
    special_values = ALL_SPECIAL

    kind: Literal["nan", "inf", "posinf", "neginf"]

    def reference(self, *values: Array) -> Array:
        return np.asarray(getattr(np, f"is{self.kind}")(values[0]))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        """A finite error leaves a value finite."""
        return np.zeros(outputs[0].shape)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        [x] = super().data(dataset, inputs, rng)
        special = (np.nan, np.inf, -np.inf, float(np.finfo(x.dtype).max))
        return [sprinkle(np.array(x), special, rng) if dataset in EXTREME else x]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls("nan"), ALIKE[:1]), (cls("inf"), ALIKE[:1]), (cls("neginf"), ALIKE[:1])]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(draws.choice("nan", "inf", "posinf", "neginf")), [draws.shape()]


class Where(Logical):
    """y = a where the condition holds, else b. Inputs: the condition, of bools, then a and b."""

    name = "where"
    special_values = ALL_SPECIAL
    keeps_sign_of_zero = True

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 3)
        require_scope(inputs[0].dtype == "bool", "takes a condition of bools")
        require_alike(inputs[1:], self.dtypes)
        return [Tensor(broadcast(inputs), inputs[1].dtype)]

    def reference(self, *values: Array) -> Array:
        return np.where(values[0], values[1], values[2])

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        (holds, a, b), (in_doubt, of_a, of_b) = values, filled(values, errors)
        either = np.abs(1.0 * a - b) + np.maximum(of_a, of_b)
        return np.where(in_doubt > 0, either, np.where(holds, of_a, of_b))

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [Tensor((3, 19), "bool"), *ALIKE]
        yield cls(), [Tensor((2, 1, 1, 5), "bool"), (3, 4, 1), ()]
        yield cls(), [Tensor((3,), "bool"), *typed("int64", (3, 3), (3, 1))]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        condition, *sides = draw_shapes(draws, 3)
        dtype: DType = draws.choice("float32", "float32", "int32", "int64")
        return cls(), [Tensor(condition, "bool"), *typed(dtype, *sides)]
