"""The binary family, on values worked out on paper."""

import numpy as np
import pytest
from worked import right

from opparity.ops.binary import Add, Div, Maximum, Minimum, Mul, Pow, Sub
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import BiasAdd, Scale
from opparity.ops.case import Case
from opparity.ops.data import DATA_SETS
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.tensor import OutOfScope, Tensor

SQUARE = [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        (Add(), ([[10], [20]], [1, 2]), [[11, 12], [21, 22]]),
        (Sub(1.0), ([5],), [4]),
        (Sub(1.0, True), ([5],), [-4]),
        (Mul(), (2, SQUARE), [[2, 4], [6, 8]]),
        (Div(2.0, True), ([8],), [0.25]),
        (Pow(), ([-2, 9], [3, 0.5]), [-8, 3]),
        (Pow(2.0, True), ([3],), [8]),
        (Maximum(), ([-1, 5], [-3, 6]), [-1, 6]),
        (Minimum(0.5), ([-1, 5],), [-1, 0.5]),
        (Eltwise("sum", (1.0, -2.0, 0.5)), ([1], [10], [200]), [81]),
        (Eltwise("prod"), ([2], [-3], [4]), [-24]),
        (Eltwise("max", (-1.0, 5.0)), ([-2, 1], [-3, 4]), [-2, 4]),
        (Scale(), (SQUARE, [10, 100], [1, 2]), [[11, 202], [31, 402]]),
        (Scale(0), (SQUARE, [10, 100]), [[10, 20], [300, 400]]),
        (Scale(), (SQUARE, 2, 1), [[3, 5], [7, 9]]),
        (BiasAdd(), ([SQUARE], [10, 20]), [[[11, 12], [23, 24]]]),
        (BiasAdd(-1), ([SQUARE], [10, 20]), [[[11, 22], [13, 24]]]),
    ],
)
def test_worked_example(op, inputs, expected):
    np.testing.assert_allclose(right(op, *inputs), np.array(expected, float), 1e-6, strict=True)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        (Pow(), [(20, 1), (20,)]),
        (Pow(-2.5), [(200,)]),
        (Pow(10.0, True), [(200,)]),
        (Div(), [(200,), (200,)]),
        (Eltwise("prod"), [(200,)] * 20),
    ],
)
@pytest.mark.parametrize("dataset", DATA_SETS)
def test_data_stays_where_the_result_is_finite_and_well_conditioned(op, inputs, dataset):
    case = Case.of(op, inputs)
    (y,) = expect(case, make_data(case, dataset, 0), dataset)
    assert np.abs(y.value).max() < np.finfo(np.float32).max
    assert y.bound is None or (y.bound <= 1e-2 * np.abs(y.value) + 1e-6).all()


@pytest.mark.parametrize(
    ("op", "inputs", "small"),
    [
        (Mul(), [(16, 3, 2704, 2), (1, 2704, 1)], [(2, 3, 4, 2), (1, 4, 1)]),
        (Mul(), [(), (16, 64, 32, 32)], [(), (2, 64, 4, 4)]),
        (Scale(0), [(16, 8, 9), (16, 8), (16, 8)], [(2, 8, 5), (2, 8), (2, 8)]),
        (BiasAdd(-1), [(1, 8, 99), (99,)], [(1, 8, 7), (7,)]),
    ],
)
def test_operands_shrink_together(op, inputs, small):
    assert [tensor.shape for tensor in Case.of(op, inputs).shrunk().inputs] == small


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        (Add(), [(2, 3), (2,)], "do not broadcast"),
        (Eltwise(), [(2, 3), (3,)], "differ in shape"),
        (Eltwise("sum", (2.0,)), [(2,), (2,)], "one coefficient for each"),
        (Eltwise("prod", (1.0, 1.0)), [(2,), (2,)], "no coefficients"),
        (Scale(), [(2, 3), (3, 1)], "not shaped like x"),
    ],
)
def test_invalid_case(op, inputs, words):
    assert words in Case.of(op, inputs).invalid


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        (Add(), [(2,), Tensor((2,), "float64")]),
        (Div(0.0), [(2,)]),
        (Pow(-2.0, True), [(2,)]),
    ],
)
def test_what_has_no_agreed_meaning_is_no_case(op, inputs):
    with pytest.raises(OutOfScope):
        Case.of(op, inputs)
