"""The bound that a graph carries through its steps."""

import numpy as np
import pytest
from drawn import after, computable, drawn_cases

from opparity.ops.binary import Mul
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.linear.matmul import Matmul
from opparity.ops.operator import as_list, operators
from opparity.ops.oracle.expected import expect, make_data, too_wide
from opparity.ops.rounding import U
from opparity.ops.unary import Log
from opparity.ops.unary.piecewise import ReLU, Threshold
from opparity.ops.unary.smooth import Sigmoid

NO_FLOATS = {"one_hot", "bitwise", "invert", "bit_shift", "conv_integer", "matmul_integer"}
FLOATS_ARE_STORED = {"embed", "embedding_bag", "dequantize", "qlinear_conv", "qlinear_matmul"}
FLOATS_ARE_STORED |= {"gather_quantised"}


def floats(*values):
    return [np.array(value, np.float32) for value in values]


@pytest.mark.parametrize("name", sorted(set(operators()) - NO_FLOATS))
@pytest.mark.parametrize("share", [1e-5, 0.2])
def test_no_operands_within_their_errors_move_an_output_further(name, share):
    rng, judged = np.random.default_rng(0), False
    with_floats = [c for c in drawn_cases(name, 12) if any(x.is_float for x in c.inputs)]
    for case in with_floats[:6]:
        values = [
            v.astype(float) if v.dtype.kind == "f" else v for v in make_data(case, "normal", 0)
        ]
        errors = [
            share * np.abs(v) * rng.random(v.shape) if v.dtype.kind == "f" else None for v in values
        ]
        if name == "nll_loss":
            errors[2:] = [None] * len(errors[2:])
        if all(error is None for error in errors):
            continue
        with np.errstate(all="ignore"):
            outputs = as_list(case.op.reference(*values))
            bounds = as_list(case.op.inherited(values, errors, outputs))
            judged |= np.isfinite(bounds[0]).any()
            for _ in range(8):
                signs = [rng.choice([-1, 1, rng.uniform(-1, 1)], v.shape) for v in values]
                moved = [
                    v if e is None else v + s * e
                    for v, e, s in zip(values, errors, signs, strict=True)
                ]
                for y, other, bound in zip(
                    outputs, as_list(case.op.reference(*moved)), bounds, strict=True
                ):
                    assert not (np.abs(other - 1.0 * y) > bound * 1.001 + 1e-12).any(), case
    assert judged


@pytest.mark.parametrize("name", sorted(set(operators()) - NO_FLOATS - FLOATS_ARE_STORED))
def test_a_step_after_another_is_still_judged(name):
    shares = []
    for case in drawn_cases(name, 12):
        for position in computable(case):
            graph = after(case, position, Mul(1.0))
            shares.append(too_wide(expect(graph, make_data(graph, "normal", 0))))
    assert np.median(shares) < 0.05


def test_an_error_is_what_a_step_inherits_plus_its_own():
    g = Sketch()
    [y] = expect(g.case(g.input(1) * 3 * 5), floats([1]))
    assert y.value == 15
    assert y.bound == pytest.approx(1.01 * 5 * (2 * U * 3) + 2 * U * 15)


def test_moving_and_choosing_values_stays_exact():
    g = Sketch()
    [y] = expect(g.case(g.input(2, 1).then(ReLU()).reshaped(2)), floats([[-1], [2]]))
    assert (y.value.tolist(), y.bound) == ([0, 2], None)


def test_a_shift_may_be_folded_into_a_product():
    g = Sketch()
    case = g.case((g.input(1, 64) - g.weight(64)).then(Matmul(), g.weight(64, 1)))
    x, weight = floats(np.full((1, 64), 1000.1), np.full((64, 1), 0.1))
    [y] = expect(case, [x, x[0], weight])
    assert y.value == 0
    assert y.bound > 32 * U * (x @ weight)


def test_a_value_near_a_jump_may_fall_on_either_side():
    g = Sketch()
    [y] = expect(g.case((g.input(2) * 0.1).then(Threshold(1.0, 20.0))), floats([10, 30]))
    assert y.bound[0] > 18
    assert y.bound[1] < 1e-5


def test_what_follows_from_an_undefined_element_is_not_judged():
    g = Sketch()
    case = g.case((-g.input(2)).then(Log()).then(Threshold(0.0, 1.0)).then(Sigmoid()))
    [y] = expect(case, floats([1, -3]))
    assert np.isinf(y.bound).tolist() == [True, False]
    assert too_wide([y]) == 0.5


def test_data_is_found_that_keeps_a_later_step_in_its_domain():
    g = Sketch()
    case = g.case(g.input(4, 5).then(ReLU()).then(Log()))
    assert too_wide(expect(case, make_data(case, "normal", 0))) == 0
