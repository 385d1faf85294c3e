import numpy as np
import pytest

from opparity.harness.judging.judge import judge
from opparity.ops.oracle.expected import Expected
from opparity.ops.tensor import Tensor

NAN, INF = float("nan"), float("inf")


def verdict(expected, bound, actual, dtype="float32"):
    right = Expected(np.array(expected, float), None if bound is None else np.array(bound, float))
    return judge([Tensor(right.value.shape)], [right], [np.array(actual, dtype)])


def test_dtype_comes_before_shape_and_shape_before_values():
    assert verdict([1], None, [2, 2], "float64").problem.startswith("wrong dtype")
    assert verdict([1], None, [[1]]).problem == "wrong shape: [1, 1], expected [1]"


def test_the_share_is_the_largest_error_over_its_own_bound():
    judgement = verdict([1, 100], [1, 8], [1.5, 102])
    assert judgement.problem is None
    assert judgement.share == 0.5


def test_a_mismatch_names_the_worst_element():
    judgement = verdict([[1, 2], [3, 4]], [[1, 1], [1, 1]], [[3, 2], [9, 4]])
    assert judgement.problem == "wrong values: 2 of 4; at [1, 0] expected 3, got 9, bound 1"
    assert judgement.evidence.map == ("90", "90")


@pytest.mark.parametrize(
    ("expected", "bound", "actual", "passes"),
    [
        (1, None, 1 + 2**-23, False),
        (0.1, None, 0.1, True),
        (1, 1, NAN, False),
        (NAN, 1, 0, False),
        (NAN, 1, NAN, True),
        (INF, 1, INF, True),
        (INF, 1, -INF, False),
        (1e39, 1, INF, True),
        (1, NAN, 2, False),
        (1, INF, NAN, True),
        (1e-40, 0, 0, True),
    ],
)
def test_special_values(expected, bound, actual, passes):
    judgement = verdict([expected], None if bound is None else [bound], [actual])
    assert (judgement.problem is None) == passes
