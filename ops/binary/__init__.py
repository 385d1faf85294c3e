"""Arithmetic on two operands, with broadcasting or a scalar."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from opparity.ops.data import ALL_SPECIAL, NO_INFINITY, DataSet, Random, integers
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.integers import ends, exact_except, holds, is_whole, overflows, quotient
from opparity.ops.operator import Arrays, Errors, Example, Value, shrink_tensor
from opparity.ops.rounding import function_error, is_small_integer, power_error, roundoff
from opparity.ops.tensor import (
    NUMBERS,
    Array,
    DTypes,
    Invalid,
    Shape,
    Tensor,
    Tensors,
    require_count,
    require_scope,
    typed,
)
from opparity.ops.traits import Arithmetic, corners

RESULT_BINADES = 60
"""Data keeps a power between 2^-60 and 2^60."""


@dataclass(frozen=True)
class Binary(Arithmetic):
    """Two operands a and b of one dtype, broadcast against each other as in NumPy.

    With `scalar` there is one input, and the scalar is b; or a, if `scalar_first`.
    Integer results are exact, and undefined where they overflow.
    """

    may_be_empty = True

    function: ClassVar[np.ufunc]
    scalars: ClassVar[tuple[tuple[float, bool], ...]] = ((0.2, False),)
    """The `scalar` and `scalar_first` of the edge cases."""
    also_in: ClassVar[DTypes] = ()
    """The other dtypes of the edge cases."""

    scalar: float | None = None
    scalar_first: bool = False

    @abstractmethod
    def error(self, a: Array, b: Array, y: Array) -> Array | None:
        """The bound for the operands a and b, whose right result is y."""

    def canonical(self, inputs: Tensors) -> Self:
        return dataclasses.replace(self, scalar_first=False) if self.scalar is None else self

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 2 if self.scalar is None else 1)
        # Some runtimes promote mixed dtypes and some refuse them, so neither is wrong.
        require_scope(self.mixes or len({t.dtype for t in inputs}) == 1, "mixes dtypes")
        for tensor in inputs:
            require_scope(tensor.dtype in self.dtypes, f"has no error bound for {tensor.dtype}")
        dtype = inputs[0].dtype
        require_scope(holds(dtype, self.scalar or 0), f"has a scalar that is no small {dtype}")
        return [Tensor(broadcast(inputs), dtype)]

    @property
    def mixes(self) -> bool:
        """Whether b may have another dtype than a and the result."""
        return False

    @property
    def has_scalar_b(self) -> bool:
        return self.scalar is not None and not self.scalar_first

    def operands(self, values: Sequence[Array]) -> tuple[Array, Array]:
        if self.scalar is None:
            return values[0], values[1]
        scalar = np.asarray(np.float32(self.scalar), values[0].dtype)
        return (scalar, values[0]) if self.scalar_first else (values[0], scalar)

    def reference(self, *values: Array) -> Array:
        return np.asarray(self.function(*self.operands(values)))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        a, b = self.operands(values)
        return exact_except(self.undefined(a, b)) if is_whole(a) else self.error(a, b, expected[0])

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return corners(self.reference, values, errors, outputs[0], (0,))

    def partials(self, dy: Inexact, y: Inexact, a: Inexact, b: Inexact) -> list[Inexact] | None:
        """The gradients of a and b; None leaves them to the decomposition."""
        return None

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact] | None:
        if self.scalar is None:
            return self.partials(dy, y, *inputs)
        x, scalar = inputs[0], dy.of(float(np.float32(self.scalar)))
        both = self.partials(dy, y, *((scalar, x) if self.scalar_first else (x, scalar)))
        return both and [both[self.scalar_first]]

    def undefined(self, a: Array, b: Array) -> Array:
        """Which integer results are undefined."""
        return overflows(self.function(a * 1.0, b * 1.0), a.dtype)

    @property
    def exact_on_integers(self) -> bool:
        closed = self.function in (np.add, np.subtract, np.multiply)
        return closed and is_small_integer(self.scalar or 0)

    def shrink(self, inputs: Tensors) -> Example:
        try:
            small = shrink_tensor(Tensor(broadcast(inputs))).shape
        except Invalid:
            return self, inputs
        return self, [
            Tensor(tuple(map(min, t.shape, small[len(small) - t.rank :])), t.dtype) for t in inputs
        ]

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {"broadcasts": len({tensor.shape for tensor in inputs}) > 1}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(), [(2, 3, 3, 5), (2, 3, 3, 5)]
        # Each operand stretches, and the first has the lower rank.
        yield cls(), [(3, 1, 5), (2, 1, 3, 1)]
        for scalar, first in cls.scalars:
            yield cls(scalar, first), [(2, 3, 7)]
        for dtype in cls.also_in:
            yield cls(), typed(dtype, (3, 23), (3, 23))

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape = draws.shape()
        if draws.integer(0, 3) == 3:
            first = draws.flag()
            others = () if first else (-1.0, -2.0)
            return cls(draws.choice(2.0, 1.0, 0.5, 0.2, 3.0, *others), first), [shape]

        def operand() -> Shape:
            if not draws.flag():
                return shape
            return tuple(draws.choice(n, 1) for n in shape[draws.integer(0, len(shape)) :])

        return cls(), [operand(), operand()]


def broadcast(inputs: Tensors) -> Shape:
    rank = max(tensor.rank for tensor in inputs)
    columns = list(zip(*((1,) * (rank - t.rank) + t.shape for t in inputs), strict=True))
    if any(len(set(column) - {1}) > 1 for column in columns):
        raise Invalid("the shapes do not broadcast")
    return tuple(0 if 0 in column else max(column) for column in columns)


class Additive(Binary):
    """y is a sum or a difference."""

    dtypes = NUMBERS
    special_values = ALL_SPECIAL
    is_linear = True

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return room // 2

    def error(self, a: Array, b: Array, y: Array) -> Array:
        """2u (|a| + |b|): the sum, and a scalar that a model wrote in decimal."""
        return np.asarray(2 * roundoff() * (np.abs(a) + np.abs(b)))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        return np.broadcast_to(sum(e for e in errors if e is not None), outputs[0].shape)

    def magnitudes(self, terms: Sequence[Array], values: Sequence[Array]) -> Arrays:
        a, b = self.operands(terms)
        return np.asarray(np.abs(a) + np.abs(b))


class Add(Additive):
    """y = a + b."""

    name = "add"
    function = np.add
    also_in = ("int64", "uint8", "float64")

    def partials(self, dy: Inexact, y: Inexact, a: Inexact, b: Inexact) -> list[Inexact]:
        return [dy, dy]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield from super().edge_cases()
        # Equal extents, so that aligning the axes from the front raises no error.
        yield cls(), [(3, 3, 3), (3,)]
        yield cls(), [(2, 3), (2, 4)]
        # An extent of 1 shrinks to 0, where the larger of the two would be wrong.
        yield cls(), [(0, 3), (1, 3)]


class Sub(Additive):
    """y = a - b."""

    name = "sub"
    function = np.subtract
    scalars = ((0.5, False), (1.0, True))
    also_in = ("int32",)

    def undefined(self, a: Array, b: Array) -> Array:
        return np.asarray(a < b) if a.dtype.kind == "u" else super().undefined(a, b)

    def partials(self, dy: Inexact, y: Inexact, a: Inexact, b: Inexact) -> list[Inexact]:
        return [dy, -dy]


class Mul(Binary):
    """y = a * b."""

    name = "mul"
    function = np.multiply
    dtypes = NUMBERS
    also_in = ("int64",)
    special_values = ALL_SPECIAL
    keeps_sign_of_zero = True
    is_linear = True

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return math.isqrt(room) if self.scalar is None else room // int(abs(self.scalar) or 1)

    def error(self, a: Array, b: Array, y: Array) -> Array:
        """2u |y|: the product, and a scalar that a model wrote in decimal."""
        return np.asarray(2 * roundoff() * np.abs(y))

    def partials(self, dy: Inexact, y: Inexact, a: Inexact, b: Inexact) -> list[Inexact]:
        return [dy * b, dy * a]


def traps(a: Array, b: Array) -> Array:
    """Where a processor's integer division has no result."""
    return np.asarray((b == 0) | (a == ends(a.dtype)[0]) & (b == -1))


