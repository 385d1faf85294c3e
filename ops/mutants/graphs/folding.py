"""Graphs in which constants are folded into weights, or into each other."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opparity.ops.batch_norm import BatchNorm
from opparity.ops.binary import Add, Div, Mul
from opparity.ops.binary.scale import Scale
from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import Matmul
from opparity.ops.mutants.arithmetic import tf32
from opparity.ops.mutants.graphs.rewriting import Term, compute, honest_rewrite, wrong_rewrite
from opparity.ops.tensor import Array
from opparity.ops.unary.piecewise import ReLU


def affine(y: Term) -> tuple[Term, Array, Array] | None:
    """x, a and b, where y = x a + b for constants a and b."""
    one, zero = np.ones((), np.float32), np.zeros((), np.float32)
    match y:
        case Term(Add() | Mul() as op, [x, *rest]) if all(c.stored for c in rest):
            constant = rest[0].value if rest else np.asarray(op.scalar, np.float32)
            if x.tensor == y.tensor:
                return (x, one, constant) if isinstance(op, Add) else (x, constant, zero)
        case Term(Scale() as op, [x, *rest]) if all(c.stored for c in rest):
            gain, *shift = op.aligned([term.value for term in y.operands])
            return x, gain, shift[0] if shift else zero
        case Term(BatchNorm(training=False) as op, [x, *rest]) if all(c.stored for c in rest):
            named = op.per_channel([term.value for term in y.operands])
            gain = named["scale"] / np.sqrt(named["variance"] + op.epsilon)
            return x, gain, named["bias"] - named["mean"] * gain
    return None


def per_channel(constant: Array, of: Term) -> Array | None:
    """One value for each of a term's channels, if the constant varies along no other axis."""
    shape = (1,) * (of.tensor.rank - constant.ndim) + constant.shape
    fits = constant.size == shape[1]
    return np.broadcast_to(constant.ravel(), of.tensor.shape[1:2]) if fits else None


def scaled_filters(weight: Array, gain: Array) -> Array:
    return np.asarray((weight.T * gain).T)


def into_conv(
    y: Term,
    kinds: type | tuple[type, ...],
    scaled: Callable[[Array, Array], Array] = scaled_filters,
    shifted: Callable[[Array, Array, Array], Array] = lambda bias, gain, shift: bias * gain + shift,
) -> Array | None:
    """Folds a step of these kinds into the convolution before it."""
    match y:
        case Term(op, [Term(Conv() as conv, [x, weight, *bias]), *_]) if isinstance(op, kinds):
            if parts := affine(y):
                gain, shift = (per_channel(constant, y) for constant in parts[1:])
                if gain is not None and shift is not None:
                    own = bias[0].value if bias else np.zeros_like(gain)
                    return compute(conv, x, scaled(weight.value, gain), shifted(own, gain, shift))
    return None


@honest_rewrite
def step_by_step(y: Term) -> Array:
    return y.value


@honest_rewrite
def batch_norm_folded_into_a_conv(y: Term) -> Array | None:
    return into_conv(y, BatchNorm)


@honest_rewrite
def scale_or_shift_folded_into_a_conv(y: Term) -> Array | None:
    return into_conv(y, (Add, Mul, Scale))


@honest_rewrite
def input_scale_folded_into_a_conv(y: Term) -> Array | None:
    match y:
        case Term(Conv(groups=1) as conv, [Term(Mul()) as scaled, weight, *bias]):
            if (parts := affine(scaled)) and (gain := per_channel(parts[1], scaled)) is not None:
                filters = scaled_filters(weight.value.swapaxes(0, 1), gain).swapaxes(0, 1)
                return compute(conv, parts[0], filters, *bias)
    return None


@honest_rewrite
def scale_and_shift_folded_into_a_product(y: Term) -> Array | None:
    match y:
        case Term(Matmul(False, False), [before, b]) if (parts := affine(before)) is not None:
            x, gain, shift = parts
            shifts = np.broadcast_to(shift, x.tensor.shape)
            return np.asarray((x.value * gain) @ b.value + shifts @ b.value)
        case Term(_, [Term(Matmul(False, False), [a, b]), *_]) if b.tensor.rank == 2:
            if (parts := affine(y)) and parts[1].ndim <= 1:
                return np.asarray(a.value @ (b.value * parts[1]) + parts[2])
    return None


@honest_rewrite
def constants_reassociated(y: Term) -> Array | None:
    """A whole run of them becomes one product and one sum."""
    x, gain, shift, steps = y, np.ones((), np.float32), np.zeros((), np.float32), 0
    while parts := affine(x):
        x, gain, shift, steps = parts[0], parts[1] * gain, parts[2] * gain + shift, steps + 1
    return x.value * gain + shift if steps > 1 else None


@honest_rewrite
def weights_multiplied_first(y: Term) -> Array | None:
    match y:
        case Term(Matmul(False, False), [Term(Matmul(False, False), [x, a]), b]):
            if a.tensor.rank == b.tensor.rank == 2:
                return np.asarray(x.value @ (a.value @ b.value))
    return None


@wrong_rewrite
def batch_norm_folded_with_the_default_epsilon(y: Term) -> Array | None:
    if isinstance(y.op, BatchNorm):
        return into_conv(replace(y, op=replace(y.op, epsilon=1e-5)), BatchNorm)
    return None


@wrong_rewrite
def batch_norm_folded_without_the_old_bias(y: Term) -> Array | None:
    return into_conv(y, BatchNorm, shifted=lambda bias, gain, shift: shift)


@wrong_rewrite
def batch_norm_folded_along_the_input_channels(y: Term) -> Array | None:
    def scaled(weight: Array, gain: Array) -> Array:
        axis = int(weight.shape[0] == weight.shape[1])
        return scaled_filters(weight.swapaxes(0, axis), gain).swapaxes(0, axis)

    return into_conv(y, BatchNorm, scaled)


@wrong_rewrite
def folded_weights_kept_in_ten_bits(y: Term) -> Array | None:
    return into_conv(y, BatchNorm, lambda weight, gain: tf32(scaled_filters(weight, gain)))


@wrong_rewrite
def scale_folded_into_the_weights_but_not_the_bias(y: Term) -> Array | None:
    return into_conv(y, Mul, shifted=lambda bias, gain, shift: bias)


@wrong_rewrite
def negative_scale_moved_through_a_relu(y: Term) -> Array | None:
    match y:
        case Term(Mul() as mul, [Term(ReLU() as relu, [x]), gain]) if gain.stored:
            return compute(relu, compute(mul, x, gain))
    return None


@wrong_rewrite
def shift_moved_past_a_scale_unchanged(y: Term) -> Array | None:
    match y:
        case Term(Mul() as mul, [Term(Add() as add, [x, *shift]), *gain]) if affine(y):
            return compute(add, compute(mul, x, *gain), *shift)
    return None


@wrong_rewrite
def dividend_taken_for_a_products_scale(y: Term) -> Array | None:
    match y:
        case Term(Div(scalar, True), [Term(Matmul()) as product]):
            return compute(Div(scalar), product)
    return None
