"""The conv operator, on values worked out on paper."""

import math

import numpy as np
import pytest
from drawn import cases, examples
from hypothesis import given
from worked import right

from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.rounding import U
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.tensor import Tensor


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        (Conv(), ([[[1, 2, 3, 4]]], [[[1, 10]]], [100]), [[[121, 132, 143]]]),
        (Conv(strides=(2,), pads=(1, 0)), ([[[1, 2, 3, 4]]], [[[1, 10]]]), [[[10, 32]]]),
        (Conv(dilations=(2,), pads=(0, 1)), ([[[1, 2, 3, 4]]], [[[1, 10]]]), [[[31, 42, 3]]]),
        (Conv(groups=2), ([[[1], [2], [3], [4]]], [[[1], [10]], [[1], [10]]]), [[[21], [43]]]),
        (Conv(groups=2), ([[[1], [10]]], [[[1]], [[2]], [[3]], [[4]]]), [[[1], [2], [30], [40]]]),
        (Conv(pads=(0, 1, 0, 0)), ([[[[1, 2], [3, 4]]]], [[[[1, 2], [3, 4]]]]), [[[[14, 30]]]]),
    ],
)
def test_worked_example(op, inputs, expected):
    np.testing.assert_allclose(right(op, *inputs), np.array(expected, float), 1e-7, strict=True)


def naive_conv(op, shape, x, weight, bias=None):
    y = np.zeros(shape)
    for n, m, *position in np.ndindex(shape):
        first = m // (len(weight) // op.groups) * weight.shape[1]
        total = 0.0 if bias is None else float(bias[m])
        for c, *tap in np.ndindex(weight.shape[1:]):
            axes = zip(position, op.strides, tap, op.dilations, op.pads, strict=False)
            at = [p * stride + k * dilation - pad for p, stride, k, dilation, pad in axes]
            if all(0 <= i < extent for i, extent in zip(at, x.shape[2:], strict=True)):
                total += float(x[n, first + c, *at]) * float(weight[m, c, *tap])
        y[n, m, *position] = total
    return y


def is_small(case):
    return not case.invalid and case.outputs[0].size * math.prod(case.inputs[1].shape[1:]) < 5000


@pytest.mark.parametrize("case", list(filter(is_small, designed_cases("conv"))), ids=str)
def test_conv_agrees_with_a_naive_loop(case):
    values = make_data(case, "normal", 0)
    naive = naive_conv(case.op, case.outputs[0].shape, *values)
    np.testing.assert_allclose(expect(case, values)[0].value, naive, 0, 1e-12, strict=True)


@examples(15)
@given(cases("conv").filter(is_small))
def test_a_drawn_conv_agrees_with_a_naive_loop(case):
    test_conv_agrees_with_a_naive_loop(Case.of(case.op, [t.shape for t in case.inputs]))


def test_conv_bound_follows_the_magnitudes_not_the_result():
    case = Case.of(Conv(), [(1, 16, 1), (1, 16, 1)])
    x = np.resize(np.float32([2, -2]), (1, 16, 1))
    (expected,) = expect(case, [x, np.ones_like(x)])
    assert expected.value.item() == 0
    assert expected.bound.item() == pytest.approx((16 + 2) * U * 32)


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        (Conv(), [Tensor((1, 1, 3), "float64"), (1, 1, 3)], "mixes the dtypes"),
        (Conv(groups=2), [(1, 4, 3), (3, 2, 1)], "do not divide 3 filters"),
        (Conv(), [(1, 4, 3), (3, 2, 1)], "x has 4 channels"),
        (Conv(), [(1, 1, 3), (2, 1, 1), (3,)], "bias"),
        (Conv(dilations=(3,)), [(1, 1, 3), (1, 1, 2)], "larger than the padded input"),
    ],
)
def test_invalid_case(op, inputs, words):
    assert words in Case.of(op, inputs).invalid


@pytest.mark.parametrize("extents", [(1300,), (41, 30), (3, 700), (9, 11, 13)])
def test_a_convolution_of_several_bands_is_the_sum_over_its_windows(extents):
    rank, rng = len(extents), np.random.default_rng(0)
    x = rng.integers(-4, 5, (2, 4, *extents)).astype(float)
    weight = rng.integers(-4, 5, (2, 3, 2, *[2] * rank)).astype(float)
    op = Conv(strides=(1,) * rank, pads=(0,) * 2 * rank, dilations=(1,) * rank, groups=2)
    windows = np.lib.stride_tricks.sliding_window_view(x, [2] * rank, range(2, 2 + rank))
    windows = windows.reshape(2, 2, 2, -1, 2**rank)
    right = np.einsum("ngcpk,gfck->ngfp", windows, weight.reshape(2, 3, 2, -1))
    y = op.reference(x, weight.reshape(6, *weight.shape[2:]))
    assert np.array_equal(y.reshape(right.shape), right)
