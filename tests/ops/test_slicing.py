"""The slicing family, on values worked out on paper."""

import numpy as np
import pytest

from opparity.ops.case import Case
from opparity.ops.slicing import Select, Slice, Split
from opparity.ops.slicing.crop import Crop
from opparity.ops.tensor import OutOfScope, Tensor

ROWS = [[1, 2, 3], [4, 5, 6]]


def apply(op, *inputs):
    arrays = [np.array(x, float) for x in inputs]
    return Case.of(op, [x.shape for x in arrays]).op.reference(*arrays)


@pytest.mark.parametrize(
    ("op", "x", "y"),
    [
        (Slice((1,), (0,), (2**31 - 1,), (2,)), ROWS, [[1, 3], [4, 6]]),
        (Slice((-1, 0), (-1, 1), (-99, 2), (-1, 1)), ROWS, [[6, 5, 4]]),
        (Select(1, -1), ROWS, [3, 6]),
        (Select(0, 1), [7, 8], 8),
    ],
)
def test_worked_examples(op, x, y):
    assert apply(op, x).tolist() == y


def test_split():
    parts = apply(Split(-1, (1, 2)), ROWS)
    assert [part.tolist() for part in parts] == [[[1], [4]], [[2, 3], [5, 6]]]


def test_crop_leaves_earlier_axes_whole():
    assert apply(Crop(1, (1,)), ROWS, [[0, 0]]).tolist() == [[2, 3], [5, 6]]
    assert apply(Crop(0, (1,)), ROWS, [[0, 0]]).tolist() == [[5, 6]]


@pytest.mark.parametrize(
    ("stated", "canonical"),
    [
        (Slice((-1, 0), (-3, 0), (99, 1)), Slice((0, 2), (0, 1), (1, 4), (1, 1))),
        (Slice((2,), (99,), (-99,), (-2,)), Slice((2,), (3,), (-5,), (-2,))),
        (Select(-1, -4), Select(2, 0)),
    ],
)
def test_one_meaning_has_one_form(stated, canonical):
    assert Case.of(stated, [(2, 3, 4)]).op == canonical
    assert Case.of(canonical, [(2, 3, 4)]).op == canonical


@pytest.mark.parametrize(
    ("op", "inputs", "reason"),
    [
        (Split(1, (1, 1)), [(2, 3)], "add up"),
        (Select(1, -4), [(2, 3)], "index -4"),
        (Slice((2,), (0,), (1,)), [(2, 3)], "axis 2"),
        (Crop(1, (2,)), [(2, 3), (2, 2)], "leaves axis 1"),
        (Crop(0, (0, 0, 0)), [(2, 3), (2, 2)], "one for each axis"),
        (Crop(0), [(2, 3), (2,)], "rank"),
    ],
)
def test_invalid_cases_stay_so_when_shrunk(op, inputs, reason):
    assert reason in Case.of(op, inputs).shrunk().invalid


@pytest.mark.parametrize(
    "op",
    [
        Slice((1,), (0,), (3,), (0,)),
        Slice((1, 1), (0, 0), (1, 1)),
    ],
)
def test_what_runtimes_do_not_agree_on_is_out_of_scope(op):
    with pytest.raises(OutOfScope):
        Case.of(op, [(2, 3)])


@pytest.mark.parametrize("op", [Slice((1,), (2,), (1,)), Split(1, (3, 0))])
def test_a_part_may_be_empty(op):
    assert Case.of(op, [(2, 3)]).outputs[-1].shape == (2, 0)


@pytest.mark.parametrize(
    ("op", "inputs", "small"),
    [
        (Crop(2, (31,)), [(4, 21, 568, 568), (4, 3, 500, 501)], [(2, 21, 40, 40), (2, 3, 4, 5)]),
        (Split(3, (6, 15)), [(4, 3, 52, 21)], [(2, 3, 4, 21)]),
    ],
)
def test_shrinking_keeps_the_attributes(op, inputs, small):
    assert Case.of(op, inputs).shrunk().inputs == tuple(map(Tensor, small))
