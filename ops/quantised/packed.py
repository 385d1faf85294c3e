"""Layers whose weights are stored in a few bits, with a scale for each block of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from opparity.ops.data import DataSet, Random, activation
from opparity.ops.draws import Draws
from opparity.ops.indexing.gather import Gather
from opparity.ops.linear.matmul import InnerProduct, shrink_features
from opparity.ops.operator import Errors, Example, Operator, Value, filled
from opparity.ops.quantised.grid import scales
from opparity.ops.rounding import U
from opparity.ops.tensor import Array, DType, Shape, Tensor, Tensors, require_scope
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


def taken(x: Value, places: Array, axis: int = -1) -> Value:
    return x.then(Gather(axis), x.sketch.constant(places, "int64"))


def unpacked_in_steps(packed: Value, bits: int, count: int) -> Value:
    """The first `count` of `unpacked`, as floats."""
    places, shifts = np.divmod(np.arange(count) * bits, 8)
    shifted = taken(packed.then(Cast("float32")), places) * packed.sketch.constant(0.5**shifts)
    return shifted.then(Floor()) - (shifted * 0.5**bits).then(Floor()) * 2**bits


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
        blocks = np.arange(x.shape[-1]) // self.block(w.shape)
        zero: Value | float = 2 ** (self.bits - 1)
        if self.has_zero:
            own = others[0]
            own = own if own.tensor.is_float else unpacked_in_steps(own, self.bits, w.shape[1])
            zero = taken(own, blocks)
        rows = w.reshaped(w.shape[0], w.shape[1] * w.shape[2])
        weights = (unpacked_in_steps(rows, self.bits, len(blocks)) - zero) * taken(scale, blocks)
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
