"""Layers whose weights are stored in a few bits, with a scale for each block of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from opparity.ops.data import DataSet, Random, activation, class_indices
from opparity.ops.draws import Draws
from opparity.ops.indexing.gather import Gather, longs
from opparity.ops.linear.matmul import InnerProduct, shrink_features
from opparity.ops.operator import Errors, Example, Operator, Value, filled
from opparity.ops.quantised.grid import codes, scales
from opparity.ops.quantised.quantize import Dequantize
from opparity.ops.rounding import U, roundoff
from opparity.ops.tensor import (
    NARROW,
    TINY_TYPES,
    Array,
    DType,
    Shape,
    Tensor,
    Tensors,
    require_scope,
    with_extent,
)
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.elementary import Floor
from opparity.ops.workload import ELEMENT_STEPS, PRODUCTS_PER_STEP, Workload

Bits = Literal[2, 4, 8]
T = TypeVar("T")

AT_ONCE = 1 << 20
"""So many weights are unpacked at a time. In float64 they take 16 times their room."""


def unpacked(packed: Array, bits: int) -> Array:
    """The integers in the bytes along the last axis, from each byte's low bits up."""
    parts = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], -1) if bits < 8 else packed


def dequantised_in_steps(
    packed: Value, scale: Value, zero: Sequence[Value], bits: int, block: int, count: int
) -> Value:
    """The first `count` weights along the last axis, by steps that most runtimes have."""

    def taken(x: Value, places: Array) -> Value:
        return x.then(Gather(-1), x.sketch.constant(places, "int64"))

    def integers(x: Value, places: Array) -> Value:
        if x.tensor.is_float:
            return taken(x, places)
        places, shifts = np.divmod(places * bits, 8)
        shifted = taken(x.then(Cast("float32")), places) * x.sketch.constant(0.5**shifts)
        return shifted.then(Floor()) - (shifted * 0.5**bits).then(Floor()) * (1 << bits)

    places = np.arange(count)
    origin = integers(zero[0], places // block) if zero else 2 ** (bits - 1)
    return (integers(packed, places) - origin) * taken(scale, places // block)


def signed_scales(dataset: DataSet, shape: Shape, rng: Random, usual: float) -> Array:
    """A symmetric quantiser gives a scale the sign of its block's largest weight."""
    return np.asarray(scales(dataset, shape, rng, usual) * rng.choice((-1, 1), shape))


@dataclass(frozen=True)
class MatmulNBits(Operator):
    """y = x W' + bias, where W = (w - zero) * scale has a scale and a zero point for each block.

    Inputs: x (..., K); w (N, blocks, bytes), uint8 that hold integers of `bits` from their low
    bits up, with the last block filled up past K; scale (N, blocks); zero, if `has_zero`; and
    optionally bias (N). Each row of zero is packed as w is, or else is floats. Without it, the zero
    point is 2^(bits - 1). `accuracy_level` changes no right answer: at 4, it lets a runtime round
    x to int8, which a back end needs an allowance for.
    """

    name = "matmul_nbits"
    special_values = ()  # a kernel may scale x by the largest value of its block
    has_gradient = False
    fresh_weights = (None, 1.0, 1.0, 0.0, 0.0)

    bits: Bits = 4
    has_zero: bool = False
    accuracy_level: int = 0

    def named(self, operands: Sequence[T]) -> dict[str, T]:
        roles = ("x", "w", "scale", *["zero"] * self.has_zero, "bias")
        return dict(zip(roles, operands, strict=False))

    def block(self, w: Shape) -> int:
        return w[-1] * 8 // self.bits

    def on(
        self, x: Shape, units: int, block: int, zero: DType = "uint8", bias: bool = False
    ) -> tuple[Operator, Tensors]:
        blocks = -(-x[-1] // block)
        w = Tensor((units, blocks, block * self.bits // 8), "uint8")
        zeros = Tensor((units, -(-blocks * self.bits // 8) if zero == "uint8" else blocks), zero)
        given = [Tensor(x), w, Tensor((units, blocks)), *[zeros] * self.has_zero]
        return self, [*given, *[Tensor((units,))] * bias]

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(len(inputs) - self.has_zero in (3, 4), "has other inputs")
        x, w, *_ = inputs
        require_scope(x.rank and w.rank == 3, "needs x with an axis, and w with three")
        block, named = self.block(w.shape), self.named(inputs)
        require_scope(block >= 16 and block.bit_count() == 1, "has no block of 16, 32, 64...")
        zero: DType = "float32" if named.get("zero", w).is_float else "uint8"
        _, right = self.on(x.shape, w.shape[0], block, zero, "bias" in named)
        for (role, tensor), other in zip(named.items(), right, strict=True):
            require_scope(tensor == other, f"its {role} is not {other}")
        return [Tensor((*x.shape[:-1], w.shape[0]))]

    def zero_points(self, values: Sequence[Array]) -> Array:
        zero = values[3] if self.has_zero else np.broadcast_to(2.0**self.bits / 2, values[2].shape)
        return unpacked(zero, self.bits)[:, : values[2].shape[1]] if zero.dtype == "uint8" else zero

    def slices(
        self, values: Sequence[Array], dtype: DType = "float64"
    ) -> Iterator[tuple[slice, Array]]:
        """A few rows of W at a time."""
        (x, w, scale, *_), zero = values, self.zero_points(values)
        count = max(1, AT_ONCE // x.shape[-1])
        for rows in (slice(start, start + count) for start in range(0, len(w), count)):
            weights = unpacked(w[rows], self.bits).astype(dtype)
            weights -= zero[rows, :, None].astype(dtype)
            weights *= scale[rows, :, None].astype(dtype)
            yield rows, weights.reshape(len(weights), -1)[:, : x.shape[-1]]

    def product(self, x: Array, values: Sequence[Array], sizes: bool = False) -> Array:
        """x W', or with `sizes`, x |W|'. Either is in the dtype of x."""
        slices = self.slices(values, "float32" if x.dtype == "float32" else "float64")
        flat = x.reshape(-1, x.shape[-1])
        parts = [flat @ (np.abs(w) if sizes else w).T for _, w in slices]
        return np.concatenate(parts, -1).reshape(*x.shape[:-1], -1)

    def reference(self, *values: Array) -> Array:
        return np.asarray(self.product(values[0], values) + self.named(values).get("bias", 0))

    def by_block(self, x: Array, w: Array, sizes: Array) -> Array:
        """|x| times weights that have one size in each block."""
        sums = np.add.reduceat(np.abs(x), np.arange(0, x.shape[-1], self.block(w.shape)), -1)
        return np.asarray(sums @ np.abs(sizes).T)

    def uncentred(self, values: Sequence[Array]) -> Array:
        """What the terms' magnitudes grow by, if w and zero are scaled apart."""
        x, w, scale, *_ = values
        return self.by_block(x, w, 2 * scale * (np.abs(self.zero_points(values)) + 1.0))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """As for `inner_product`, and 2 u (|zero| + 1) |scale| for each weight.

        A runtime may scale the integer and its zero point before it subtracts them.
        """
        x, y = (each.reshape(-1, each.shape[-1]) for each in (values[0], expected[0]))
        bias, own = values[3 + self.has_zero :], np.empty(y.shape)
        for rows, w in self.slices(values, "float32"):
            own[:, rows] = InnerProduct().bound([x, w, *(b[rows] for b in bias)], [y[:, rows]])
        return np.asarray(own.reshape(expected[0].shape) + U * self.uncentred(values))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        x, w, scale, *_ = values
        e = {role: each for role, each in self.named(errors).items() if each is not None}
        moved = self.product(filled([x], errors[:1])[0].astype(np.float32), values, sizes=True)
        if e.keys() & {"w", "scale", "zero"}:
            of_zero = e.get("zero", 0) if self.has_zero and values[3].dtype.kind == "f" else 0
            reach = 2.0**self.bits + np.abs(self.zero_points(values)) + of_zero
            off = reach * e.get("scale", 0) + np.abs(scale) * of_zero
            is_open = any(e[k].any() for k in e if self.named(values)[k].dtype == "uint8")
            moved = moved + (
                np.inf if is_open else self.by_block(np.abs(x) + e.get("x", 0), w, off)
            )
        return np.asarray(moved + e.get("bias", 0))

    def decomposed(self, x: Value, w: Value, scale: Value, *others: Value) -> Value:
        rows, zero = w.reshaped(w.shape[0], w.shape[1] * w.shape[2]), others[: self.has_zero]
        block = self.block(w.shape)
        weights = dequantised_in_steps(rows, scale, zero, self.bits, block, x.shape[-1])
        return x.then(InnerProduct(x.rank - 1), weights, *others[self.has_zero :])

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        """The bits that fill up a block or a byte are random too, and show if they are read."""
        made = {
            role: activation(dataset, t, rng) if t.is_float else rng.integers(0, 256, t.shape, "u1")
            for role, t in self.named(inputs).items()
        }
        usual = 2.0 ** (2 - self.bits - inputs[0].shape[-1].bit_length() // 2)
        made["scale"] = signed_scales(dataset, inputs[2].shape, rng, usual)
        if self.has_zero and inputs[3].is_float:
            made["zero"] = rng.uniform(0, 2**self.bits - 1, inputs[3].shape)
        return list(made.values())

    def workload(self, inputs: Tensors, outputs: Tensors) -> Workload:
        each_term = outputs[0].size // PRODUCTS_PER_STEP + inputs[1].shape[0] * ELEMENT_STEPS
        return Workload(each_term * inputs[0].shape[-1])

    def shrink(self, inputs: Tensors) -> Example:
        x, *others = inputs
        return self, [Tensor(shrink_features(x.shape, x.rank - 1), x.dtype), *others]

    def facts(self, inputs: Tensors) -> Mapping[str, object]:
        return {"block": self.block(inputs[1].shape), "bias": "bias" in self.named(inputs)}

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        # Three blocks leave half a byte of zero points over, and one row has kernels of its own.
        yield cls(has_zero=True).on((2, 3, 40), 5, 16, bias=True)
        yield cls().on((1, 64), 17, 32)
        yield cls(has_zero=True).on((3, 48), 4, 32, "float32")
        yield cls(2, True).on((2, 80), 3, 16)
        yield cls(8, True).on((2, 40), 3, 32)
        yield cls(4, True, 4).on((5, 150), 9, 64, bias=True)
        yield cls(8, False, 4).on((1, 64), 5, 32)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        op = cls(draws.choice(4, 4, 8, 2), draws.flag(), draws.choice(0, 4, 4, 1))
        block = draws.choice(16, 32, 64, 128, 256)
        terms = block * draws.integer(1, 5) - draws.choice(0, 0, 1, 8, block - 1)
        x = (*draws.choice((), (), (2,)), draws.choice(1, draws.channels()), terms)
        return op.on(x, draws.channels(), block, draws.choice("uint8", "float32"), draws.flag())


@dataclass(frozen=True)
class GatherQuantised(Operator):
    """`gather` along `axis` from the table (x - zero) * scale, with `from_end`.

    Inputs: x, indices, scale, and optionally zero. Each scale and zero point serves `block`
    neighbours along `block_axis`, or all of them if that is 0. With `bits`, x and zero are uint8
    that are packed along the last axis as for `matmul_nbits`, and the zero point is 2^(bits - 1)
    by default. For a table of floats, which has no zero point, the scale also broadcasts.
    """

    name = "gather_quantised"
    special_values = ()  # its table and its scales are finite
    has_gradient = False
    fresh_weights = (1.0, None, 1.0, 0.0)

    axis: int = 0
    block_axis: int = 1
    block: int = 32
    bits: Literal[0, Bits] = 0

    def precision(self, inputs: Tensors) -> DType:
        return super().precision(inputs[2:])

    def table(self, x: Shape) -> Shape:
        return (*x[:-1], x[-1] * 8 // (self.bits or 8))

    def blocks(self, table: Shape) -> Array:
        """The block of each index along `block_axis`."""
        return np.arange(table[self.block_axis]) // (self.block or table[self.block_axis])

    def on(self, x: Tensor, indices: Tensor, has_zero: bool) -> tuple[Operator, Tensors]:
        count = -(-self.table(x.shape)[self.block_axis] // self.block) if self.block else 1
        packed = -(-count * (self.bits or 8) // 8)
        scale, zero = (with_extent(x.shape, self.block_axis, n) for n in (count, packed))
        return self, [x, indices, Tensor(scale), *[Tensor(zero, x.dtype)] * has_zero]

    def infer(self, inputs: Tensors) -> list[Tensor]:
        require_scope(len(inputs) in (3, 4), "has other inputs")
        x, indices, scale, *zero = inputs
        axes, last = (self.axis, self.block_axis), x.rank - 1
        require_scope(0 <= min(axes) <= max(axes) <= last and self.block >= 0, "has no such axis")
        is_packed = x.dtype == "uint8" and axes == (0, last) and last > 0
        is_known = is_packed if self.bits else x.dtype in TINY_TYPES
        require_scope(is_known, f"takes no {x.dtype} along these axes")
        _, (_, _, full, *own) = self.on(x, indices, bool(zero) and not x.is_float)
        pairs = zip(scale.shape, full.shape, strict=False)
        fits = scale.rank == x.rank and all(n in (m, 1 if x.is_float else m) for n, m in pairs)
        require_scope(fits and zero == own, "its scale or its zero point does not fit its table")
        require_scope(scale.dtype in ("float32", *NARROW), f"takes no scale of {scale.dtype}")
        return Gather(self.axis).infer([Tensor(self.table(x.shape), scale.dtype), indices])

    def reference(self, *values: Array) -> Array:
        """Only the rows that are read get unpacked."""
        x, indices, scale, *zero = values
        table = self.table(x.shape)
        blocks, rows = self.blocks(table), indices.ravel()

        def read(each: Array, by_block: bool) -> Array:
            if self.axis == self.block_axis:
                return each.take(blocks[rows] if by_block else rows, self.axis)
            each = each.take(rows, self.axis)
            each = unpacked(each, self.bits) if self.bits and each.dtype == "uint8" else each
            return each.take(blocks, self.block_axis) if by_block else each

        full = with_extent(table, self.block_axis, scale.shape[self.block_axis])
        origin = read(zero[0], True) if zero else 2**self.bits // 2
        y = (read(x, False).astype(scale.dtype) - origin) * read(np.broadcast_to(scale, full), True)
        return np.asarray(y).reshape(Gather(self.axis).shape(table, indices.shape))

    def bound(self, values: Sequence[Array], expected: Sequence[Array]) -> Array:
        """2 u |y|: the difference is exact."""
        return np.asarray(2 * roundoff() * np.abs(expected[0]))

    def inherited(self, values: Sequence[Array], errors: Errors, outputs: list[Array]) -> Array:
        if any(e is not None and e.any() for at, e in enumerate(errors) if at != 2):
            return np.full(outputs[0].shape, np.inf)
        return np.abs(self.reference(*values[:2], *filled(values[2:3], errors[2:3]), *values[3:]))

    def index_ranges(self, inputs: Tensors) -> Mapping[int, tuple[int, int]]:
        return {1: (-inputs[0].shape[self.axis], inputs[0].shape[self.axis])}

    def decomposed(self, x: Value, indices: Value, scale: Value, *zero: Value) -> Value:
        gather, extent = Gather(self.axis, from_end=True), self.table(x.shape)[self.block_axis]
        if not self.bits:
            table = x.then(Dequantize(self.block_axis, self.block or extent), scale, *zero)
            return table.then(gather, indices)
        x, scale, *zeros = (each.then(gather, indices) for each in (x, scale, *zero))
        return dequantised_in_steps(x, scale, zeros, self.bits, self.block or extent, extent)

    def data(self, dataset: DataSet, inputs: Tensors, rng: Random) -> list[Array]:
        x, indices, scale, *zero = inputs
        extent = x.shape[self.axis]
        places = class_indices(indices, extent, rng)
        places = Gather(from_end=True).some_from_end(dataset, places, extent, rng)
        table, *zeros = (codes("wide", tensor, None, rng) for tensor in (x, *zero))
        return [table, places, signed_scales(dataset, scale.shape, rng, 0.25), *zeros]

    def shrink(self, inputs: Tensors) -> Example:
        return self, inputs

    @classmethod
    def edge_cases(cls) -> Iterable[Example]:
        yield cls(block=16, bits=4).on(Tensor((5, 20), "uint8"), longs(2, 3), True)
        yield cls(0, 2, bits=2).on(Tensor((4, 2, 16), "uint8"), Tensor((3,), "int32"), False)
        yield cls(block=16).on(Tensor((5, 33), "int4"), longs(4), True)
        yield cls(0, 0, 16).on(Tensor((35, 3), "uint4"), longs(7), False)
        yield cls(1, 0, 0).on(Tensor((3, 5), "float8_e4m3fn"), longs(2), False)

    @classmethod
    def draw(cls, draws: Draws) -> Example:
        shape, block = draws.several(draws.integer(2, 3), draws.channels), draws.choice(16, 32)
        x = Tensor(shape, draws.choice("uint8", "uint8", "int4", "uint4", "float4_e2m1fn"))
        op = cls(0, x.rank - 1, block, draws.choice(4, 2, 8))
        op = op if x.dtype == "uint8" else cls(draws.axis(x.rank), draws.axis(x.rank), block)
        return op.on(x, longs(*draws.shape(1, 2)), draws.flag() and not x.is_float)


PACKED = (MatmulNBits, GatherQuantised)
