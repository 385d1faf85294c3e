"""Values worked out on paper, for attention and the operators around it."""

import math

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.indexing.arange import Range
from opparity.ops.indexing.gather import Gather, GatherElements, GatherND
from opparity.ops.indexing.ranking import ArgMax, Hardmax, TopK
from opparity.ops.indexing.scatter import ScatterElements, ScatterND
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.linear.einsum import Einsum
from opparity.ops.logic import BitShift, Bitwise, Classify, Compare, Invert, Mod, Where
from opparity.ops.norms.rms_norm import RmsNorm
from opparity.ops.oracle.expected import expect
from opparity.ops.reductions.cumulative import CumProd, CumSum, LogCumSumExp
from opparity.ops.reductions.min_prod_l2 import ReduceL2, ReduceMin, ReduceProd
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.rotary import RotaryEmbedding
from opparity.ops.tensor import OutOfScope, Tensor
from opparity.ops.unary import elementary as e
from opparity.ops.unary.gaussian import GELU, Erf

A, LN2, LN3 = np.array, math.log(2), math.log(3)
SQUARE = [[1, 2], [3, 4]]
# Two queries, and two keys whose scores are 0 and log 3. So the weights are 1/4 and 3/4.
QKV = [[[[[1], [1]]]], [[[[0], [LN3]]]], [[[[4], [8]]]]]

# fmt: off
WORKED = [
    (Erf(), [[0, 1, -6]], [0, 0.8427008, -1]),
    (GELU(), [[1, -1]], [0.8413447, -0.1586553]),
    (GELU("tanh"), [[1]], [0.841192]),
    (e.Sin(), [math.pi / 6], 0.5), (e.Cos(), [math.pi / 3], 0.5), (e.Tan(), [math.pi / 4], 1),
    (e.Asin(), [0.5], math.pi / 6), (e.Acos(), [-1], math.pi), (e.Atan(), [1], math.pi / 4),
    (e.Sinh(), [LN2], 0.75), (e.Cosh(), [LN2], 1.25),
    (e.Asinh(), [-0.75], -LN2), (e.Acosh(), [1.25], LN2), (e.Atanh(), [0.6], LN2),
    (e.Log1p(), [[1, 1e-20]], [LN2, 1e-20]), (e.Expm1(), [[LN2, 1e-20]], [1, 1e-20]),
    (e.Floor(), [[-1.5, 1.5]], [-2, 1]), (e.Ceil(), [[-1.5, 1.5]], [-1, 2]),
    (e.Round(), [[0.5, 1.5, -2.5]], [0, 2, -2]), (e.Sign(), [[-3, 0, 2]], [-1, 0, 1]),
    (Compare("less_equal"), [[1, 2, 3, np.nan], 2], [1, 1, 0, 0]),
    (Compare("equal"), [A([2**53, 2**53 + 1]), A(2**53)], [1, 0]),
    (Bitwise("xor"), [A([12, -1]), A([10, 1])], [6, -2]),
    (Invert(), [A([True, False])], [0, 1]), (Invert(), [A([5], "uint8")], [250]),
    (BitShift("right"), [A([-7, 7]), A(1)], [-4, 3]),
    (BitShift("left"), [A([129], "uint8"), A(1, "uint8")], [2]),
    (Mod(), [A([-7, 7]), A([3, -3])], [2, -2]),
    (Mod(truncated=True), [[-7.5, 7.5], [3, -3]], [-1.5, 1.5]),
    (Classify("neginf"), [[-np.inf, np.inf, np.nan]], [1, 0, 0]),
    (Where(), [A([[True], [False]]), SQUARE, 9], [[1, 2], [9, 9]]),
    (Gather(1, from_end=True), [SQUARE, A([[-1, 0]])], [[[2, 1]], [[4, 3]]]),
    (GatherElements(0), [SQUARE, A([[1, 0]])], [[3, 2]]),
    (GatherND(), [SQUARE, A([[1, 0], [0, 1]])], [3, 2]),
    (GatherND(1), [SQUARE, A([[1], [0]])], [2, 3]),
    (ScatterElements(1), [SQUARE, A([[1], [0]]), [[8], [9]]], [[1, 8], [9, 4]]),
    (ScatterND(reduction="mul"), [SQUARE, A([[1], [1]]), [[2, 3], [5, 7]]], [[1, 2], [30, 84]]),
    (ReduceMin((0,)), [SQUARE], [1, 2]), (ReduceProd((1,)), [SQUARE], [2, 12]),
    (ReduceL2((0,)), [[3, -4]], 5),
    (CumSum(0, exclusive=True, reverse=True), [[1, 2, 3]], [5, 3, 0]),
    (CumProd(0, exclusive=True), [[2, 3, 4]], [1, 2, 6]),
    (LogCumSumExp(0), [[1000, 1000]], [1000, 1000 + LN2]),
    (ArgMax(0, last=True), [[5, 1, 5]], 2), (ArgMax(0, smallest=True), [[5, 1, 1]], 1),
    (Hardmax(0), [[1, 5, 5]], [0, 1, 0]),
    (Trilu(diagonal=1), [SQUARE], [[0, 2], [0, 0]]), (Trilu(False), [SQUARE], [[1, 0], [3, 4]]),
    (Range(3, -2.0), [10], [10, 8, 6]),
    (Einsum("ii"), [SQUARE], 5), (Einsum("ji, j"), [SQUARE, [1, 10]], [31, 42]),
    (RmsNorm(0, epsilon=3.5), [[3, 4], [1, 2]], [0.75, 2]),
    (RotaryEmbedding(), [[[[[1, 2, 3, 4, 5]]]], [[[0, 1]]], [[[1, 0]]]], [[[[-3, 2, 1, 4, 5]]]]),
    (RotaryEmbedding(True), [[[[[1, 2, 3, 4]]]], [[[0, 1]]], [[[1, 0]]]], [[[[-2, 1, 3, 4]]]]),
    (Attention(), QKV, [[[[7], [7]]]]),
    (Attention(scale=2.0), QKV, [[[[7.6], [7.6]]]]),
    (Attention(after=0), QKV, [[[[4], [7]]]]),
    (Attention(after=0, offset=1), QKV, [[[[7], [7]]]]),
    (Attention(before=0), QKV, [[[[7], [8]]]]),
    (Attention(padded=True), [*QKV, A([1])], [[[[4], [4]]]]),
    (Attention(masked=True), [*QKV, [LN3, 0]], [[[[6], [6]]]]),
    (Attention(softcap=2.0, gives="capped"), QKV, [[[[0, 1], [0, 1]]]]),
]
# fmt: on


