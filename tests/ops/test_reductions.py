"""Worked examples of the operators that sum along axes."""

from math import log

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm, Normalize
from opparity.ops.oracle.expected import make_data
from opparity.ops.reductions import reduce
from opparity.ops.reductions.softmax import LogSoftmax, Softmax, Softmin

X = [[1, -2], [3, -4]]
BARE = {"scale": False, "bias": False}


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
        # 0 and 6 have mean 3 and variance 9, so with epsilon 16 the deviation is 5.
        (InstanceNorm(epsilon=16.0), [[[[0, 6], [1, 1]]], [5, 9], [1, 2]], [[[-2, 4], [2, 2]]]),
        (LayerNorm(1, epsilon=16.0, bias=False), [[[0, 6]], [5, 10]], [[-3, 6]]),
        (LayerNorm(0, epsilon=16.0, **BARE), [[[0], [6]]], [[-0.6], [0.6]]),
        (
            GroupNorm(2, epsilon=16.0, scale=False),
            [[[0, 6, 7, 7]], [0, 1, 2, 3]],
            [[-0.6, 1.6, 2, 3]],
        ),
        (Normalize((1,)), [[[3, -4], [0, 0]]], [[0.6, -0.8], [0, 0]]),
        (Normalize((0,), 1.0, 10.0), [[3, -4]], [0.3, -0.4]),
        (Normalize((0,), epsilon=75.0, guard="add"), [[3, -4]], [0.3, -0.4]),
        (InnerProduct(), [[X], [[1, 10, 100, 1000]], [5]], [[-3714]]),
        (InnerProduct(transpose=True), [[[1, 10]], X], [[31, -42]]),
        (InnerProduct(2), [[X], [[1, 10]]], [[[-19], [-37]]]),
        (Matmul(transpose_a=True), [X, [1, 10]], [31, -42]),
        (Matmul(transpose_b=True), [[X, X], [[1, 10]]], [[[-19], [-37]]] * 2),
        (Matmul(), [[1, 2], [3, 4]], 11),
    ],
)
def test_worked_examples(op, inputs, result):
    y = right(op, *inputs)
    assert y.shape == np.shape(result)
    assert y == pytest.approx(np.array(result), rel=1e-6)


def test_a_very_long_sum_of_small_integers_stays_exact_in_float32():
    [x] = make_data(Case.of(reduce.ReduceSumsq((0,)), [(5_000_000,)]), "integers", seed=0)
    assert 0 < np.square(x).sum(dtype=np.float64) < 2**24


def test_the_quick_size_keeps_the_features_and_fits_the_weights_to_them():
    dense = Case.of(InnerProduct(), [(16, 32, 14, 14), (10, 6272), (10,)]).shrunk()
    assert [t.shape for t in dense.inputs] == [(2, 32, 6, 6), (10, 1152), (10,)]
    norm = Case.of(*LayerNorm(2).example(8, 197, 768)).shrunk()
    assert [t.shape for t in norm.inputs] == [(2, 5, 768), (768,), (768,)]


@pytest.mark.filterwarnings("error")
def test_the_mean_of_nothing_prints_no_warning():
    with np.errstate(all="ignore"):
        assert np.isnan(reduce.ReduceMean((1,)).reduce(np.zeros((2, 0)))).all()