class Div(Binary):
    """y = a / b, for b other than zero. A quotient of integers is rounded toward zero."""

    name = "div"
    function = np.divide
    scalars = ((3.0, False), (2.0, True))
    dtypes = NUMBERS
    also_in = ("int32", "int64", "float64")
    special_values = ALL_SPECIAL
    keeps_sign_of_zero = True
    has_domain = True

    def reference(self, *values: Array) -> Array:
        whole = all(map(is_whole, values))
        return quotient(*self.operands(values)) if whole else super().reference(*values)

    def undefined(self, a: Array, b: Array) -> Array:
        return traps(a, b)

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return room

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(self.scalar != 0 or self.scalar_first, "divides by zero")
        return super().infer(inputs)

    def error(self, a: Array, b: Array, y: Array) -> Array:
        """(f + 2u) |y|: a runtime may multiply by a reciprocal."""
        return np.asarray((function_error() + 2 * roundoff()) * np.abs(y))

    def magnitudes(self, terms: Sequence[Array], values: Sequence[Array]) -> Arrays:
        return np.asarray(np.abs(terms[0]) / np.abs(self.operands(values)[1]))

    @property
    def is_linear(self) -> bool:
        return not self.scalar_first

    def may_trap(self, values: Sequence[Array], errors: Errors) -> bool:
        a, b = self.operands(values)
        doubt = 0 if self.has_scalar_b or errors[-1] is None else errors[-1]
        return bool((traps(a, b) | (np.abs(b * 1.0) <= doubt)).any())

    def partials(self, dy: Inexact, y: Inexact, a: Inexact, b: Inexact) -> list[Inexact]:
        share = dy * b.reciprocal()
        return [share, -share * y]

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        values = super().data(dataset, inputs, rng)
        if self.scalar is None and is_whole(values[1]):
            # Only a small divisor leaves a quotient with many digits.
            values[1].flat[::2] = np.fmod(values[1].flat[::2], 10)
        if not self.has_scalar_b:
            values[-1] = np.where(values[-1] == 0, 7, values[-1])
        return values


