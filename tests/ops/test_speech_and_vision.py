"""Values worked out on paper."""

import math

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.oracle.expected import expect, make_data, too_wide
from opparity.ops.sequence.fourier import Dft, Stft
from opparity.ops.sequence.recurrent import Gru, Lstm, Rnn
from opparity.ops.spatial.detection import NonMaxSuppression, RoiAlign
from opparity.ops.spatial.sampling import AffineGrid, GridSample
from opparity.ops.spatial.unfolding import Fold, MaxUnpool, Unfold
from opparity.ops.tensor import Tensor

ROW = [[[[10, 20, 30, 40]]]]
LOG3 = math.log(3)
"""Its sigmoid is 3/4, and its tanh 4/5."""


def column(*values):
    return [[[value] for value in values]]


def bound(op, *inputs):
    values = [np.asarray(x, getattr(x, "dtype", "float32")) for x in inputs]
    return expect(Case.of(op, [Tensor(x.shape, x.dtype.name) for x in values]), values)[0].bound


def test_each_direction_of_an_rnn_keeps_the_order_of_time():
    op = Rnn("bidirectional", bias=False, activation="relu")
    y = right(op, [[[1]], [[2]], [[3]]], [[[1]], [[1]]], [[[10]], [[10]]])
    assert y[..., 0, 0].T.tolist() == [[1, 12, 123], [321, 32, 3]]


@pytest.mark.parametrize(("resets_first", "inside"), [(False, 0.5 * 6), (True, 0.5 * 4 + 2)])
def test_a_gru_resets_the_recurrent_bias_or_not(resets_first, inside):
    op = Gru(initial=True, resets_first=resets_first)
    y = right(op, [[[1]]], column(LOG3, 0, -3), column(0, 0, 1), [[0] * 5 + [2]], [[[4]]])
    assert y.item() == pytest.approx(0.75 * 4 + 0.25 * math.tanh(inside - 3))


def test_an_lstms_gates_are_input_output_forget_and_cell():
    inputs = [[[1]]], column(0, LOG3, -LOG3, LOG3), column(0, 0, 0, 0), [[[0]]], [[[2]]]
    c = 0.25 * 2 + 0.5 * 0.8
    assert right(Lstm(bias=False, initial=True, gives=(2,)), *inputs).item() == pytest.approx(c)
    assert right(Lstm(bias=False, initial=True), *inputs).item() == pytest.approx(
        0.75 * math.tanh(c)
    )


@pytest.mark.parametrize("kind", [Rnn, Gru, Lstm])
def test_a_long_sequence_is_still_judged(kind):
    case = Case.of(*kind().example(100, 1, 8, 32))
    [y] = expect(case, make_data(case, "normal", 0))
    assert too_wide([y]) == 0
    assert np.median(y.bound) < 1e-3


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


def test_dft():
    signal, spectrum = column(1, 2, 3, 4), [[[10, 0], [-2, 2], [-2, 0]]]
    assert right(Dft(1, 4, onesided=True), signal).tolist() == spectrum
    assert right(Dft(1, 4, inverse=True, onesided=True), spectrum).tolist() == signal
    assert right(Dft(1, 2), signal).tolist() == [[[3, 0], [-1, 0]]]


def test_stft():
    y = right(Stft(2, 3), column(1, 2, 3, 4, 5, 6), [1, 10])
    assert y[0, ..., 0].tolist() == [[21, -19], [54, -46]]
