"""The unary family, on values worked out on paper."""

import math

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.data import DATA_SETS
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.tensor import OutOfScope, Tensor
from opparity.ops.unary import Abs, Exp, Log, Neg, Sqrt
from opparity.ops.unary import elementary as e
from opparity.ops.unary.cast import Cast
from opparity.ops.unary.dropout import Dropout
from opparity.ops.unary.gaussian import GELU, Erf, erf
from opparity.ops.unary.glu import GLU
from opparity.ops.unary.piecewise import (
    HardShrink,
    HardSigmoid,
    HardSwish,
    HardTanh,
    ReLU,
    ReLU6,
    Threshold,
)
from opparity.ops.unary.power import Power
from opparity.ops.unary.prelu import PReLU
from opparity.ops.unary.smooth import (
    CELU,
    ELU,
    SELU,
    Sigmoid,
    SiLU,
    Softplus,
    Softsign,
    Tanh,
    TanhShrink,
)

LN2, LN3 = math.log(2), math.log(3)


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        (Abs(), ([-2, 3],), [2, 3]),
        (Neg(), ([-2, 3],), [2, -3]),
        (Exp(), ([0, -LN2],), [1, 0.5]),
        (Log(), ([1, 8],), [0, 3 * LN2]),
        (Sqrt(), ([0, 2.25],), [0, 1.5]),
        (ReLU(), ([-2, 3],), [0, 3]),
        (ReLU(2.5), ([-2, 3],), [-5, 3]),
        (ReLU6(), ([-1, 5, 7],), [0, 5, 6]),
        (HardTanh(-2.0, 0.5), ([-3, -1, 1],), [-2, -1, 0.5]),
        (Threshold(0.1, 9.0), ([0, 0.1, 2],), [9, 9, 2]),
        (HardShrink(0.1), ([-2, -0.1, 0.1, 1],), [-2, 0, 0, 1]),
        (HardSigmoid(), ([-4, 0, 1.5, 4],), [0, 0.5, 0.75, 1]),
        (HardSigmoid(0.25, 0.25), ([1],), [0.5]),
        (HardSwish(), ([-4, -1.5, 4],), [0, -0.375, 4]),
        (ELU(3.0), ([-LN2, 2, -200],), [-1.5, 2, -3]),
        (CELU(2.0), ([-2 * LN2, 2],), [-1, 2]),
        (SELU(), ([1, -200],), [1.050701, -1.7580993]),
        (Sigmoid(), ([LN3, -1000, 1000],), [0.75, 0, 1]),
        (Tanh(), ([LN2, -1000],), [0.6, -1]),
        (TanhShrink(), ([LN2],), [LN2 - 0.6]),
        (SiLU(), ([-LN3],), [-LN3 / 4]),
        (Softsign(), ([-3, 1],), [-0.75, 0.5]),
        (Softplus(), ([0, 1000],), [LN2, 1000]),
        (Softplus(2.0, 1.5), ([LN3 / 2, 1],), [LN2, 1]),
        (Dropout(0.7), ([-2, 3],), [-2, 3]),
        (Power(3.0, 0.5, -3.0), ([2, 12],), [-8, 27]),
        (Power(0.0), ([0, -2],), [1, 1]),
        (PReLU(), ([[[-1, 2], [-3, 4]]], [2, -1]), [[[-2, 2], [3, 4]]]),
        (PReLU(), ([[-4, -8]], [0.25]), [[-1, -2]]),
        (GLU(), ([[2, 8, 0, LN3]],), [[1, 6]]),
        (GLU(0), ([[2, 8], [0, LN3]],), [[1, 6]]),
    ],
)
def test_worked_example(op, inputs, expected):
    np.testing.assert_allclose(right(op, *inputs), np.array(expected, float), 1e-6, strict=True)


