"""From floats to a grid of integers, and back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np

from opparity.ops.binary import Maximum
from opparity.ops.data import NO_NAN, DataSet, Random, activation, sprinkle
from opparity.ops.draws import Draws
from opparity.ops.integers import ends
from opparity.ops.movement import only, shrink_except
from opparity.ops.operator import Errors, Example, Value, filled
from opparity.ops.quantised.grid import BYTES, Grid, Known, Quantised, codes, scales, zero_points
from opparity.ops.reductions.reduce import ReduceMax
from opparity.ops.rounding import PRECISIONS, U
from opparity.ops.tensor import (
    NARROW,
    STORAGE,
    TINY_TYPES,
    Array,
    DType,
    Shape,
    Tensor,
    Tensors,
    TinyType,
    require_scope,
    typed,
    with_extent,
)

Code = Literal["uint8", "int8", "uint16", "int16", TinyType]
Real = Literal["float32", "float16", "bfloat16"]
HALVES = (0.5, -0.5, 1.5, -1.5, 2.5, -2.5)
FAR = (0.0, 300.0, -300.0, 7e4, -7e4, 1e10, -1e10)
"""In steps: past each width of integer through which a runtime may convert."""


def is_power_of_two(scale: Array) -> Array:
    return np.asarray(np.frexp(scale)[0] == 0.5)


@dataclass(frozen=True)
class Affine(Quantised):
    """Inputs: x, scale, and optionally zero, which has the scale's shape and the integers' dtype.

    There is one scale for the tensor, or one for each index along `axis`. With `block`, the scale
    has x's rank, and each of its values serves so many neighbours along `axis`.
    """

    fresh_weights = (None, 1.0, 0.0)

    axis: int = 1
    block: int = 0

    def canonical(self, inputs: Tensors) -> Self:
        if len(inputs) > 1 and inputs[1].shape in ((), (1,)) and not self.block:
            return replace(self, axis=1)
        return super().canonical(inputs)

    def precision(self, inputs: Tensors) -> DType:
        """Its attributes say what it rounds to, and its bound has that in it."""
        return "float32"

    def has_rare_options(self, inputs: Tensors) -> bool:
        return any(dtype in NARROW for dtype in (*(t.dtype for t in inputs), *vars(self).values()))

    def check(self, inputs: Tensors, dtype: DType, real: Real) -> None:
        require_scope(len(inputs) in (2, 3), "takes x, a scale and optionally a zero point")
        x, scale, *zero = inputs
        require_scope(scale.dtype in ("float32", real), f"takes no scale of {scale.dtype}")
        fits = all(z.dtype == dtype and z.size == scale.size for z in zero)
        require_scope(fits, "its zero point does not fit its scale or its integers")
        for shape in (tensor.shape for tensor in inputs[1:]):
            if self.block or shape not in ((), (1,)):
                require_scope(0 <= self.axis < x.rank and self.block >= 0, "has no such axis")
                require_scope(shape == self.scale_shape(x.shape), "its scale does not fit its axis")

    def scale_shape(self, shape: Shape) -> Shape:
        extent = shape[self.axis]
        return with_extent(shape, self.axis, -(-extent // self.block)) if self.block else (extent,)

    def spread(self, shape: Shape, parameters: Sequence[Array]) -> list[Array]:
        """The scale and the zero point in float64, so that they broadcast to x."""
        given = [np.asarray(each, np.float64) for each in (*parameters, 0)[:2]]
        if self.block:
            blocks = np.arange(shape[self.axis]) // self.block
            return [each.take(blocks, self.axis) if each.ndim else each for each in given]
        along = (-1, *[1] * (len(shape) - 1 - self.axis))
        return [each.reshape(along if each.size > 1 else ()) for each in given]

    def parameters(
        self, dataset: DataSet, inputs: Tensors, rng: Random, known: Known
    ) -> list[Array]:
        zero = [zero_points(dataset, tensor, rng) for tensor in inputs[2:]]
        own = [scales(dataset, inputs[1].shape, rng), *zero]
        return [known.get(at, value) for at, value in enumerate(own, 1)]

    def shrink(self, inputs: Tensors) -> Example:
        x, *others = inputs
        return self, inputs if self.block else [shrink_except(x, [self.axis]), *others]

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {"per_axis": inputs[1].size > 1, "zero": len(inputs) == 3}

    def on(self, x: Tensor, dtype: DType | None, per_axis: bool = False) -> Example:
        """A case of this operator, with a zero point of `dtype`, if any."""
        shape = self.scale_shape(x.shape) if per_axis or self.block else ()
        return self, [x, shape, *([Tensor(shape, dtype)] if dtype else [])]


@dataclass(frozen=True)
class Quantize(Affine):
    """y = round(x / scale) + zero, held within the dtype `to`, for a positive scale.

    Inputs: x, scale, and optionally zero. There is one scale for the tensor, or one for each index
    along `axis`; with `block`, one for each block of so many along `axis`. A half goes to the even
    integer, away from 0, or either way, as `ties` says. `narrow` leaves out the lowest integer.
    x / scale may be rounded to `division`. To a float, x / scale + zero is rounded as by `cast`.
    """

    name = "quantize"
    special_values = NO_NAN
    special_in_first_only = True

    to: Code = "uint8"
    ties: Literal["even", "away", "either"] = "even"
    narrow: bool = False
    saturate: bool = True
    division: Real = "float32"

    def infer(self, inputs: Tensors) -> list[Tensor]:
        self.check(inputs, self.to, self.division)
        require_scope(inputs[0].dtype in ("float32", self.division), f"takes no {inputs[0].dtype}")
        return [Tensor(inputs[0].shape, self.to)]

    def grid(self, zero: Array) -> Grid:
        return Grid(self.to, zero, self.narrow, self.ties == "away", self.saturate)

    def reference(self, *values: Array) -> Array:
        scale, zero = self.spread(values[0].shape, values[1:])
        y = self.grid(zero).nearest(values[0] / scale)
        return y if "float" in self.to else y.astype(STORAGE.get(self.to, self.to))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """Exact, but either integer will do where v = x / scale is within b of a half.

        b is 5 u (|v| + |zero| + |the lowest integer|). If the scale is a power of two, a half
        itself is exact, and must go where `ties` says.
        """
        return self.inherited(values, [None] * len(values), [])

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        x, (e, *others) = values[0], filled(values, errors)
        scale, zero = self.spread(x.shape, values[1:])
        of_scale, of_zero = self.spread(x.shape, others)
        steps = x / scale
        doubt = (e + np.abs(steps) * of_scale) / (scale - of_scale)
        rounding = 2 * PRECISIONS[self.division].stored_sum * np.nan_to_num(np.abs(steps))
        choice = self.grid(zero).choice(steps, doubt + rounding)
        if self.ties != "either" and is_power_of_two(scale).any():
            is_tie = steps % 1 == 0.5 if "int" in self.to else np.isfinite(choice) & (zero == 0)
            choice = np.where(is_tie & is_power_of_two(scale) & (doubt + rounding == 0), 0, choice)
        return np.where(scale > of_scale, choice + of_zero, np.inf)

    def data_around(
        self, dataset: DataSet, inputs: Tensors, rng: Random, known: Known
    ) -> list[Array]:
        parameters = self.parameters(dataset, inputs, rng, known)
        scale, zero = self.spread(inputs[0].shape, parameters)
        steps, (low, high) = activation(dataset, Tensor(inputs[0].shape), rng), ends(self.to)
        if dataset == "edges":
            limits = [end - zero.flat[0] + step for end in (low, high) for step in (-1, -0.5, 0.5)]
            # Every layer of a model would show the same overflow, which none of them will meet.
            far = FAR[:-2] if known else FAR
            steps = sprinkle(np.array(steps), (*HALVES, *limits, *far), rng)
        elif dataset in ("normal", "fresh"):
            steps = steps * ((high - low) / 5)
        largest = float(ends(inputs[0].dtype)[1])
        return [np.asarray(np.clip(steps * scale, -largest, largest)), *parameters]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        x, square = Tensor((2, 3, 5, 7)), Tensor((6, 6))
        yield cls().on(x, "uint8")
        yield cls(to="int8").on(x, "int8", per_axis=True)
        yield cls(axis=0).on(square, "uint8", per_axis=True)
        yield cls(axis=3, to="int8").on(x, "int8", per_axis=True)
        yield cls().on(Tensor((37,)), None)
        yield cls(to="int16").on(x, "int16")
        yield cls(block=4).on(square, "uint8")
        yield cls(to="int8", ties="away", narrow=True).on(Tensor((1, 8, 3, 5)), None, per_axis=True)
        yield cls(to="int8", ties="either", narrow=True).on(x, None)
        yield cls(block=4, to="int4").on(Tensor((3, 7)), "int4")
        yield cls(to="float8_e4m3fn").on(Tensor((3, 17)), "float8_e4m3fn", per_axis=True)
        yield cls(division="float16"), [*typed("float16", (3, 17), ()), Tensor((), "uint8")]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        x = Tensor(draws.shape(1, 4))
        op = cls(draws.axis(x.rank), to=draws.choice("uint8", "int8"))
        if op.to == "int8" and draws.integer(0, 2) == 2:
            narrow = replace(op, ties=draws.choice("either", "away"), narrow=True)
            return narrow.on(x, None, draws.flag())
        if draws.integer(0, 3) == 3:
            op = cls(op.axis, draws.choice(0, 2, 16), draws.choice(*get_args(TinyType)))
        return op.on(x, op.to, draws.flag())


@dataclass(frozen=True)
class Dequantize(Affine):
    """y = (x - zero) * scale, with the scale and the zero point laid out as for `quantize`.

    `reduced` says that x is a weight of int8 within -64 to 64, and changes only the data. The
    result has the dtype `to`.
    """

    name = "dequantize"
    special_values = ()  # its only floats are scales, which are finite

    reduced: bool = False
    to: Real = "float32"

    def infer(self, inputs: Tensors) -> list[Tensor]:
        x = inputs[0]
        self.check(inputs, x.dtype, self.to)
        require_scope(x.dtype in (*get_args(Code), "int32"), f"takes no {x.dtype}")
        require_scope(x.dtype == "int8" or not self.reduced, "only int8 has a reduced range")
        return [Tensor(x.shape, self.to)]

    def reference(self, *values: Array) -> Array:
        scale, zero = self.spread(values[0].shape, values[1:])
        return np.asarray((values[0] - zero) * scale)

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """5 u (|x| + |zero|) |scale|, or that with both counted from the lowest integer if larger.

        A runtime may scale both before it subtracts, or map the grid's ends and interpolate. In a
        narrow dtype, the integer, the scale and the result may each be rounded too.
        """
        x, (scale, zero) = values[0], self.spread(values[0].shape, values[1:])
        low = 0.0 if x.dtype == np.int32 or x.dtype.kind == "f" else float(ends(x.dtype)[0])
        terms = (np.abs(x - origin) + np.abs(zero - origin) for origin in (0.0, low))
        own = np.asarray(5 * U * np.maximum(*terms) * np.abs(scale))
        if self.to not in NARROW:
            return own
        model, size = PRECISIONS[self.to], np.abs(self.reference(*values))
        own = own + 3 * model.roundoff * size + model.tiny
        return np.where(size < model.largest / 2, own, np.inf)

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        x, (e, *others) = values[0], filled(values, errors)
        scale, zero = self.spread(x.shape, values[1:])
        of_scale, of_zero = self.spread(x.shape, others)
        moved = (e + of_zero) * (np.abs(scale) + of_scale) + np.abs(x - zero) * of_scale
        return np.asarray(moved * (1 + 5 * U) + self.bound(values, outputs))

    def data_around(
        self, dataset: DataSet, inputs: Tensors, rng: Random, known: Known
    ) -> list[Array]:
        parameters = self.parameters(dataset, inputs, rng, known)
        zero = self.spread(inputs[0].shape, parameters)[1] if len(inputs) == 3 else None
        return [codes(dataset, inputs[0], zero, rng, self.reduced), *parameters]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        shape = (2, 3, 5, 7)
        yield cls().on(Tensor(shape, "uint8"), "uint8")
        yield cls().on(Tensor(shape, "int8"), "int8", per_axis=True)
        yield cls(axis=0).on(Tensor((6, 6), "uint8"), "uint8", per_axis=True)
        yield cls(axis=3, reduced=True).on(Tensor(shape, "int8"), None, per_axis=True)
        yield cls().on(Tensor((1, 8, 3, 5), "int32"), None, per_axis=True)
        yield cls().on(Tensor((37,), "uint16"), "uint16")
        yield cls(block=4).on(Tensor((6, 6), "int8"), "int8")
        yield cls(axis=0, block=16).on(Tensor((33, 3), "uint4"), "uint4")
        yield cls().on(Tensor((3, 17), "float8_e5m2"), None, per_axis=True)
        yield cls(to="float16"), [Tensor((3, 17), "int4"), Tensor((17,), "float16")]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        dtype = draws.choice(*BYTES, *BYTES, "int32", draws.choice(*TINY_TYPES))
        x = Tensor(draws.shape(1, 4), dtype)
        has_zero = x.dtype != "int32" and draws.choice(True, True, False)
        op = cls(draws.axis(x.rank), draws.choice(0, 2, 16) * (x.dtype in TINY_TYPES))
        return op.on(x, x.dtype if has_zero else None, draws.flag())


class DynamicQuantize(Quantised):
    """`quantize` to uint8 over the range of x, stretched to hold 0. Outputs: y, scale and zero.

    scale = (high - low) / 255 and zero = round(-low / scale). If x is all 0, nothing is defined.
    """

    name = "dynamic_quantize"
    special_values = ()  # its scale comes from the range of its input

    def infer(self, inputs: Tensors) -> list[Tensor]:
        self.require_dtype([only(inputs)])
        return [Tensor(inputs[0].shape, "uint8"), Tensor(()), Tensor((), "uint8")]

    def reference(self, x: Array) -> list[Array]:
        scale = np.asarray((x.max(initial=0) - x.min(initial=0)) / 255)
        zero = Quantize().reference(np.asarray(-x.min(initial=0)), scale)
        return [Quantize().reference(x, scale, zero), scale, zero]

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> list[Array]:
        """3 u of the scale. The others are as for `quantize`, with a scale that is off so far."""
        return self.inherited(values, [None], list(expected))

    def inherited(
        self, values: Sequence[Array], errors: Errors, outputs: list[Array]
    ) -> list[Array]:
        (x,), (e,), (_, scale, zero) = values, filled(values, errors), outputs
        # An end of the range moves outward by no less than it can move inward.
        of_high, of_low = ((v + e).max(initial=0) - v.max(initial=0) for v in (x, -x))
        of_scale = np.where(scale > 0, (of_high + of_low) / 255 + 3 * U * scale, np.inf)
        depth = np.asarray(-x.min(initial=0))
        of_zero = Quantize().inherited([depth, scale], [np.asarray(of_low), of_scale], [])
        of_y = Quantize().inherited([x, scale, zero], [e, of_scale, of_zero], [])
        return [of_y, of_scale, of_zero]

    def decomposed(self, x: Value) -> list[Value]:
        flat = x.reshaped(x.tensor.size)
        high, depth = (v.then(ReduceMax((0,))).binary(Maximum, 0) for v in (flat, -flat))
        scale = (high + depth) / 255
        zero = depth.then(Quantize(ties="either"), scale)
        return [x.then(Quantize(ties="either"), scale, zero), scale, zero]

    def data_around(
        self, dataset: DataSet, inputs: Tensors, rng: Random, known: Known
    ) -> list[Array]:
        """Data of one sign too. A range even about 0 would leave the zero point a choice."""
        x = activation(dataset, inputs[0], rng)
        shifted = {"integers": x + 0.25, "fresh": np.abs(x) + 1, "edges": -np.abs(x) - 1}
        return [shifted.get(dataset, x)]

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        return [(cls(), [(2, 3, 17)]), (cls(), [(5,)])]

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        return cls(), [draws.shape(1, 4)]


CONVERSIONS = (Quantize, Dequantize, DynamicQuantize)
