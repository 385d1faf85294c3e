"""Implementations of the quantised operators. Most are one kernel with one thing changed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opparity.ops.conv import Conv
from opparity.ops.integers import ends
from opparity.ops.mutants import honest, mutant, variants, wrong_attributes, wrong_inputs
from opparity.ops.mutants.arithmetic import bfloat16
from opparity.ops.mutants.conv import accumulate
from opparity.ops.mutants.graphs.rewriting import Term, honest_rewrite, wrong_rewrite
from opparity.ops.quantised.integer_products import (
    PRODUCTS,
    ConvInteger,
    IntegerProduct,
    QLinearConv,
    QLinearMatmul,
    Requantising,
)
from opparity.ops.quantised.packed import GatherQuantised, MatmulNBits, unpacked
from opparity.ops.quantised.quantize import Affine, Dequantize, DynamicQuantize, Quantize
from opparity.ops.tensor import Array, held

Change = Callable[[Array], Array]
QLINEAR = (QLinearConv, QLinearMatmul)
F = np.float32


def same(x: Array) -> Array:
    return x


def first(x: Array) -> Array:
    return np.full_like(x, x.flat[0])


def away(v: Array) -> Array:
    return np.asarray(np.where(np.abs(v) % 1 == 0.5, np.trunc(v) + np.sign(v), np.rint(v)))


def half_up(v: Array) -> Array:
    return np.asarray(np.floor(v + F(0.5)))


def twice(v: Array) -> Array:
    return half_up(half_up(2 * v) / 2)


def saturated(y: Array, dtype: Any, narrow: bool) -> Array:
    return held(np.clip(y, ends(dtype)[0] + narrow, ends(dtype)[1]), dtype)


def wrapped(y: Array, dtype: Any, narrow: bool) -> Array:
    return held(np.asarray(y).astype(np.int64), dtype)


def through_int32(y: Array, dtype: Any, narrow: bool) -> Array:
    return saturated(np.where(np.abs(y) < 2.0**31, y, -(2.0**31)), dtype, narrow)


def laid_out(op: Affine, x: Array, *parameters: Array) -> list[Array]:
    return [each.astype(F) for each in op.spread(x.shape, parameters)]


def quantize(
    op: Quantize,
    x: Array,
    *parameters: Array,
    divide: Callable[[Array, Array], Array] = np.divide,
    rounded: Change | None = None,
    zero_first: bool = False,
    of_zero: Change = same,
    store: Callable[..., Array] = saturated,
) -> Array:
    scale, zero = laid_out(op, x, *parameters)
    steps, zero = divide(x, scale), of_zero(zero)
    rounded = rounded or (same if "float" in op.to else away if op.ties == "away" else np.rint)
    return store(rounded(steps + zero) if zero_first else rounded(steps) + zero, op.to, op.narrow)


variants(
    honest(Quantize),
    quantize,
    divided={},
    by_the_reciprocal={"divide": lambda x, scale: x * (1 / scale)},
)
variants(
    mutant(Quantize),
    quantize,
    truncated={"rounded": np.trunc},
    ties_away={"rounded": away},
    ties_up={"rounded": half_up},
    zero_point_before_rounding={"zero_first": True},
    zero_point_subtracted={"of_zero": np.negative},
    first_zero_point_for_all={"of_zero": first},
    first_scale_for_all={"divide": lambda x, scale: x / first(scale)},
    reciprocal_in_float16={"divide": lambda x, scale: x * (1 / scale).astype(np.float16)},
    wraps_around={"store": wrapped},
    overflows_int32={"store": through_int32},
    lowest_integer_left_out={"store": lambda y, dtype, narrow: saturated(y, dtype, True)},
)


def dequantize(
    op: Dequantize,
    x: Array,
    *parameters: Array,
    combine: Callable[..., Array] = lambda x, scale, zero: (x.astype(F) - zero) * scale,
) -> Array:
    return held(np.asarray(combine(x, *laid_out(op, x, *parameters))), op.to)


variants(
    honest(Dequantize),
    dequantize,
    subtracted_first={},
    multiplied_first={"combine": lambda x, scale, zero: x.astype(F) * scale - zero * scale},
)
variants(
    mutant(Dequantize),
    dequantize,
    subtracted_in_its_dtype={"combine": lambda x, scale, zero: (x - zero.astype(x.dtype)) * scale},
    zero_point_not_scaled={"combine": lambda x, scale, zero: x * scale - zero},
    first_scale_for_all={"combine": lambda x, scale, zero: (x - zero) * first(scale)},
    read_as_signed={"combine": lambda x, scale, zero: (x.astype(np.int8) - zero) * scale},
    scale_in_float16={"combine": lambda x, scale, zero: (x - zero) * scale.astype(np.float16)},
)


def dynamic(
    op: DynamicQuantize, x: Array, steps: int = 255, rounded: Change = np.rint, **initial: Any
) -> list[Array]:
    low, high = (pick(**initial) for pick in (x.min, x.max))
    scale = np.asarray((high - low) / F(steps))
    zero = saturated(rounded(-low / scale), np.dtype(np.uint8), False)
    return [quantize(Quantize(), x, scale, zero), scale, zero]


variants(honest(DynamicQuantize), dynamic, in_float32={"initial": 0})
variants(
    mutant(DynamicQuantize),
    dynamic,
    range_without_zero={},
    range_of_256_steps={"initial": 0, "steps": 256},
    zero_point_truncated={"initial": 0, "rounded": np.trunc},
)


def in_pairs(a: Array, b: Array) -> Array:
    """What x86 does without VNNI: the sum of each two products is held within 16 bits."""
    terms = a[..., None] * b[..., None, :, :]
    pairs = np.add.reduceat(terms, np.arange(0, a.shape[-1], 2), -2)
    return np.asarray(np.clip(pairs, *ends("int16")).sum(-2))


def product(
    op: IntegerProduct,
    *values: Array,
    multiply: Callable[[Array, Array], Array] = np.matmul,
    pads_with_zero: bool = False,
    scaled: Callable[[Array, Array], Array] = lambda sums, gain: sums.astype(F) * gain,
    rounded: Change = np.rint,
    store: Callable[..., Array] = saturated,
    **changes: Change,
) -> Array:
    """Multiplies the integers as they are stored, and corrects for the zero points afterwards."""
    v = {
        role: changes.get(role, same)(value.astype(F if "scale" in role else np.int64))
        for role, value in op.laid_out(values).items()
    }

    def sums(x: Array, w: Array, fill: Array | int, multiply: Callable[..., Array]) -> Array:
        if not isinstance(real := op.real, Conv):
            return multiply(x, w)
        x = np.pad(x, [(0, 0), (0, 0), *real.window(w.shape).pad_pairs], constant_values=fill)
        unpadded = Conv(real.strides, (0,) * len(real.pads), real.dilations, real.groups)
        return accumulate(unpadded, (x, w), lambda filters, columns, _: multiply(filters, columns))

    x, w, fill = v["x"], v["w"], 0 if pads_with_zero else v["x_zero"].flat[0]
    x_zero, w_zero = (np.broadcast_to(v[f"{side}_zero"], v[side].shape) for side in "xw")
    y = sums(x, w, fill, multiply) - sums(x, w_zero, fill, np.matmul)
    y -= sums(x_zero, w - w_zero, x_zero.flat[0], np.matmul)
    if not isinstance(op, Requantising):
        return y.astype(np.int32)
    steps = scaled(y + op.per_output(v["bias"], x.ndim), op.gain(v))
    return store(rounded(steps) + v["y_zero"], op.named(values)["y_zero"].dtype, op.narrow)


def fixed_point(sums: Array, gain: Array) -> Array:
    """A multiplier of 31 bits and a shift, with halves rounded up."""
    fraction, exponent = np.frexp(gain)
    shift = 31 - exponent.astype(np.int64)
    return np.asarray((sums * (fraction * F(2**31)).astype(np.int64) + (1 << shift - 1)) >> shift)


variants(honest(*PRODUCTS), product, corrected_afterwards={})
variants(honest(*QLINEAR), product, in_fixed_point={"scaled": fixed_point})
variants(
    mutant(*PRODUCTS),
    product,
    pairs_saturate={"multiply": in_pairs},
    sums_in_16_bits={"multiply": lambda a, b: (a @ b).astype(np.int16).astype(np.int64)},
    last_term_dropped={"multiply": lambda a, b: a[..., :-1] @ b[..., :-1, :]},
    weights_taken_as_symmetric={"w_zero": np.zeros_like},
    first_zero_point_for_all={"w_zero": first},
    read_as_signed={"x": lambda x: x.astype(np.int8).astype(np.int64)},
    weights_lose_a_bit={"w": lambda w: w & ~1},
)
variants(mutant(ConvInteger, QLinearConv), product, padded_with_0={"pads_with_zero": True})
variants(mutant(QLinearConv), product, bias_dropped={"bias": np.zeros_like})
variants(
    mutant(*QLINEAR),
    product,
    truncated={"rounded": np.trunc},
    rounded_twice={"rounded": twice},
    wraps_around={"store": wrapped},
    first_scale_for_all={"w_scale": first},
    gain_in_bfloat16={"scaled": lambda sums, gain: sums * bfloat16(gain)},
)


def nbits(
    op: MatmulNBits,
    *values: Array,
    combine: Callable[..., Array] = lambda w, scale, zero: (w - zero) * scale,
    **changes: Change,
) -> Array:
    v = {role: changes.get(role, same)(x) for role, x in op.named(values).items()}
    x, zero = v["x"], op.zero_points(list(v.values())).astype(F)
    w = combine(unpacked(v["w"], op.bits).astype(F), v["scale"][..., None], zero[..., None])
    return np.asarray(x @ w.reshape(len(w), -1)[:, : x.shape[-1]].T + v.get("bias", F(0)))


variants(
    honest(MatmulNBits),
    nbits,
    subtracted_first={},
    multiplied_first={"combine": lambda w, scale, zero: w * scale - zero * scale},
)
variants(
    mutant(MatmulNBits),
    nbits,
    high_bits_first={"w": lambda w: w << 4 | w >> 4},
    first_zero_points_for_all_rows={"zero": lambda zero: np.broadcast_to(zero[:1], zero.shape)},
    float_zero_point_rounded={"zero": lambda z: np.rint(z) if z.dtype.kind == "f" else z},
    scales_transposed={"scale": lambda scale: scale.T.reshape(scale.shape)},
    scale_in_float16={"scale": lambda scale: scale.astype(np.float16)},
    inputs_in_bfloat16={"x": bfloat16},
    bias_dropped={"bias": np.zeros_like},
)


def gathered(op: GatherQuantised, x: Array, at: Array, scale: Array, *zero: Array) -> Array:
    """Dequantises the whole table first."""
    x, *zero_ = (unpacked(each, op.bits) if op.bits else each for each in (x, *zero))
    scale, *zero_ = (each.take(op.blocks(x.shape), op.block_axis) for each in (scale, *zero_))
    table = (x.astype(F) - (zero_[0] if zero else F(2**op.bits // 2))) * scale
    return np.asarray(table.take(at, op.axis))


honest(GatherQuantised)(gathered)
wrong_attributes(GatherQuantised, blocks_twice_as_long=lambda op: replace(op, block=2 * op.block))
wrong_inputs(
    GatherQuantised,
    zero_point_dropped=lambda *values: values[:3],
    negative_index_clamped=lambda x, at, *others: (x, np.maximum(at, 0), *others),
    scale_in_float16=lambda x, at, scale, *zero: (x, at, F(scale.astype(np.float16)), *zero),
)


def integers_of(term: Term) -> list[Array] | None:
    """The integers, the scale and the zero point that a term is dequantised from."""
    return [x.value for x in term.operands] if isinstance(term.op, Dequantize) else None


def fused_conv(term: Term, **changes: Any) -> Array | None:
    match term:
        case Term(Quantize(narrow=False), [Term(Conv() as conv, operands), scale, zero]):
            x, w, *bias = map(integers_of, operands)
            if x and w and all(b and np.all(b[1] == x[1] * w[1]) for b in bias):
                values = (*x, *w, scale.value, zero.value, *(b[0] for b in bias if b))
                return product(QLinearConv(**conv.attributes()), *values, **changes)
    return None


@honest_rewrite
def integer_kernel(term: Term) -> Array | None:
    return fused_conv(term, scaled=fixed_point)


@wrong_rewrite
def integer_kernel_that_rounds_twice(term: Term) -> Array | None:
    return fused_conv(term, rounded=twice)


@wrong_rewrite
def quantising_dropped(term: Term) -> Array | None:
    match term:
        case Term(Dequantize(), [Term(Quantize(), [x, *_]), *_]):
            return x.value
    return None
