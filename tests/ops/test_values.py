"""Dtypes, large integers, offsets, empty tensors and special values, in the oracle alone."""

import numpy as np
import pytest

from opparity.harness.judging.judge import judge
from opparity.harness.judging.trials import datasets
from opparity.ops import special
from opparity.ops.binary import Add, Div, Mul, Pow, Sub
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.data import DATA_SETS
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.linear.matmul import Matmul
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.reductions.reduce import ReduceLogsumexp, ReduceMax, ReduceMean, ReduceSum
from opparity.ops.reductions.softmax import LogSoftmax, Softmax
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.tensor import NUMBERS, OutOfScope, Tensor
from opparity.ops.unary import Abs, Exp, Neg
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.piecewise import HardTanh, ReLU

NAN, INF = np.nan, np.inf


def problem(op, dtype, inputs, answer, dataset="normal"):
    values = [np.array(x, dtype) for x in inputs]
    case = Case.of(op, [Tensor(x.shape, dtype) for x in values])
    got = np.array(answer, case.outputs[0].dtype)
    return judge(case.outputs, expect(case, values, dataset), [got]).problem


@pytest.mark.parametrize(
    ("op", "dtype", "inputs", "right", "wrong"),
    [
        (Add(), "int64", [[2**53], [1]], [2**53 + 1], [2**53]),
        (Sub(), "uint64", [[2**64 - 1], [1]], [2**64 - 2], [2**64 - 1]),
        (Mul(4097.0), "int32", [[4097]], [16785409], [16785408]),
        (Div(), "int32", [[-11, 11], [3, -3]], [-3, -3], [-4, -4]),
        (Div(), "int64", [[2**62 + 3], [3]], [1537228672809129302], [1537228672809129216]),
        (Pow(3.0), "int32", [[-1001]], [-1003003001], [-1003003008]),
        (Abs(), "int64", [[-(2**36)]], [2**36], [0]),
        (HardTanh(), "int64", [[2**32, -(2**32)]], [1, -1], [0, 0]),
        (ReduceSum((0,)), "int64", [[2**60, 1]], 2**60 + 1, 2**60),
        (ReduceMean((0,)), "int32", [[-4, -2]], -3, -2),
        (ReduceMax((1,)), "bool", [[[0, 1], [0, 0]]], [1, 0], [1, 1]),
        (Matmul(), "int32", [[4097, 1], [4097, 2]], 16785411, 16785412),
        (Cast("int64"), "float32", [[2.0**40]], [2**40], [-(2**31)]),
        (Div(), "float64", [[1], [3]], [1 / 3], [np.float32(1 / 3)]),
        (Exp(), "float64", [[1]], [np.nextafter(np.e, 3)], [np.e + 1e-13]),
        (LogSoftmax(0), "float32", [[1e6, 1e6]], [-0.6931472] * 2, [-0.6875] * 2),
    ],
)
def test_the_right_value_passes_and_its_neighbour_does_not(op, dtype, inputs, right, wrong):
    assert problem(op, dtype, inputs, right) is None
    assert "wrong values" in problem(op, dtype, inputs, wrong)


def test_evidence_shows_every_digit():
    said = problem(Add(), "int64", [[2**62], [1]], [2**62])
    assert "expected 4611686018427387905, got 4611686018427387904" in said


@pytest.mark.parametrize(
    ("op", "dtype", "inputs", "answers"),
    [
        (Add(), "int8", [[100], [100]], [[-56], [127]]),
        (Sub(), "uint64", [[2**60], [2**60 + 1]], [[2**64 - 1], [0]]),
        (Neg(), "int32", [[-(2**31)]], [[-(2**31)], [2**31 - 1]]),
        (ReduceMean((0,)), "int32", [[-4, -1]], [-2, -3]),
    ],
)
def test_what_the_standards_leave_open_blames_nobody(op, dtype, inputs, answers):
    assert [problem(op, dtype, inputs, answer) for answer in answers] == [None, None]


def test_an_overflow_excuses_no_other_element():
    assert problem(Add(), "int64", [[2**62, 2**60], [2**62, 1]], [0, 2**60])


@pytest.mark.parametrize("dtype", NUMBERS[2:])
@pytest.mark.parametrize("op", [Add(), Mul(), Div(), Matmul()], ids=lambda op: op.name)
def test_the_data_stays_inside_the_dtype(op, dtype):
    case = Case.of(op, [Tensor((3, 3), dtype)] * 2)
    for dataset in DATA_SETS:
        assert expect(case, make_data(case, dataset, 0), dataset)[0].bound is None, dataset


