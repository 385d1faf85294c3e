"""The logic family, on values worked out on paper."""

import math

import numpy as np
import pytest
from worked import right

from opparity.ops.graphs.sketch import Sketch
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Where
from opparity.ops.oracle.expected import expect

A, LN2, LN3 = np.array, math.log(2), math.log(3)


SQUARE = [[1, 2], [3, 4]]


WORKED = [
    (Compare("less_equal"), [[1, 2, 3, np.nan], 2], [1, 1, 0, 0]),
    (Compare("equal"), [A([2**53, 2**53 + 1]), A(2**53)], [1, 0]),
    (Bitwise("xor"), [A([12, -1]), A([10, 1])], [6, -2]),
    (Invert(), [A([True, False])], [0, 1]),
    (Invert(), [A([5], "uint8")], [250]),
    (BitShift("right"), [A([-7, 7]), A(1)], [-4, 3]),
    (BitShift("left"), [A([129], "uint8"), A(1, "uint8")], [2]),
    (Mod(), [A([-7, 7]), A([3, -3])], [2, -2]),
    (Mod(truncated=True), [[-7.5, 7.5], [3, -3]], [-1.5, 1.5]),
    (Classify("neginf"), [[-np.inf, np.inf, np.nan]], [1, 0, 0]),
    (Where(), [A([[True], [False]]), SQUARE, 9], [[1, 2], [9, 9]]),
]


@pytest.mark.parametrize(("op", "inputs", "wanted"), WORKED, ids=[row[0].name for row in WORKED])
def test_the_reference_gives_what_was_worked_out(op, inputs, wanted):
    np.testing.assert_allclose(right(op, *inputs), wanted, rtol=1e-6)


def test_a_choice_by_a_rounded_comparison_may_go_either_way():
    g = Sketch()
    x = g.input(2)
    case = g.case((x * 0.1).then(Compare("greater"), g.constant(1)).then(Where(), x, -x))
    [y] = expect(case, [A([10, 30], "float32"), A(1, "float32")])
    assert y.bound.tolist() == [20, 0]
