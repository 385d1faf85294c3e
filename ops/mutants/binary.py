"""Implementations of the binary family."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opparity.ops.binary import Add, Binary, Div, Maximum, Minimum, Mul, Pow, Sub
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import BiasAdd, Scale
from opparity.ops.mutants import honest, mutant, wrong_attributes, wrong_formulas, wrong_inputs
from opparity.ops.mutants.arithmetic import running_sum, tf32
from opparity.ops.operator import operators
from opparity.ops.tensor import Array
from opparity.ops.unary.prelu import PReLU

FAMILY = [kind for kind in operators().values() if issubclass(kind, Binary)]


FORMULAS: dict[type[Binary], Callable[[Array, Array], Array]] = {
    Add: lambda a, b: b + a,
    Sub: lambda a, b: -b + a,
    Mul: lambda a, b: b * a,
    Maximum: lambda a, b: np.where(a < b, b, a),
    Minimum: lambda a, b: np.where(b < a, b, a),
}


@honest(*FORMULAS)
def usual_formula(op: Binary, *values: Array) -> Array:
    return FORMULAS[type(op)](*op.operands(values))


@honest(Div)
def times_the_reciprocal(op: Div, *values: Array) -> Array:
    a, b = op.operands(values)
    if a.dtype.kind != "f":
        return np.asarray(np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b)))
    return np.asarray(a * (1 / b))


@honest(Pow)
def exp_of_a_logarithm(op: Pow, *values: Array) -> Array:
    a, b = op.operands(values)
    if a.dtype.kind != "f":
        return np.asarray(math.prod(np.where(b > n, a, 1) for n in range(int(b.max()) + 1)))
    return np.asarray(np.sign(a) ** b * np.exp(b * np.log(np.abs(a) + (a == 0))))


@honest(Eltwise)
def last_input_first(op: Eltwise, *values: Array) -> Array:
    rows = np.stack(values[::-1])
    if op.operation != "sum":
        return np.asarray(rows.prod(0) if op.operation == "prod" else rows.max(0))
    factors = np.array(op.coefficients[::-1] or 1, np.float32)
    return running_sum((rows.T * factors).T)


@mutant(*FAMILY)
def tiled_instead_of_broadcast(op: Binary, *values: Array) -> Array:
    shape = np.broadcast_shapes(*(x.shape for x in values))
    return op.reference(*(np.resize(x, shape) for x in values))


@mutant(Add)
def axes_aligned_from_the_front(op: Add, *values: Array) -> Array:
    a, b = op.operands(values)
    return np.asarray(a + b.reshape(b.shape + (1,) * (a.ndim - b.ndim)))


@mutant(Mul)
def scalar_kept_in_float16(op: Mul, *values: Array) -> Array:
    return replace(op, scalar=op.scalar and float(np.float16(op.scalar))).reference(*values)


@mutant(Div)
def integers_rounded_down(op: Div, *values: Array) -> Array:
    a, b = op.operands(values)
    return np.asarray(a / b if a.dtype.kind == "f" else a // b)


@mutant(Add, Div)
def float64_through_float32(op: Binary, *values: Array) -> Array:
    return op.reference(*(x.astype(np.float32) if x.dtype == np.float64 else x for x in values))


@mutant(Div)
def epsilon_in_the_divisor(op: Div, *values: Array) -> Array:
    a, b = op.operands(values)
    return np.asarray(a / (b + 1e-8))


@mutant(Maximum, Minimum)
def bits_compared_as_integers(op: Binary, *values: Array) -> Array:
    a, b = (operand.view(np.int32) for operand in op.operands(values))
    return np.asarray(op.function(a, b)).view(np.float32)


@mutant(Eltwise)
def maximum_starts_from_zero(op: Eltwise, *values: Array) -> Array:
    return op.reference(*values, *[np.zeros_like(values[0])] * (op.operation == "max"))


@mutant(Eltwise)
def coefficients_after_the_second_ignored(op: Eltwise, *values: Array) -> Array:
    kept = op.coefficients[:2] + (1.0,) * len(op.coefficients[2:])
    return replace(op, coefficients=kept).reference(*values)


@mutant(Eltwise)
def only_two_inputs(op: Eltwise, *values: Array) -> Array:
    return replace(op, coefficients=op.coefficients[:2]).reference(*values[:2])


@honest(Scale, BiasAdd)
def outer_and_inner_loops(op: Scale | BiasAdd, x: Array, *parameters: Array) -> Array:
    rows = x.reshape(math.prod(x.shape[: op.axis]), parameters[0].size, -1)
    columns = [parameter.reshape(-1, 1) for parameter in parameters]
    if isinstance(op, Scale):
        rows = rows * columns.pop(0)
    return (rows + columns[0] if columns else rows).reshape(x.shape)


@mutant(Scale, BiasAdd)
def always_the_channel_axis(op: Scale | BiasAdd, x: Array, *parameters: Array) -> Array:
    moved = replace(op, axis=1)
    fits = moved.covered(x.shape, parameters[0].ndim) == parameters[0].shape
    return (moved if fits else op).reference(x, *parameters)


@mutant(Scale)
def no_bias_with_a_fed_scale(op: Scale, *values: Array) -> Array:
    return op.reference(*(values if op.stored else values[:2]))


wrong_attributes(Sub, Div, Pow, scalar_always_second=lambda op: replace(op, scalar_first=False))
wrong_inputs(*FAMILY, Eltwise, ten_bit_inputs=lambda *values: map(tf32, values))
wrong_inputs(Sub, Div, higher_rank_first=lambda *values: sorted(values, key=lambda x: -x.ndim))
wrong_inputs(
    Add,
    Mul,
    Div,
    Maximum,
    int64_through_float64=lambda *values: (x * 1.0 if x.dtype == np.int64 else x for x in values),
)
wrong_inputs(
    Scale, BiasAdd, PReLU, ten_bit_parameters=lambda x, *parameters: [x, *map(tf32, parameters)]
)
wrong_inputs(
    Scale,
    bias_added_before_the_scale=lambda x, scale, *bias: [x, scale, *(b * scale for b in bias)],
)
wrong_formulas(Pow, sign_of_the_base_lost=lambda op, *values: np.abs(op.reference(*values)))
