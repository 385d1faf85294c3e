"""Conversion between dtypes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from opparity.ops.data import (
    ALL_SPECIAL,
    DataSet,
    Random,
    SpecialValues,
    activation,
    integers,
    sprinkle,
)
from opparity.ops.draws import Draws
from opparity.ops.inexact import Inexact
from opparity.ops.integers import ends, exact_except, is_whole
from opparity.ops.operator import Errors, Example
from opparity.ops.tensor import (
    NARROW,
    STORAGE,
    TINY_TYPES,
    Array,
    DType,
    Tensor,
    Tensors,
    held,
    require_count,
)
from opparity.ops.traits import Arithmetic, corners

# Ties of rounding to an integer, to float16 and to float32, and the ends of the narrow ranges.
FRACTIONS = (0.0, 0.5, -0.5, 1.5, -1.5, 2.5, 0.999, -0.999, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-24)
WHOLE = (0, 127, -128, 255, 256, 2049, 2051, 65504, 2**24 + 1, 2**24 + 3, -(2**24) - 1)
LARGE = (2**31, -(2**31) - 256, 2**32 + 512, 2**40, -(2**53) - 2**30, 2**63 + 2**40)
FLOAT16_SUBNORMAL = 2**-15
FLOAT16_TIE = 2049


@dataclass(frozen=True)
class Cast(Arithmetic):
    """Convert each element to the dtype `to`.

    To a float: the nearest value, ties to even, and past its range an infinity. To bool: x != 0.
    To an integer: an integer keeps its low bits; a float goes toward zero, and must fit.
    A float of 8 bits or fewer stops at its largest value. Without `saturate` one of 8 bits does
    not, and becomes NaN if it has no infinity.
    """

    name = "cast"
    special_values = ALL_SPECIAL
    keeps_sign_of_zero = True
    has_domain = True
    may_be_empty = True

    to: DType
    saturate: bool = True

    def precision(self, inputs: Tensors) -> DType:
        """It computes nothing, and makes its own data for any dtype."""
        return "float32"

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_count(inputs, 1)
        return [Tensor(inputs[0].shape, self.to)]

    def reference(self, *values: Array) -> Array:
        stops = self.saturate and self.to in TINY_TYPES and "float" in self.to
        y = held(np.clip(1.0 * values[0], *ends(self.to)) if stops else values[0], self.to)
        return y.astype(np.float64) if y.dtype.kind == "f" else y

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array | None:
        """Exact: the rounding is specified."""
        return exact_except(~self.fits(values[0]))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        moved = corners(lambda x: self.reference(x).astype(float), values, errors, outputs[0], (0,))
        x, error = values[0], errors[0]
        if error is None or not is_whole(x) or "int" not in self.to:
            return moved
        # An inexact integer that may wrap can land anywhere.
        low, high = ends(self.to)
        return np.where((error > 0) & ((x - error < low) | (x + error > high)), np.inf, moved)

    def outside_domain(self, values: Sequence[Array], y: Array) -> Array | bool:
        return self.to != "bool" and np.asarray(~self.fits(values[0]))

    def special_data(self, inputs: Tensors) -> dict[int, SpecialValues]:
        # No standard says which integer a NaN becomes.
        usual = () if "int" in self.to else super().special_data(inputs).get(0, ())
        values = (*usual, *self.past_its_range(inputs[0].dtype))
        return {0: values} if values else {}

    def backward(self, dy: Inexact, y: Inexact, *inputs: Inexact) -> list[Inexact]:
        return [dy]

    def fits(self, x: Array) -> Array:
        """Where x has a result: everywhere, but for a float outside an integer dtype."""
        if "fnuz" in self.to and self.saturate:
            return np.asarray(~np.isinf(x))  # ONNX has changed its mind on these
        if self.to == "float4_e2m1fn":
            return np.asarray(~np.isnan(x))
        if is_whole(x) or "int" not in self.to:
            return np.broadcast_to(True, x.shape)
        low, high = ends(self.to)
        return np.asarray((x >= low) & (x < high + 1))

    def past_its_range(self, source: DType) -> tuple[float, ...]:
        """Values of the source dtype that overflow or wrap: the first of them, and a far one."""
        if "bool" in (source, self.to) or ("float" in source and "int" in self.to):
            return ()
        if "int" in self.to:
            low, high = ends(self.to)
            beyond: list[float] = [high + 1, low - 1, 3 * (high + 1) + 7, 3 * low - 7]
        else:
            # A whole step past the largest, so that no double rounding can bring it back.
            first = 2 ** math.frexp(_limits(self.to)[1])[1]
            beyond = [first, -first, 3 * first]
        least, most = _limits(source) if "float" in source else ends(source)
        return tuple(n for n in beyond if least <= n <= most)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        (x,) = inputs
        if "int" in x.dtype:
            return [self.whole_data(dataset, x, rng)]
        values = np.array(activation(dataset, Tensor(x.shape), rng), np.float64)
        if dataset == "edges":
            sprinkle(values.reshape(-1)[:-1], (*FRACTIONS, *WHOLE, FLOAT16_SUBNORMAL), rng)
            values.flat[: values.size // 8] = np.resize(LARGE, values.size // 8)
            # Other code converts what is left after the last whole vector. Every seed must try it.
            values.reshape(-1)[-1:] = FLOAT16_TIE
        elif dataset == "normal" and self.to not in NARROW:
            # Digits beyond float32's. Two roundings on the way to float16 are common, and harmless.
            values *= 1 + rng.random(x.shape) / 1024
        if x.dtype == "bool":
            return [values > 0]
        if self.saturate and "float8" in self.to and x.is_float:
            return [np.clip(values, *_limits(x.dtype))]  # past the range of `to`, where it stops
        for dtype in {x.dtype, self.to} - {"bool"}:
            values = np.clip(values, *_limits(dtype))
        # The end of a long integer's range rounds up, and so out of it.
        values = held(values, x.dtype).astype(np.float64)
        inside = np.abs(values) <= _limits(self.to)[1] if "float" in self.to else self.fits(values)
        return [np.where(inside, values, values / 2)]

    def whole_data(self, dataset: DataSet, x: Tensor, rng: Random) -> Array:
        low, high = ends(x.dtype)
        if self.to == "float16" or (self.to in TINY_TYPES and "float" in self.to):
            high = min(high, ends(self.to)[1])
        elif "int" in self.to:
            low, high = ends(self.to)
        values = integers(dataset, x, high, rng)
        if dataset == "edges" and min(high, ends(x.dtype)[1]) >= FLOAT16_TIE:
            values.reshape(-1)[-1:] = FLOAT16_TIE
        return values if low < 0 else np.abs(values)

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        pairs: list[tuple[DType, DType]] = [
            ("float32", "int32"),
            ("float32", "float16"),
            ("float32", "bool"),
            ("float16", "float32"),
            ("float64", "float32"),
            ("int32", "float32"),
            ("int64", "int32"),
            ("uint8", "float32"),
            ("float32", "int64"),
            ("int64", "float64"),
            ("uint32", "int64"),
        ]
        yield from ((cls(to), [Tensor((2, 3, 5), source)]) for source, to in pairs)
        yield cls("float16"), [(2, 3, 16)]
        # An odd count leaves half a byte over.
        yield cls("float8_e4m3fn"), [(3, 15)]
        yield cls("float8_e5m2", saturate=False), [(3, 15)]
        yield cls("int4"), [Tensor((3, 15), "int32")]
        yield cls("float16"), [Tensor((3, 15), "uint4")]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        in_numpy = [dtype for dtype in get_args(DType) if dtype not in STORAGE]
        source, to = draws.several(2, lambda: draws.choice(*["float32"] * 3, *in_numpy))
        shape = draws.shape()
        if draws.integer(0, 4) == 4:
            tiny = draws.choice(*TINY_TYPES)
            source, to = draws.choice(("float32", tiny), (source, tiny), (tiny, to))
        return cls(to, "float8" not in to or not draws.flag()), [Tensor(shape, source)]


def _limits(dtype: DType) -> tuple[float, float]:
    return float(ends(dtype)[0]), float(ends(dtype)[1])
