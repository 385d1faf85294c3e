"""The softmax_cross_entropy operator, on values worked out on paper."""

import math

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.softmax_cross_entropy import SoftmaxCrossEntropy as Loss
from opparity.ops.tensor import OutOfScope

LN2, LN3 = math.log(2), math.log(3)


# Their softmaxes are [1/2, 1/2] and [1/4, 3/4].
LOGITS = [[5, 5], [0, LN3]]


def ints(values):
    return np.array(values, np.int32)


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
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
        (Loss("dense", "sum"), [(2, 3), (2, 4)], "not shaped like"),
    ],
)
def test_invalid_case(op, inputs, words):
    assert words in Case.of(op, inputs).invalid