@pytest.mark.parametrize(
    ("x", "to", "expected"),
    [
        (np.float32([-1.9, -0.5, 2.5]), "int32", [-1, 0, 2]),
        (np.float32([0, 0.25, -3]), "bool", [False, True, True]),
        (np.float32([2049, 2051]), "float16", [2048, 2052]),
        (np.int32([2**24 + 1, 2**24 + 3]), "float32", [2**24, 2**24 + 4]),
    ],
)
def test_cast_rounds_as_specified(x, to, expected):
    assert right(Cast(to), x).tolist() == expected


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        (Power(0.37, 0.83, -2.4), [(200,)]),
        (Power(-3.0, -0.5, 100.0), [(200,)]),
        (Power(12.0), [(200,)]),
        (Exp(), [(200,)]),
        (Log(), [(200,)]),
        (Cast("float16"), [Tensor((200,), "int64")]),
    ],
)
@pytest.mark.parametrize("dataset", DATA_SETS)
def test_data_stays_where_the_result_is_finite_and_well_conditioned(op, inputs, dataset):
    case = Case.of(op, inputs)
    (y,) = expect(case, make_data(case, dataset, 0), dataset)
    assert np.abs(y.value).max() < np.finfo(np.float32).max
    assert y.bound is None or (y.bound <= 1e-2 * np.abs(y.value) + 1e-6).all()


def test_edges_hold_a_threshold_and_its_neighbours():
    (x,) = make_data(Case.of(Threshold(1.0, 0.0), [(30,)]), "edges", 0)
    assert {1 - 2**-24, 1, 1 + 2**-23} <= set(x.tolist())


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        (PReLU(), [(2, 3), (2,)], "neither shared"),
        (GLU(), [(2, 3)], "odd"),
    ],
)
def test_invalid_case(op, inputs, words):
    assert words in Case.of(op, inputs).invalid


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        (Power(0.5, 0.0, -1.0), [(2,)]),
        (HardTanh(1.0, -1.0), [(2,)]),
    ],
)
def test_what_has_no_agreed_meaning_is_no_case(op, inputs):
    with pytest.raises(OutOfScope):
        Case.of(op, inputs)


A, LN2, LN3 = np.array, math.log(2), math.log(3)


WORKED = [
    (Erf(), [[0, 1, -6]], [0, 0.8427008, -1]),
    (GELU(), [[1, -1]], [0.8413447, -0.1586553]),
    (GELU("tanh"), [[1]], [0.841192]),
    (e.Sin(), [math.pi / 6], 0.5),
    (e.Cos(), [math.pi / 3], 0.5),
    (e.Tan(), [math.pi / 4], 1),
    (e.Asin(), [0.5], math.pi / 6),
    (e.Acos(), [-1], math.pi),
    (e.Atan(), [1], math.pi / 4),
    (e.Sinh(), [LN2], 0.75),
    (e.Cosh(), [LN2], 1.25),
    (e.Asinh(), [-0.75], -LN2),
    (e.Acosh(), [1.25], LN2),
    (e.Atanh(), [0.6], LN2),
    (e.Log1p(), [[1, 1e-20]], [LN2, 1e-20]),
    (e.Expm1(), [[LN2, 1e-20]], [1, 1e-20]),
    (e.Floor(), [[-1.5, 1.5]], [-2, 1]),
    (e.Ceil(), [[-1.5, 1.5]], [-1, 2]),
    (e.Round(), [[0.5, 1.5, -2.5]], [0, 2, -2]),
    (e.Sign(), [[-3, 0, 2]], [-1, 0, 1]),
]


@pytest.mark.parametrize(("op", "inputs", "wanted"), WORKED, ids=[row[0].name for row in WORKED])
def test_the_reference_gives_what_was_worked_out(op, inputs, wanted):
    np.testing.assert_allclose(right(op, *inputs), wanted, rtol=1e-6)


def test_erf_is_as_exact_as_pythons():
    sizes = np.concatenate([np.linspace(0, 7, 50_001), np.logspace(-300, 3, 999), [np.inf, np.nan]])
    x = np.stack([sizes, -sizes]).T
    np.testing.assert_allclose(erf(x), np.vectorize(math.erf)(x), rtol=7e-16, atol=4e-18)
    assert np.signbit(erf(np.array(-0.0)))
