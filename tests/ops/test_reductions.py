"""The reductions family, on values worked out on paper."""

import math
from math import log

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.oracle.expected import make_data
from opparity.ops.reductions import reduce
from opparity.ops.reductions.cumulative import CumProd, CumSum, LogCumSumExp
from opparity.ops.reductions.min_prod_l2 import ReduceL2, ReduceMin, ReduceProd
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, Softmin

X = [[1, -2], [3, -4]]


@pytest.mark.parametrize(
    ("op", "inputs", "result"),
    [
        (reduce.ReduceSum((0,)), [X], [4, -6]),
        (reduce.ReduceMean((-1,), keepdims=True), [X], [[-0.5], [-0.5]]),
        (reduce.ReduceAsum((0, 1), coeff=0.5), [X], 5),
        (reduce.ReduceSumsq((1,)), [X], [5, 25]),
        (reduce.ReduceMax((0,), coeff=-1.0), [X], [-3, 2]),
        (reduce.ReduceLogsumexp((1,)), [[[1000, 1000], [89, 0]]], [1000 + log(2), 89]),
        (Softmax(1), [[[0, log(3)], [1000, 1000]]], [[0.25, 0.75], [0.5, 0.5]]),
        (Softmax(0, flatten=True), [[[0, 0], [0, log(5)]]], [[0.125, 0.125], [0.125, 0.625]]),
        (Softmin(0), [[0, log(3)]], [0.75, 0.25]),
        (LogSoftmax(0), [[1000, 0]], [0, -1000]),
    ],
)
def test_worked_examples(op, inputs, result):
    y = right(op, *inputs)
    assert y.shape == np.shape(result)
    assert y == pytest.approx(np.array(result), rel=1e-6)


def test_a_very_long_sum_of_small_integers_stays_exact_in_float32():
    [x] = make_data(Case.of(reduce.ReduceSumsq((0,)), [(5_000_000,)]), "integers", seed=0)
    assert 0 < np.square(x).sum(dtype=np.float64) < 2**24


@pytest.mark.filterwarnings("error")
def test_the_mean_of_nothing_prints_no_warning():
    with np.errstate(all="ignore"):
        assert np.isnan(reduce.ReduceMean((1,)).reduce(np.zeros((2, 0)))).all()


A, LN2, LN3 = np.array, math.log(2), math.log(3)


SQUARE = [[1, 2], [3, 4]]


WORKED = [
    (ReduceMin((0,)), [SQUARE], [1, 2]),
    (ReduceProd((1,)), [SQUARE], [2, 12]),
    (ReduceL2((0,)), [[3, -4]], 5),
    (CumSum(0, exclusive=True, reverse=True), [[1, 2, 3]], [5, 3, 0]),
    (CumProd(0, exclusive=True), [[2, 3, 4]], [1, 2, 6]),
    (LogCumSumExp(0), [[1000, 1000]], [1000, 1000 + LN2]),
]


@pytest.mark.parametrize(("op", "inputs", "wanted"), WORKED, ids=[row[0].name for row in WORKED])
def test_the_reference_gives_what_was_worked_out(op, inputs, wanted):
    np.testing.assert_allclose(right(op, *inputs), wanted, rtol=1e-6)
