"""The concat operator, on values worked out on paper."""

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.concat import Concat


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        (Concat(0), ([[1, 2]], [[3, 4], [5, 6]]), [[1, 2], [3, 4], [5, 6]]),
        (Concat(-1), ([[1], [2]], [[3, 4], [5, 6]]), [[1, 3, 4], [2, 5, 6]]),
    ],
)
def test_worked_example(op, inputs, expected):
    np.testing.assert_allclose(right(op, *inputs), np.array(expected, float), 1e-7, strict=True)


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        (Concat(0), [(1, 2), (1, 3)], "differ outside axis 0"),
    ],
)
def test_invalid_case(op, inputs, words):
    assert words in Case.of(op, inputs).invalid
