"""The spatial family, on values worked out on paper."""

import numpy as np
import pytest
from drawn import cases, examples
from hypothesis import given
from worked import right

from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool, AdaptiveMaxPool
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.fractional_pool import FractionalMaxPool
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.spatial.pixel_shuffle import PixelShuffle, PixelUnshuffle
from opparity.ops.spatial.pool import AvgPool, LpPool, MaxPool
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import Fold, MaxUnpool, Unfold
from opparity.ops.tensor import OutOfScope, Tensor

EIGHT_CHANNELS = np.arange(8).reshape(1, 8, 1, 1)


def apply(op, *inputs):
    arrays = [np.array(x, float) for x in inputs]
    return Case.of(op, [x.shape for x in arrays]).op.reference(*arrays)


@pytest.mark.parametrize(
    ("op", "x", "y"),
    [
        (PixelShuffle(2), EIGHT_CHANNELS, [[[[0, 1], [2, 3]], [[4, 5], [6, 7]]]]),
        (PixelShuffle(2, "DCR"), EIGHT_CHANNELS, [[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]]),
    ],
)
def test_worked_examples(op, x, y):
    assert apply(op, x).tolist() == y


@pytest.mark.parametrize("mode", ["CRD", "DCR"])
def test_unshuffle_undoes_shuffle(mode):
    x = np.arange(216).reshape(2, 18, 2, 3)
    assert np.array_equal(apply(PixelUnshuffle(3, mode), apply(PixelShuffle(3, mode), x)), x)


@pytest.mark.parametrize(
    ("op", "inputs", "reason"),
    [
        (PixelUnshuffle(2), [(3, 3, 9, 40)], "does not divide"),
    ],
)
def test_invalid_cases_stay_so_when_shrunk(op, inputs, reason):
    assert reason in Case.of(op, inputs).shrunk().invalid


@pytest.mark.parametrize(
    ("op", "inputs", "small"),
    [
        (PixelUnshuffle(3), [(4, 3, 96, 99)], [(2, 3, 12, 15)]),
    ],
)
def test_shrinking_keeps_the_attributes(op, inputs, small):
    assert Case.of(op, inputs).shrunk().inputs == tuple(map(Tensor, small))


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


@examples(15)
@given(cases("conv_transpose"))
def test_transposed_convolution_is_the_adjoint_of_convolution(case):
    op = case.op
    x, weight = make_data(Case.of(op, [t.shape for t in case.inputs[:2]]), "integers", seed=0)
    y = right(op, x, weight)
    probe = np.random.default_rng(0).integers(-3, 4, y.shape).astype(np.float32)
    back = right(Conv(op.strides, op.pads, op.dilations, op.groups), probe, weight)
    assert (y * probe).sum() == (x * back).sum()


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


WORKED = [
    (FractionalMaxPool((1, 1), (1, 3)), [[[[[1, 2, 3, 4]]]], [[[0.5, 0.5]]]], [[[[1, 3, 4]]]]),
]


@pytest.mark.parametrize(("op", "inputs", "y"), WORKED, ids=[op.name for op, _, _ in WORKED])
def test_on_paper(op, inputs, y):
    np.testing.assert_allclose(right(op, *inputs), y, 1e-6)


ROW = [[[[10, 20, 30, 40]]]]


def bound(op, *inputs):
    values = [np.asarray(x, getattr(x, "dtype", "float32")) for x in inputs]
    return expect(Case.of(op, [Tensor(x.shape, x.dtype.name) for x in values]), values)[0].bound


@pytest.mark.parametrize(
    ("op", "values"),
    [
        (GridSample(), [5, 25, 0]),
        (GridSample(padding="border"), [10, 25, 40]),
        (GridSample(padding="reflection"), [10, 25, 35]),
        (GridSample(padding="reflection", align_corners=True), [10, 25, 32.5]),
    ],
)
def test_grid_sample(op, values):
    assert right(op, ROW, [[[[-1, 0], [0, 0], [1.5, 0]]]]).ravel().tolist() == values


def test_either_side_of_a_tie_is_nearest():
    between, beside = bound(GridSample("nearest"), ROW, [[[[0, 0], [0.01, 0]]]]).ravel()
    assert between >= 10
    assert beside < 1e-4


def test_an_affine_grid_names_the_last_axis_first():
    grid = right(AffineGrid((1, 2)), [[[2, 0, 10], [0, 1, 5]]])
    assert grid.tolist() == [[[[9, 5], [11, 5]]]]


def test_roi_align():
    assert right(RoiAlign((1, 2)), ROW, [[0, 0, 4, 1]]).ravel().tolist() == [15, 35]
    assert right(RoiAlign((1, 1), 0.5, 1, False), ROW, [[2, 0, 2, 0]]).item() == 25


def test_a_box_that_is_dropped_hides_no_other():
    boxes = [[[0, 0, 1, 4], [0, 1, 1, 5], [1, 6, 0, 2]]]
    rows = right(NonMaxSuppression(5, 0.5), boxes, [[[0.9, 0.8, 0.7], [0.1, 0.3, 0.2]]])
    assert rows.tolist() == [[0, 0, 0], [0, 0, 2], [0, 1, 1], *[[-1] * 3] * 3]


@pytest.mark.parametrize(
    ("overlap", "scores", "is_judged"),
    [(0.5, [2, 1], True), (0.6, [2, 1], False), (0.5, [1, 1], False)],
)
def test_a_choice_that_is_open_is_not_judged(overlap, scores, is_judged):
    found = bound(NonMaxSuppression(2, overlap), [[[0, 0, 1, 4], [0, 1, 1, 5]]], [[scores]])
    assert (found == (0 if is_judged else np.inf)).all()


def test_fold_adds_up_what_unfold_copies():
    columns = right(Unfold((1, 2), pads=(0, 1, 0, 0)), ROW)
    assert columns.tolist() == [[[0, 10, 20, 30], [10, 20, 30, 40]]]
    image = right(Fold((1, 2), pads=(0, 1, 0, 0), sizes=(1, 4)), columns.tolist())
    assert image.ravel().tolist() == [20, 40, 60, 40]


@pytest.mark.parametrize(("whole", "second"), [(False, 0), (True, 2)])
def test_unpooling(whole, second):
    y = right(MaxUnpool((2,), (2,), whole), [[[5], [-7]]], np.array([[[1], [second]]]))
    assert y.tolist() == [[[0, 5], [-7, 0]]]


def test_a_place_that_is_named_twice_is_not_judged():
    assert bound(MaxUnpool((1,), (2,)), [[[5, 7]]], np.array([[[1, 1]]])).tolist() == [
        [[0, np.inf]]
    ]