def safe_base(base: Array, exponent: Array | float, floor: float = 0.0) -> Array:
    """The nearest base whose power is real and finite. Only a natural exponent keeps zero."""
    whole = exponent == np.round(exponent)
    ceiling = np.exp2(RESULT_BINADES / np.maximum(np.abs(exponent), 1))
    lowest = np.where(whole & (exponent >= 0), 0, np.maximum(1 / ceiling, floor))
    size = np.maximum(np.minimum(np.abs(base), ceiling), lowest)
    return np.where(whole & (base < 0), -size, size)


class Pow(Binary):
    """y = a ^ b, where that is real and finite: a negative base takes whole exponents.

    y has the dtype of a, and b may have another. An integer base takes natural exponents, and its
    powers are judged up to 2^53, since standards let a runtime compute them in floating point.
    """

    name = "pow"
    function = np.power
    scalars = ((3.0, False), (-0.5, False), (2.0, True))
    dtypes = NUMBERS
    also_in = ("int32",)
    special_values = NO_INFINITY
    may_skip_zero_factors = True
    has_domain = True
    mixes = True

    def reference(self, *values: Array) -> Array:
        a, b = self.operands(values)
        if is_whole(a):
            b = np.clip(b * 1.0, 0, 127).astype(a.dtype)
        return np.asarray(np.power(a, b if is_whole(a) else b.astype(a.dtype)))

    def undefined(self, a: Array, b: Array) -> Array:
        y = np.power(a * 1.0, b * 1.0)
        odd = (b < 0) | (b > 127) | (b % 1 != 0)
        return np.asarray(odd | (np.abs(y) > 2**53) | overflows(y, a.dtype))

    def infer(self, inputs: Tensors) -> list[Tensor]:
        positive = not self.scalar_first or (self.scalar or 0) > 0
        require_scope(positive, "needs a scalar base to be positive")
        natural = inputs[0].is_float or (self.scalar or 0) >= 0
        require_scope(natural, "has an integer base and a negative exponent")
        return super().infer(inputs)

    def error(self, a: Array, b: Array, y: Array) -> Array:
        """(f + (f + 2u) |log |y||) |y|: a runtime may take exp(b log a)."""
        return power_error(y)

    def outside_domain(self, values: Sequence[Array], y: Array) -> Array | bool:
        if is_whole(y):
            return False
        base, exponent = self.operands(values)
        natural = (exponent == np.round(exponent)) & (exponent > 0)
        return np.asarray(((np.abs(y) < 2.0**-RESULT_BINADES) | (base == 0)) & ~natural)

    def partials(self, dy: Inexact, y: Inexact, a: Inexact, b: Inexact) -> list[Inexact]:
        """A runtime may take a^(b - 1) from y, and so with y's error."""
        lower, size = b.value - 1.0, np.abs(a.value)
        value, logs = np.power(a.value, lower), np.abs(np.log(np.where(size > 0, size, 1)))
        low, high = (np.maximum(size + sign * a.error, 0) ** lower for sign in (-1, 1))
        most, moved = np.maximum(low, high), np.abs(high - low) + 2 * high * (a.error > size)
        share = 2 * function_error() * (1 + logs * (b.reach + 1)) + np.expm1(logs * b.error)
        power = dy.of(value, moved + share * most)
        return [dy * (power * b), dy * y * a.log()]

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        values = super().data(dataset, inputs, rng)
        if not inputs[0].is_float:
            if not self.has_scalar_b:
                values[-1] = np.abs(np.trunc(values[-1])) % 4
            if not self.scalar_first:
                room = min(ends(inputs[0].dtype)[1], 2**53)
                limit = int(room ** (1 / max(self.scalar or 3, 1)))
                values[0] = integers(dataset, inputs[0], limit, rng)
            return values
        base, exponent = self.operands(values)
        if self.scalar is not None and not self.scalar_first:
            return [safe_base(base, self.scalar)]
        if self.scalar is None:
            base = np.where(base == 0, 2, base if dataset == "integers" else np.abs(base))
        # Any base may meet any exponent, so the most extreme base sets the limit.
        reach = RESULT_BINADES / max(1, np.abs(np.log2(np.abs(base))).max(initial=0))
        exponent = np.where(np.abs(exponent) > reach, np.fmod(exponent, reach), exponent)
        return [exponent] if self.scalar_first else [base, exponent]


