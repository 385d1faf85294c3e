"""Worked examples of the operators that slide a window or resample."""

import random

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.draws import Draws
from opparity.ops.norms.lrn import Lrn
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool
from opparity.ops.tensor import OutOfScope

PAST_THE_PADDING = {"kernel": (3,), "strides": (2,), "pads": (1, 1), "ceil": True}


@pytest.mark.parametrize(
    ("op", "row", "result"),
    [
        (MaxPool((2,), pads=(1, 1)), [-3, -1, -2], [-3, -1, -1, -2]),
        (MaxPool((2,), dilations=(2,)), [1, 9, 2, 4], [2, 9]),
        (MaxPool((2,), (2,), ceil=True), [1, 2, 3], [2, 3]),
        (MaxPool((1,), (2,), ceil=True), [1, 2], [1]),
        (MaxPool((2,), (2,), (1, 1), ceil=True), [1, 2, 3], [1, 3]),
        (MaxPool((3,), (2,), ceil=True), [1, 2], [2]),
        (AvgPool(**PAST_THE_PADDING, divisor="input"), [6, 6, 6, 6], [6, 6, 6]),
        (AvgPool(**PAST_THE_PADDING, divisor="padded"), [6, 6, 6, 6], [4, 6, 3]),
        (AvgPool(**PAST_THE_PADDING, divisor="kernel"), [6, 6, 6, 6], [4, 6, 2]),
        (LpPool((2,), (2,), ceil=True), [3, -4, -7], [5, 7]),
        (LpPool((2,), pads=(1, 0), p=1.0), [3, -4], [3, 7]),
        (AdaptiveMaxPool((3,)), [1, 5, 2, 3, 4], [5, 5, 4]),
        (AdaptiveAvgPool((3,)), [1, 5, 3, 1, 4], [3, 3, 2.5]),
        (AdaptiveAvgPool((3,)), [2, 4], [2, 3, 4]),
        (Interpolate("nearest", scales=(1.5,)), [1, 2, 3], [1, 1, 2, 3]),
        (Interpolate("nearest", (2,), (), "half_pixel", "half_down"), [1, 2, 3, 4], [1, 3]),
        (Interpolate("nearest", (2,), (), "half_pixel", "half_up"), [1, 2, 3, 4], [2, 4]),
        (Interpolate("nearest", (4,), rounding="ceil"), [1, 2], [1, 2, 2, 2]),
        (Interpolate("linear", (4,)), [0, 4], [0, 2, 4, 4]),
        (Interpolate("linear", (4,), (), "half_pixel"), [0, 4], [0, 1, 3, 4]),
        (Interpolate("linear", (4,), (), "align_corners"), [0, 3], [0, 1, 2, 3]),
        (Interpolate("linear", (1,), (), "half_pixel"), [0, 4], [2]),
        (Interpolate("linear", (1,), (), "pytorch_half_pixel"), [0, 4], [0]),
        (Interpolate("linear", (), (1.5,)), [0, 3, 6], [0, 2, 4, 6]),
        (Interpolate("linear", (4,)), [0, 4, 8], [0, 3, 6, 8]),
        # Halfway, the weights are -3, 19, 19, -3 over 32; and -1, 9, 9, -1 over 16 for a = -0.5.
        (Interpolate("cubic", (6,)), [0, 32, 0], [0, 19, 32, 19, 0, -3]),
        (Interpolate("cubic", (6,), cubic_a=-0.5), [0, 16, 0], [0, 9, 16, 9, 0, -1]),
        (Interpolate("area", (2,)), [1, 3, 7], [2, 5]),
    ],
)
def test_one_row(op, row, result):
    assert right(op, [[row]])[0, 0] == pytest.approx(result)


def test_indices_count_within_each_channel():
    x = np.array([[[[1, 8, 2], [3, 4, 9]], [[7, 0, 5], [6, 1, 2]]]], np.float32)
    values, places = expect(Case.of(MaxPool((2, 2), indices=True), [x.shape]), [x])
    assert values.value.tolist() == [[[[8, 9]], [[7, 5]]]]
    assert places.value.tolist() == [[[[1, 5]], [[0, 2]]]]