@pytest.mark.parametrize(("op", "inputs", "wanted"), WORKED, ids=[row[0].name for row in WORKED])
def test_the_reference_gives_what_was_worked_out(op, inputs, wanted):
    np.testing.assert_allclose(right(op, *inputs), wanted, rtol=1e-6)


def expected(op, *values):
    values = [x if isinstance(x, np.ndarray) else A(x, "float32") for x in values]
    return expect(Case.of(op, [Tensor(x.shape, x.dtype.name) for x in values]), values)


def test_equal_values_are_ranked_by_their_index_unless_that_is_left_open():
    best, at = expected(TopK(0, 3, ties="first"), [5, 9, 5, 1])
    assert (best.value.tolist(), at.value.tolist(), at.bound) == ([9, 5, 5], [1, 0, 2], None)
    assert expected(TopK(0, 2), [5, 9, 5, 1])[1].bound.tolist() == [0, np.inf]


def test_nothing_is_demanded_of_an_element_that_is_written_twice():
    [y] = expected(ScatterElements(), [1, 2, 3], A([2, 0, 2]), [7, 8, 9])
    assert y.bound.tolist() == [0, 0, np.inf]


def test_nothing_is_demanded_of_a_query_that_sees_no_key():
    [y] = expected(Attention(masked=True), *QKV, A([[False, False], [True, False]]))
    assert np.isinf(y.bound).ravel().tolist() == [True, False]


def test_a_choice_by_a_rounded_comparison_may_go_either_way():
    g = Sketch()
    x = g.input(2)
    case = g.case((x * 0.1).then(Compare("greater"), g.constant(1)).then(Where(), x, -x))
    [y] = expect(case, [A([10, 30], "float32"), A(1, "float32")])
    assert y.bound.tolist() == [20, 0]


def test_an_index_that_rounding_decides_is_not_judged():
    g = Sketch()
    case = g.case((g.input(2, 2) * 0.1).then(ArgMax(1)))
    [y] = expect(case, [A([[1, 1.0000001], [1, 2]], "float32")])
    assert y.bound.tolist() == [np.inf, 0]


@pytest.mark.parametrize("equation", ["ij,jk->ii", "ij,jk->x", "ij", "i.j,jk", "ij,ik->", "ijk,jk"])
def test_an_equation_that_does_not_fit_is_out_of_scope(equation):
    with pytest.raises(OutOfScope):
        Case.of(Einsum(equation), [(2, 3), (3, 4)])