class Extreme(Binary):
    """y is one of a and b."""

    dtypes = (*NUMBERS, "bool")
    special_values = ALL_SPECIAL

    def error(self, a: Array, b: Array, y: Array) -> None:
        """Exact."""

    @property
    def chooses(self) -> bool:
        return self.scalar is None

    def undefined(self, a: Array, b: Array) -> Array:
        return np.asarray(False)

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return room


class Maximum(Extreme):
    """y = the larger of a and b."""

    name = "maximum"
    function = np.maximum
    also_in = ("int64", "uint32")

    def partials(self, dy: Inexact, y: Inexact, a: Inexact, b: Inexact) -> list[Inexact]:
        return [dy * a.switch(0.0, 1.0, b), dy * b.switch(0.0, 1.0, a)]


class Minimum(Extreme):
    """y = the smaller of a and b."""

    name = "minimum"
    function = np.minimum
    also_in = ("int16",)

    def decomposed(self, *inputs: Value) -> Value:
        scalar = None if self.scalar is None else -self.scalar
        first, *others = (-x for x in inputs)
        return -first.then(Maximum(scalar), *others)


def magnitude(x: Value) -> Value:
    """|x|, for decompositions. Relay's Caffe importer has a maximum, but no abs."""
    return x.then(Maximum(), -x)
