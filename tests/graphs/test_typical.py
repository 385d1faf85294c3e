"""The second yardstick admits honest arithmetic in any order, and little more."""

import dataclasses

import numpy as np
import pytest

from opparity.harness.judging.attempt import Sample
from opparity.ops.binary import Div
from opparity.ops.case import Case
from opparity.ops.concat import Concat
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.linear.matmul import Matmul
from opparity.ops.oracle.expected import too_wide
from opparity.ops.quantised.quantize import Dequantize, Quantize
from opparity.ops.reductions.reduce import ReduceSum
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.sequence.attention import Attention
from opparity.ops.tensor import held, typed
from opparity.ops.unary import Exp
from opparity.ops.unary.cast import Cast

TERMS = 2048


def alone(op, *values):
    sample = Sample.of(Case.of(op, [x.shape for x in values]), "normal", values)
    return dataclasses.replace(sample, is_part=True)


def in_order(terms):
    """The last axis, added one term after another: the least accurate of the honest orders."""
    return np.cumsum(terms, -1, np.float32)[..., -1]


def factors(kind, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.standard_normal((8, TERMS)), rng.standard_normal((TERMS, 16))
    signs = np.where(np.arange(TERMS) < TERMS // 2, 1, -1)[:, None]
    pairs = {
        "normal": (a, b),
        "one sign": (np.abs(a), np.abs(b)),
        "flat": (0 * a + 0.1, 0 * b + 0.7),
        "up and down": (np.abs(a), np.abs(b) * signs),
        "outlier": (a * np.where(np.arange(TERMS) == 0, 1e3, 1), b),
    }
    return [x.astype(np.float32) for x in pairs[kind]]


@pytest.mark.parametrize("kind", ["normal", "one sign", "flat", "up and down", "outlier"])
@pytest.mark.parametrize("seed", range(3))
def test_a_product_may_be_summed_in_order(kind, seed):
    a, b = factors(kind, seed)
    assert not alone(Matmul(), a, b).judge([in_order(a[:, None] * b.T)]).problem


@pytest.mark.parametrize("row", [np.zeros(TERMS), np.where(np.arange(TERMS), -16.7, 0)])
def test_equal_or_tiny_terms_may_all_round_one_way(row):
    x = np.tile(row, (4, 1)).astype(np.float32)
    powers = np.exp(x) * np.float32(0.7)
    assert not alone(Softmax(1), x).judge([powers / in_order(powers)[:, None]]).problem


@pytest.mark.parametrize("where", [np.s_[:], np.s_[3], np.s_[:, 5]])
def test_an_error_within_the_bound_is_caught_in_the_whole_or_in_a_slice(where):
    a, b = factors("normal")
    sample, y = alone(Matmul(), a, b), a @ b
    y[where] *= np.float32(1 + 4e-5)
    assert not dataclasses.replace(sample, is_part=False).judge([y]).problem
    assert sample.judge([y]).yardstick == "typical"
    assert sample.judge([y]).share > 1


@pytest.mark.parametrize(("dtype", "error"), [("float16", 1e-2), ("bfloat16", 1e-1)])
def test_the_scale_of_attention_is_judged_in_a_narrow_type(dtype, error):
    sample = Sample.generated(
        Case.of(Attention(), typed(dtype, *[(1, 2, 64, 64)] * 3)), "normal", 0
    )
    q, k, v = (x.astype(float) for x in sample.values)
    assert not sample.judge([held(Attention().reference(q, k, v), dtype)]).problem
    assert sample.judge([held(Attention().reference(q * (1 + error), k, v), dtype)]).problem


def test_a_deep_chain_is_judged_though_its_bound_is_too_wide():
    g = Sketch()
    y = g.input(4, 32)
    for _ in range(12):
        y = y.then(Matmul(), g.weight(32, 32)) * 0.18
    sample = Sample.generated(g.case(y), "normal", 0)
    assert (too_wide(sample.expected), sample.unjudged) == (1, 0)
    right = sample.expected[0].value
    assert not sample.judge([right.astype(np.float32)]).problem
    assert sample.judge([(right * 1.0001).astype(np.float32)]).problem


def test_every_tie_of_a_quantiser_may_fall_either_way():
    g = Sketch()
    scale, zero = g.constant(0.1), g.constant(0, "int8")
    case = g.case(
        (g.input(4096) * 0.1).then(Quantize(to="int8"), scale, zero).then(Dequantize(), scale, zero)
    )
    x = np.resize(np.arange(100, dtype=np.float32) + 0.5, 4096)
    sample = Sample.of(case, "normal", [x, *case.op.literals().values()])
    for side in (np.floor, np.ceil):
        assert not sample.judge([side(x) * np.float32(0.1)]).problem


def test_a_quotient_of_values_that_underflow_is_not_judged():
    g = Sketch()
    powers = g.input(2, 3).then(Exp())
    case = g.case(powers / powers.then(ReduceSum((1,), keepdims=True)))
    x = np.array([[-200, -201, -202], [0, 1, 2]], np.float32)
    with np.errstate(all="ignore"):
        y = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    assert not Sample.of(case, "normal", [x]).judge([y]).problem


def test_a_value_that_underflows_may_be_cast_to_false():
    g = Sketch()
    case = g.case(g.input(64).then(Exp()).then(Cast("bool")).then(Cast("float32")))
    x = np.full(64, -200, np.float32)
    assert not Sample.of(case, "normal", [x]).judge([np.exp(x)]).problem


def test_an_inexact_integer_that_wraps_is_not_judged():
    g = Sketch()
    case = g.case((g.input(2) * 0.1).then(Cast("int64")).then(Cast("uint64")))
    sample = Sample.of(case, "normal", [np.array([-1750, 1755], np.float32)])
    assert np.isinf(sample.expected[0].bound).tolist() == [True, False]


def test_a_divisor_that_cancels_may_be_zero():
    g = Sketch()
    case = g.case((g.input(4).then(Exp()) - 1).then(Div(1.0, scalar_first=True)))
    values = [np.array([1e-10, 1, 2, 3], np.float32)]
    with np.errstate(all="ignore"):
        y = 1 / (np.exp(values[0]) - 1)
    sample = Sample.of(case, "normal", values)
    assert np.isinf(y[0])
    assert not sample.judge([y]).problem
    assert sample.judge([y * np.float32(1.001)]).problem


def test_arithmetic_on_an_inexact_integer_may_overflow():
    g = Sketch()
    case = g.case(-(g.input(3) * 0.1).then(Cast("int32")).then(Cast("int8")))
    x = np.array([-1279.9999, -1275, 55], np.float32)
    [y] = Sample.of(case, "normal", [x]).expected
    assert (y.value[1:].tolist(), np.isinf(y.bound).tolist()) == ([127, -5], [True, False, False])


def test_errors_pass_through_a_join_with_an_empty_tensor():
    g = Sketch()
    case = g.case((g.input(64) * 1.1 - 1100).then(Concat(0), g.input(0)))
    x = np.random.default_rng(0).uniform(999, 1001, 64).astype(np.float32)
    assert not Sample.of(case, "normal", [x, x[:0]]).judge([x * np.float32(1.1) - 1100]).problem


def test_a_tiny_quotient_may_be_nan_where_its_whole_row_is_flushed():
    sketch = Sketch()
    powers = sketch.input(3, 4).then(Exp())
    case = sketch.case(powers / powers.then(ReduceSum((1,), True)))
    x = np.array([[0, 1, 2, 3], [-88, -87.9, -121, -464], [3, 2, 1, 0]], np.float32)
    kept = np.where(x < -87.4, 0, np.exp(x))
    with np.errstate(invalid="ignore"):
        y = kept / kept.sum(1, keepdims=True)
    assert not Sample.of(case, "normal", [x]).judge([y]).problem
