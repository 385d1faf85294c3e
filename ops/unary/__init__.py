"""The family of operators that map each element of one tensor, and its mathematical functions."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from opparity.ops.binary import magnitude
from opparity.ops.data import ALL_SPECIAL, EDGE_VALUES, DataSet, Random, normal, sprinkle
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.integers import ends, exact_except, holds, is_whole
from opparity.ops.operator import Errors, Example, Value
from opparity.ops.rounding import function_error, roundoff
from opparity.ops.tensor import (
    FLOATS,
    NUMBERS,
    SIGNED,
    Array,
    DTypes,
    Tensor,
    Tensors,
    require_scope,
)
from opparity.ops.traits import Arithmetic, corners

# Each has room for all the edge values, and leaves a tail after any vector width.
SHAPES = ((2, 3, 3, 5), (5, 13), (1, 17, 3))


class Unary(Arithmetic):
    """One input of any shape, and an output of that shape and dtype."""

    may_be_empty = True

    function: ClassVar[np.ufunc]
    """NumPy's own. An operator that has none overrides `apply`."""
    designed: ClassVar[tuple[tuple[Any, ...], ...]] = ((),)
    """The attributes of each edge case. The hunt combines the columns freely."""
    also_in: ClassVar[DTypes] = ()
    """The other dtypes in which the first edge case runs."""

    def apply(self, x: Array) -> Array:
        """The function itself, in x's own precision."""
        return np.asarray(self.function(x))

    @abstractmethod
    def error(self, x: Array, y: Array) -> Array | float | None:
        """The bound at x, whose right image is y."""

    @property
    def kinks(self) -> tuple[float, ...]:
        """Where the formula changes."""
        return ()

    @property
    def turns(self) -> tuple[float, ...]:
        """Where it turns, jumps or has a pole, besides zero and the kinks."""
        return ()

    def check(self) -> None:
        """Raise `OutOfScope` for attributes that have no agreed meaning."""

    def into_domain(self, x: Array) -> Array:
        return x

    def infer(self, inputs: Tensors) -> list[Tensor]:
        (x,) = self.unpack(inputs, 1)
        dtype = x.dtype
        require_scope(holds(dtype, *self.kinks), f"has a limit that is no small {dtype}")
        self.check()
        return [x]

    def reference(self, *values: Array) -> Array:
        return np.asarray(self.apply(values[0]))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        error = self.error(values[0], expected[0])
        return None if error is None else np.asarray(error)

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        turns = (0, *(point for kink in self.kinks for point in around(kink)), *self.turns)
        return corners(self.reference, values, errors, outputs[0], turns)

    @property
    def has_domain(self) -> bool:
        return type(self).into_domain is not Unary.into_domain

    def outside_domain(self, values: Sequence[Array], y: Array) -> Array | bool:
        inside = self.into_domain(values[0])
        return False if inside is values[0] else np.asarray(inside != values[0])

    @property
    def ordinary_value(self) -> float:
        return float(self.into_domain(np.asarray(super().ordinary_value)))

    def slope(self, x: Inexact, y: Inexact) -> Inexact | None:
        """The derivative at x, whose image is y; None leaves it to the decomposition."""
        return None

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact] | None:
        slope = self.slope(inputs[0], y)
        return None if slope is None else [dy * slope]

    def largest_input(self, inputs: Tensors, room: int) -> int:
        return room

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        if dataset != "edges" or not inputs[0].is_float:
            return [self.into_domain(super().data(dataset, inputs, rng)[0])]
        edges = (*(value for kink in self.kinks for value in around(kink)), *EDGE_VALUES)
        return [self.into_domain(sprinkle(normal(inputs[0], rng), edges, rng))]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield from ((cls(*row), [SHAPES[n % len(SHAPES)]]) for n, row in enumerate(cls.designed))
        yield from ((cls(*cls.designed[0]), [Tensor(SHAPES[0], dtype)]) for dtype in cls.also_in)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        row = [draws.choice(*column) for column in zip(*cls.designed, strict=True)]
        return cls(*row), [draws.shape()]


class Exact(Unary):
    """Each output is its input or a constant."""

    def error(self, x: Array, y: Array) -> None:
        """Exact."""


def around(value: float) -> tuple[float, ...]:
    """A value and its float32 neighbours; those of zero are subnormal, and may be flushed."""
    middle = np.float32(value)
    sides = np.nextafter(middle, np.array([-np.inf, np.inf], np.float32)) if value else ()
    return (float(middle), *map(float, sides))


class SignChange(Unary):
    special_values = ALL_SPECIAL
    keeps_sign_of_zero = True

    def error(self, x: Array, y: Array) -> Array | None:
        """Exact. The least integer has no opposite."""
        return exact_except((x < 0) & (x == ends(x.dtype)[0])) if is_whole(x) else None


class Abs(SignChange):
    """y = |x|."""

    name = "abs"
    function = np.abs
    dtypes = NUMBERS
    also_in = ("int64",)

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return x.switch(-1.0, 1.0)

    def decomposed(self, *inputs: Value) -> Value:
        return magnitude(inputs[0])


class Neg(SignChange):
    """y = -x."""

    name = "neg"
    function = np.negative
    dtypes = (*FLOATS, *SIGNED)
    also_in = ("int32",)
    is_linear = True

    def decomposed(self, *inputs: Value) -> Value:
        return inputs[0] * -1


class Exp(Unary):
    """y = exp(x), tested up to x = 88, short of overflow."""

    name = "exp"
    function = np.exp
    dtypes = FLOATS
    also_in = ("float64",)
    special_values = ALL_SPECIAL

    def error(self, x: Array, y: Array) -> Array:
        """(f + 2u |x|) y: a change of base rounds the argument twice."""
        return np.asarray((function_error() + 2 * roundoff() * np.abs(x)) * y)

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return y

    def into_domain(self, x: Array) -> Array:
        return np.asarray(np.minimum(x, 88))


class Log(Unary):
    """y = the natural logarithm of x, for positive x."""

    name = "log"
    function = np.log
    dtypes = FLOATS
    special_values = ALL_SPECIAL

    def error(self, x: Array, y: Array) -> Array:
        """f |y| + 2u: a rounding of the argument is an absolute error of its log."""
        return np.asarray(function_error() * np.abs(y) + 2 * roundoff())

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return x.reciprocal()

    def into_domain(self, x: Array) -> Array:
        return np.where(x == 0, 1e-30, np.abs(x))


class Sqrt(Unary):
    """y = the square root of x, for x from zero up."""

    name = "sqrt"
    function = np.sqrt
    dtypes = FLOATS
    special_values = ALL_SPECIAL
    keeps_sign_of_zero = True

    def error(self, x: Array, y: Array) -> Array:
        """f y."""
        return function_error() * y

    def slope(self, x: Inexact, y: Inexact) -> Inexact:
        return y.reciprocal() * 0.5

    def into_domain(self, x: Array) -> Array:
        return np.asarray(np.abs(x))