def test_the_edges_pass_the_limits_of_floats_and_of_int32():
    [x] = make_data(Case.of(Abs(), [Tensor((200,), "int64")]), "edges", 0)
    assert {2**24 + 1, 2**31, -(2**53) - 1, 2**63 - 1} <= set(x.tolist())


def test_a_graph_in_float64_has_a_bound_of_that_size():
    g = Sketch()
    case = g.case(((g.input(5, 7, dtype="float64") * 0.1).then(Exp()) + 1).then(Softmax(1)))
    values = make_data(case, "normal", 0)
    exps = np.exp(np.exp(values[0] / 10) + 1)
    y = exps / exps.sum(1, keepdims=True)
    assert judge(case.outputs, expect(case, values), [y]).problem is None
    assert judge(case.outputs, expect(case, values), [y + 1e-12]).problem


def test_a_graph_of_integers_is_exact_until_it_overflows():
    g = Sketch()
    case = g.case(g.input(2, dtype="int64") * 4 + 1)
    [right] = expect(case, [np.array([2**60, 2**62])])
    assert (right.value[0], right.bound.tolist()) == (2**62 + 1, [0, INF])


def test_an_integer_division_by_zero_leaves_a_whole_graph_undefined():
    g = Sketch()
    x = g.input(2, dtype="int32")
    [right] = expect(g.case(x / (x - 1)), [np.array([1, 5], np.int32)])
    assert np.isinf(right.bound).all()


@pytest.mark.parametrize("op", [Mul(0.5), Add(2.0**24 + 1), ReLU(0.1), HardTanh(0.5, 2.0), Exp()])
def test_integers_take_only_what_keeps_them_exact(op):
    with pytest.raises(OutOfScope):
        Case.of(op, [Tensor((2,), "int32")])


@pytest.mark.parametrize(
    ("kind", "right"),
    [(ReduceSum, 0), (ReduceMean, NAN), (ReduceMax, -INF), (ReduceLogsumexp, -INF)],
)
def test_an_empty_group(kind, right):
    assert problem(kind((0,)), "float32", [np.zeros((0, 1))], [right]) is None
    assert problem(kind((0,)), "float32", [np.zeros((0, 1))], [INF])


def test_an_empty_output_is_judged_by_its_shape():
    inputs = [np.zeros((0, 3)), np.zeros((1, 3))]
    assert problem(Add(), "float32", inputs, np.zeros((0, 3))) is None
    assert "wrong shape" in problem(Add(), "float32", inputs, np.zeros((1, 3)))


def test_a_convolution_takes_an_empty_batch_and_no_other_empty_axis():
    assert Case.of(Conv(), [(0, 2, 4, 4), (3, 2, 3, 3)]).outputs[0].shape == (0, 3, 2, 2)
    with pytest.raises(OutOfScope):
        Case.of(Conv(), [(1, 2, 0, 4), (3, 2, 3, 3)])


@pytest.mark.parametrize(
    ("op", "x", "right", "wrong"),
    [
        (ReLU(), [NAN, -INF], [NAN, 0], [0, 0]),
        (Neg(), [0.0, -0.0], [-0.0, 0.0], [0.0, 0.0]),
        (Exp(), [INF, -INF, 0], [INF, 0, 1], [3.4e38, 0, 1]),
        (Softmax(0), [-INF, 0, 0], [0, 0.5, 0.5], [NAN, NAN, NAN]),
        (ReduceSum((1,)), [[INF, -INF], [1, 2]], [NAN, 3], [NAN, 3.01]),
    ],
)
def test_special_values(op, x, right, wrong):
    assert problem(op, "float32", [x], right, "special") is None
    assert problem(op, "float32", [x], wrong, "special")


def test_special_values_stand_in_the_body_and_in_the_tail():
    [x] = make_data(Case.of(ReLU(), [(67,)]), "special", 0)
    for part in (x[:33], x[60:]):
        assert np.isnan(part).any() and INF in part and -INF in part
        assert np.signbit(part[part == 0]).all() and 0 in part
    assert np.isnan(x[-1])


def test_special_values_are_asked_for_and_only_where_they_have_one_result():
    relu, to_integers = Case.of(ReLU(), [(4,)]), Case.of(Cast("int32"), [(4,)])
    assert "special" not in datasets(relu)
    assert "special" in datasets(relu, with_special=True)
    assert "special" not in datasets(to_integers, with_special=True)


@pytest.mark.parametrize("name", [name for name, op in operators().items() if op.special_values])
def test_special_values_leave_every_bound_a_number(name):
    case = next(filter(special.applies, designed_cases(name)))
    leaves_some_open = case.op.may_skip_zero_factors or name == "top_k"
    for right in expect(case, make_data(case, "special", 0), "special"):
        assert right.bound is None or np.isfinite(right.bound).all() or leaves_some_open
