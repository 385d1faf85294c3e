"""The one_hot operator, on values worked out on paper."""

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.one_hot import OneHot
from opparity.ops.tensor import Tensor


def ints(values):
    return np.array(values, np.int32)


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        (OneHot(3), (ints([2, 0]),), [[0, 0, 1], [1, 0, 0]]),
        (OneHot(3, 0, 5.0, -1.0), (ints([2, 0]),), [[-1, 5], [-1, -1], [5, -1]]),
        (OneHot(2, outside="off"), (ints([-1, 2]),), [[0, 0], [0, 0]]),
        (OneHot(2, outside="wrap"), (ints([-1, -2, -3, 2]),), [[0, 1], [1, 0], [0, 0], [0, 0]]),
    ],
)
def test_worked_example(op, inputs, expected):
    np.testing.assert_allclose(right(op, *inputs), np.array(expected, float), 1e-7, strict=True)


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        (OneHot(3, axis=-3), [Tensor((2,), "int32")], "outside rank"),
    ],
)
def test_invalid_case(op, inputs, words):
    assert words in Case.of(op, inputs).invalid
