"""Convolution, batch norm, concat, the shuffle, one-hot and cross-entropy, on worked examples."""

import itertools
import math
import random

import numpy as np
import pytest
from worked import right

from opparity.ops.batch_norm import BatchNorm
from opparity.ops.case import Case
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.concat import Concat
from opparity.ops.conv import Conv
from opparity.ops.draws import Draws
from opparity.ops.one_hot import OneHot
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.rounding import U
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy as Loss
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.tensor import OutOfScope, Tensor

LN2, LN3 = math.log(2), math.log(3)
# Their softmaxes are [1/2, 1/2] and [1/4, 3/4].
LOGITS = [[5, 5], [0, LN3]]


def ints(values):
    return np.array(values, np.int32)


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        (Conv(), ([[[1, 2, 3, 4]]], [[[1, 10]]], [100]), [[[121, 132, 143]]]),
        (Conv(strides=(2,), pads=(1, 0)), ([[[1, 2, 3, 4]]], [[[1, 10]]]), [[[10, 32]]]),
        (Conv(dilations=(2,), pads=(0, 1)), ([[[1, 2, 3, 4]]], [[[1, 10]]]), [[[31, 42, 3]]]),
        (Conv(groups=2), ([[[1], [2], [3], [4]]], [[[1], [10]], [[1], [10]]]), [[[21], [43]]]),
        (Conv(groups=2), ([[[1], [10]]], [[[1]], [[2]], [[3]], [[4]]]), [[[1], [2], [30], [40]]]),
        (Conv(pads=(0, 1, 0, 0)), ([[[[1, 2], [3, 4]]]], [[[[1, 2], [3, 4]]]]), [[[[14, 30]]]]),
        (BatchNorm(1.0), ([[3, 7]], [2, -4], [10, 20], [1, 1], [3, 8]), [[12, 12]]),
        (BatchNorm(1.0, scale=False), ([[[3, 5]]], [10], [1], [3]), [[[11, 12]]]),
        (
            BatchNorm(3.0, True, False, False),
            ([[[1, 3]], [[3, 1]]],),
            [[[-0.5, 0.5]], [[0.5, -0.5]]],
        ),
        (BatchNorm(5.0, True, bias=False), ([[0, 7], [4, 7]], [3, 3]), [[-2, 0], [2, 0]]),
        (Concat(0), ([[1, 2]], [[3, 4], [5, 6]]), [[1, 2], [3, 4], [5, 6]]),
        (Concat(-1), ([[1], [2]], [[3, 4], [5, 6]]), [[1, 3, 4], [2, 5, 6]]),
        (ChannelShuffle(2), ([[0, 1, 2, 3, 4, 5]],), [[0, 3, 1, 4, 2, 5]]),
        (ChannelShuffle(3), ([[0, 1, 2, 3, 4, 5]],), [[0, 2, 4, 1, 3, 5]]),
        (OneHot(3), (ints([2, 0]),), [[0, 0, 1], [1, 0, 0]]),
        (OneHot(3, 0, 5.0, -1.0), (ints([2, 0]),), [[-1, 5], [-1, -1], [5, -1]]),
        (OneHot(2, outside="off"), (ints([-1, 2]),), [[0, 0], [0, 0]]),
        (OneHot(2, outside="wrap"), (ints([-1, -2, -3, 2]),), [[0, 1], [1, 0], [0, 0], [0, 0]]),
        (Loss("sparse", "none"), (LOGITS, ints([1, 0])), [LN2, 2 * LN2]),
        (Loss("sparse", "sum"), (LOGITS, ints([1, 0])), 3 * LN2),
        (Loss("sparse", "mean"), (LOGITS, ints([1, 0])), 1.5 * LN2),
        (Loss("sparse", "mean", 1), (LOGITS, ints([1, 0])), 2 * LN2),
        (Loss("sparse", "mean", -1, "zero"), (LOGITS, ints([-1, -1])), 0),
        (Loss("sparse", "mean", -1, "nan"), (LOGITS, ints([-1, -1])), math.nan),
        (Loss("sparse", "none"), ([[0, 1000]], ints([0])), [1000]),
        (Loss("sparse", "none"), ([[[5, 0], [5, LN3]]], ints([[1, 0]])), [[LN2, 2 * LN2]]),
        (Loss("dense", "none"), (LOGITS, [[1, 0], [0.5, 0.5]]), [LN2, 2 * LN2 - LN3 / 2]),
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


def small_convolutions():
    draws = Draws(random.Random(0).randint)
    drawn = (Case.of(*Conv.draw(draws)) for _ in itertools.count())
    valid = (case for case in itertools.chain(designed_cases("conv"), drawn) if not case.invalid)
    cheap = (c for c in valid if c.outputs[0].size * math.prod(c.inputs[1].shape[1:]) < 5000)
    return list(itertools.islice(cheap, 50))


@pytest.mark.parametrize("case", small_convolutions(), ids=lambda case: case.hint)
def test_conv_agrees_with_a_naive_loop(case):
    values = make_data(case, "normal", 0)
    naive = naive_conv(case.op, case.outputs[0].shape, *values)
    np.testing.assert_allclose(expect(case, values)[0].value, naive, 0, 1e-12, strict=True)


def test_conv_bound_follows_the_magnitudes_not_the_result():
    case = Case.of(Conv(), [(1, 16, 1), (1, 16, 1)])
    x = np.resize(np.float32([2, -2]), (1, 16, 1))
    (expected,) = expect(case, [x, np.ones_like(x)])
    assert expected.value.item() == 0
    assert expected.bound.item() == pytest.approx((16 + 2) * U * 32)


def test_batch_norm_may_lose_digits_to_a_large_mean_but_not_all_of_them():
    case = Case.of(BatchNorm(1e-5, True, False, False), [(16, 1)])
    noise = np.resize(np.float32([1, -1]), (16, 1))
    near, far = (expect(case, [noise + offset])[0].bound.max() for offset in (0, 1e4))
    assert near < 1e-5
    assert 1e-3 < far < 0.1


@pytest.mark.parametrize("seed", range(20))
def test_cross_entropy_edges_pass_the_range_of_exp_on_every_seed(seed):
    case = Case.of(*Loss("sparse", "none").example(1, 2))
    assert expect(case, make_data(case, "edges", seed))[0].value.item() > 104


def test_a_mean_over_no_sample_needs_a_convention():
    with pytest.raises(OutOfScope, match="only class"):
        Case.of(*Loss("sparse", "mean", 0).example(3, 1))


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        (Conv(), [Tensor((1, 1, 3), "float64"), (1, 1, 3)], "mixes the dtypes"),
        (Conv(groups=2), [(1, 4, 3), (3, 2, 1)], "do not divide 3 filters"),
        (Conv(), [(1, 4, 3), (3, 2, 1)], "x has 4 channels"),
        (Conv(), [(1, 1, 3), (2, 1, 1), (3,)], "bias"),
        (Conv(dilations=(3,)), [(1, 1, 3), (1, 1, 2)], "larger than the padded input"),
        (BatchNorm(training=True), [(2, 3), (3,), (2,)], "bias"),
        (Concat(0), [(1, 2), (1, 3)], "differ outside axis 0"),
        (ChannelShuffle(4), [(1, 6)], "do not divide"),
        (OneHot(3, axis=-3), [Tensor((2,), "int32")], "outside rank"),
        (Loss("dense", "sum"), [(2, 3), (2, 4)], "not shaped like"),
    ],
)
def test_invalid_case(op, inputs, words):
    assert words in Case.of(op, inputs).invalid
