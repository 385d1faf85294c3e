"""The batch_norm operator, on values worked out on paper."""

import numpy as np
import pytest
from worked import right

from opparity.ops.batch_norm import BatchNorm
from opparity.ops.case import Case
from opparity.ops.oracle.expected import expect


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        (BatchNorm(1.0), ([[3, 7]], [2, -4], [10, 20], [1, 1], [3, 8]), [[12, 12]]),
        (BatchNorm(1.0, scale=False), ([[[3, 5]]], [10], [1], [3]), [[[11, 12]]]),
        (
            BatchNorm(3.0, True, False, False),
            ([[[1, 3]], [[3, 1]]],),
            [[[-0.5, 0.5]], [[0.5, -0.5]]],
        ),
        (BatchNorm(5.0, True, bias=False), ([[0, 7], [4, 7]], [3, 3]), [[-2, 0], [2, 0]]),
    ],
)
def test_worked_example(op, inputs, expected):
    np.testing.assert_allclose(right(op, *inputs), np.array(expected, float), 1e-7, strict=True)


def test_batch_norm_may_lose_digits_to_a_large_mean_but_not_all_of_them():
    case = Case.of(BatchNorm(1e-5, True, False, False), [(16, 1)])
    noise = np.resize(np.float32([1, -1]), (16, 1))
    near, far = (expect(case, [noise + offset])[0].bound.max() for offset in (0, 1e4))
    assert near < 1e-5
    assert 1e-3 < far < 0.1


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        (BatchNorm(training=True), [(2, 3), (3,), (2,)], "bias"),
    ],
)
def test_invalid_case(op, inputs, words):
    assert words in Case.of(op, inputs).invalid
