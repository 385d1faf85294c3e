"""The reshaping family, on values worked out on paper."""

import numpy as np
import pytest

from opparity.ops.case import Case
from opparity.ops.reshaping import Flatten, Permute, Reshape, Unsqueeze
from opparity.ops.reshaping.pad_repeat import Pad, Repeat
from opparity.ops.tensor import OutOfScope, Tensor

ROWS = [[1, 2, 3], [4, 5, 6]]


def apply(op, *inputs):
    arrays = [np.array(x, float) for x in inputs]
    return Case.of(op, [x.shape for x in arrays]).op.reference(*arrays)


@pytest.mark.parametrize(
    ("op", "x", "y"),
    [
        (Reshape((3, 2)), ROWS, [[1, 2], [3, 4], [5, 6]]),
        (Flatten(0), ROWS, [1, 2, 3, 4, 5, 6]),
        (Flatten(0, -2), [[[1, 2]], [[3, 4]]], [[1, 2], [3, 4]]),
        (Unsqueeze(-2), ROWS, [[[1, 2, 3]], [[4, 5, 6]]]),
        (Permute((2, 0, 1)), [ROWS], [[[1, 4]], [[2, 5]], [[3, 6]]]),
        (Repeat((2, 2)), [[1, 2]], [[1, 2, 1, 2], [1, 2, 1, 2]]),
        (Pad((1, 0, 0, 1), value=9.0), [[1, 2]], [[9, 9, 9], [1, 2, 9]]),
        (Pad((2, 1), "reflect"), [1, 2, 3], [3, 2, 1, 2, 3, 2]),
        (Pad((2, 1), "replicate"), [1, 2, 3], [1, 1, 1, 2, 3, 3]),
        (Pad((2, 1), "circular"), [1, 2, 3], [2, 3, 1, 2, 3, 1]),
    ],
)
def test_worked_examples(op, x, y):
    assert apply(op, x).tolist() == y


@pytest.mark.parametrize(
    ("stated", "canonical"),
    [
        (Permute((2,)), Permute((2, 0, 1))),
        (Flatten(-2), Flatten(1, 2)),
        (Pad((0, 0, 1) * 2, "reflect", 5.0), Pad((0, 0, 1) * 2, "reflect")),
    ],
)
def test_one_meaning_has_one_form(stated, canonical):
    assert Case.of(stated, [(2, 3, 4)]).op == canonical
    assert Case.of(canonical, [(2, 3, 4)]).op == canonical


@pytest.mark.parametrize(
    ("op", "inputs", "reason"),
    [
        (Reshape((5,)), [(2, 3)], "6 elements"),
        (Permute((0, 1, 2)), [(2, 3)], "each axis once"),
    ],
)
def test_invalid_cases_stay_so_when_shrunk(op, inputs, reason):
    assert reason in Case.of(op, inputs).shrunk().invalid


@pytest.mark.parametrize(
    "op",
    [
        Reshape((0, -1)),
        Flatten(1, 0),
        Pad((0, 3, 0, 0), "reflect"),
        Pad((0, 4, 0, 0), "circular"),
        Pad((0, -1, 0, 0)),
        Repeat((2,)),
    ],
)
def test_what_runtimes_do_not_agree_on_is_out_of_scope(op):
    with pytest.raises(OutOfScope):
        Case.of(op, [(2, 3)])


@pytest.mark.parametrize(
    ("source", "target", "small_source", "small_target"),
    [
        ((16, 512, 12, 9), (16, 55296), (2, 512, 4, 5), (2, 10240)),
        ((1, 63, 52, 52), (1, 3, 21, 52, 52), (1, 63, 4, 4), (1, 3, 21, 4, 4)),
        ((1, 3, 2704, 6), (1, 3, 52, 52, 6), (1, 3, 16, 6), (1, 3, 4, 4, 6)),
        ((1, 8, 6), (4, 3, 4), (1, 8, 6), (4, 3, 4)),
    ],
)
def test_a_shrunk_reshape_regroups_the_same_axes(source, target, small_source, small_target):
    small = Case.of(Reshape(target), [source]).shrunk()
    assert small == Case.of(Reshape(small_target), [small_source])


@pytest.mark.parametrize(
    ("op", "inputs", "small"),
    [
        (Pad((0, 0, 9, 0, 0, 1), "reflect"), [(4, 3, 64)], [(2, 3, 10)]),
    ],
)
def test_shrinking_keeps_the_attributes(op, inputs, small):
    assert Case.of(op, inputs).shrunk().inputs == tuple(map(Tensor, small))
