"""ncnn's allowances and defaults on ARM, whose kernels are not those of x86."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opparity.harness.backend import Allowance, Backend
from opparity.harness.backends.ncnn import winograd
from opparity.ops.case import Case
from opparity.ops.linear.matmul import Product
from opparity.ops.operator import as_list
from opparity.ops.oracle.expected import Expected
from opparity.ops.rounding import PRECISIONS, U
from opparity.ops.spatial.pool import AvgPool
from opparity.ops.tensor import Array
from opparity.ops.traits import SumOfProducts

HALF = PRECISIONS["float16"]


def is_float16_sum(case: Case) -> bool:
    is_sum = isinstance(case.op, SumOfProducts | AvgPool)
    return is_sum and not case.invalid and case.precision == "float16"


def float16_sums(case: Case, values: Sequence[Array], expected: Expected) -> Array:
    """3 sqrt(K) u P: each of K terms rounds a partial sum, and the errors add like a random walk.

    P is the size of those sums: that of the result, the bias and the root of the terms' squares.
    The worst case K u S would leave a convolution of a few hundred terms unjudged.
    An average gets sqrt(K) u of its terms' mean magnitude.
    """
    if isinstance(case.op, AvgPool):
        [sizes] = case.reference([np.abs(values[0], dtype=np.float64)])
        return np.asarray(np.nan_to_num(HALF.roundoff * np.sqrt(np.prod(case.op.kernel)) * sizes))
    factors = [np.asarray(x, np.float64) for x in values[:2]]
    [terms] = case.reference([np.abs(np.sign(x)) for x in factors])
    [squares] = case.reference([np.square(x) for x in factors])
    bias = np.abs(expected.value - case.reference(factors)[0])
    partial_sums = np.abs(expected.value) + bias + np.sqrt(np.abs(squares))
    return np.asarray(np.nan_to_num(3 * HALF.roundoff * np.sqrt(np.abs(terms)) * partial_sums))


def is_gemm(case: Case) -> bool:
    """Whether the case may be a Gemm layer: of a param file's layers, only that one is."""
    is_other = any(x.dialect == "ncnn" and x.type != "Gemm" for x in case.origins)
    return isinstance(case.op, Product) and not (case.invalid or case.is_narrow or is_other)


def stored_in_float16(case: Case, values: Sequence[Array], expected: Expected) -> Array:
    """The operands and the result are each rounded once. What overflows is not allowed for."""
    operands = [np.asarray(x, np.float64) for x in values]
    errors = [np.abs(x.astype(np.float16) - x) for x in operands]
    [moved] = as_list(case.op.inherited(operands, errors, [expected.value]))
    return np.nan_to_num(moved + HALF.roundoff * np.abs(expected.value) + HALF.tiny, posinf=0)


def _winograd(least: int, applies: Callable[[Case], bool], roundoff: float) -> Allowance:
    return Allowance(
        name="winograd",
        reason="By default ncnn runs a dense 3x3 convolution of 8 channels or more (16 in float16 "
        "arithmetic) by Winograd's algorithm, whose transforms spread rounding errors over a tile "
        "of up to 8x8 inputs. A tile that holds a NaN is not judged.",
        applies=lambda case: applies(case) and winograd.applies(case, least),
        extra=partial(
            winograd.extra_bound,
            tiles=partial(winograd.tiles_of_arm, least=least),
            roundoff=roundoff,
        ),
    )


FLOAT16_SUMS = Allowance(
    name="float16-sums",
    reason="On a processor with float16 arithmetic, ncnn by default adds the terms of a "
    "convolution, a product or an average pool in float16. Errors that do not cancel, and "
    "overflow, are not allowed for. `use_fp16_arithmetic = false` adds in float32.",
    applies=is_float16_sum,
    extra=float16_sums,
)
FLOAT16_GEMM = Allowance(
    name="float16-gemm",
    reason="By default ncnn on ARM stores Gemm's operands and result as float16, which keeps three "
    "digits. A value past 65504 is not allowed for. `use_fp16_storage = false` keeps float32.",
    applies=is_gemm,
    extra=stored_in_float16,
)


def fitted(record: Backend, features: Container[str]) -> Backend:
    """With float16 arithmetic, the default options put every blob and weight into float16."""
    if "asimd" not in features:
        return record
    if "asimdhp" not in features:
        others = [each for each in record.allowances if each.name != "winograd"]
        others += [FLOAT16_GEMM] * ("defaults" in record.settings)
        return replace(record, allowances=(_winograd(8, lambda case: True, U), *others))
    in_float32 = _winograd(8, lambda case: case.precision != "float16", U)
    return replace(
        record,
        settings={},
        allowances=(in_float32, _winograd(16, is_float16_sum, HALF.roundoff), FLOAT16_SUMS),
        default_precision="float16",
        unlike_default="It ran in float32, as the other back ends did. On this processor it "
        "computes in float16 by default: name it alone to judge that.",
    )