@pytest.mark.parametrize(
    ("op", "result"),
    [
        (ConvTranspose((2,)), [1, 10, 102, 20, 200]),
        (ConvTranspose((2,), (1, 1), output_padding=(1,)), [10, 102, 20, 200]),
        (ConvTranspose(dilations=(2,)), [1, 2, 10, 20, 100, 200]),
    ],
)
def test_transposed_convolution_stamps_the_kernel(op, result):
    assert right(op, [[[1, 2]]], [[[1, 10, 100]]])[0, 0].tolist() == result


def test_transposed_convolution_is_the_adjoint_of_convolution():
    draws = Draws(random.Random(0).randint)
    for _ in range(30):
        op, shapes = ConvTranspose.draw(draws)
        case = Case.of(op, shapes[:2])
        x, weight = make_data(case, "integers", seed=0)
        y = right(op, x, weight)
        probe = np.random.default_rng(0).integers(-3, 4, y.shape).astype(np.float32)
        back = right(Conv(op.strides, op.pads, op.dilations, op.groups), probe, weight)
        assert (y * probe).sum() == (x * back).sum(), case


@pytest.mark.parametrize(
    ("op", "bases"),
    [
        (Lrn(3, 3.0, 1.0, 2.0), [7, 16, 15]),
        (Lrn(2, 2.0, 1.0), [6, 14, 10]),
        (Lrn(2, 2.0, 1.0, favours="before"), [2, 6, 14]),
    ],
)
def test_lrn_across_channels(op, bases):
    assert right(op, [[[1], [2], [3]]]).ravel() == pytest.approx(np.divide([1, 2, 3], bases))


def test_lrn_within_a_channel_divides_alpha_by_the_area():
    y = right(Lrn(3, 9.0, 0.5, 4.0, "within"), [[[[1, 2, 1]]]])
    assert y.ravel() == pytest.approx([1 / 3, 2 / 10**0.5, 1 / 3])


def test_only_a_tie_that_float32_cannot_hold_has_two_answers():
    x = np.array([[[10, 20, 50]]], np.float32)

    def bound(size):
        return expect(Case.of(Interpolate("nearest", (size,)), [x.shape]), [x])[0].bound

    assert bound(6) is None
    assert bound(9).ravel().tolist() == [0, 0, 0, 10, 0, 0, 30, 0, 0]


@pytest.mark.parametrize(
    ("op", "extent"),
    [
        (MaxPool((2,), pads=(2, 0)), 4),
        (MaxPool((2,), pads=(1, 1), dilations=(2,)), 1),
        (Interpolate("nearest", scales=(0.7,)), 10),
        (Interpolate("nearest", (2,), (2.0,)), 1),
    ],
)
def test_what_no_specification_settles_is_out_of_scope(op, extent):
    with pytest.raises(OutOfScope):
        Case.of(op, [(1, 1, extent)])


@pytest.mark.parametrize(
    "op",
    [
        MaxPool((3, 3), (2, 2), ceil=True),
        AvgPool((2, 2), (3, 3), (1, 1, 1, 1), ceil=True),
        AdaptiveAvgPool((7, 1)),
        Interpolate("linear", scales=(1.5, 2.0)),
    ],
)
def test_the_quick_size_keeps_what_the_windows_meet_at_the_edge(op):
    case = Case.of(op, [(8, 5, 112, 55)])
    small = case.shrunk()
    assert small.inputs[0].size < case.inputs[0].size / 20
    assert small.op.facts(small.inputs) == case.op.facts(case.inputs)


def test_same_padding_puts_the_odd_pad_where_it_is_asked_to():
    window = MaxPool((3, 4, 1), (2, 1, 3), (0,) * 6, dilations=(1, 1, 1)).window
    assert window.same_pads((6, 5, 5), odd_first=False) == (0, 1, 0, 1, 2, 0)
    assert window.same_pads((6, 5, 5), odd_first=True) == (1, 2, 0, 0, 1, 0)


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
