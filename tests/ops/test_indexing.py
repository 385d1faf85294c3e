"""The indexing family, on values worked out on paper."""

import math

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.indexing.arange import Range
from opparity.ops.indexing.assign import Assign
from opparity.ops.indexing.embed import Embed
from opparity.ops.indexing.gather import Gather, GatherElements, GatherND
from opparity.ops.indexing.ranking import ArgMax, Hardmax, TopK
from opparity.ops.indexing.scatter import ScatterElements, ScatterND
from opparity.ops.indexing.trilu import Trilu
from opparity.ops.oracle.expected import expect
from opparity.ops.tensor import Tensor

ROWS = [[1, 2, 3], [4, 5, 6]]


def test_embed():
    y = Embed().reference(np.array([[1], [0]]), np.array(ROWS), np.array([10, 20, 30]))
    assert y.tolist() == [[[14, 25, 36]], [[11, 22, 33]]]


A, LN2, LN3 = np.array, math.log(2), math.log(3)


SQUARE = [[1, 2], [3, 4]]


WORKED = [
    (Gather(1, from_end=True), [SQUARE, A([[-1, 0]])], [[[2, 1]], [[4, 3]]]),
    (GatherElements(0), [SQUARE, A([[1, 0]])], [[3, 2]]),
    (GatherND(), [SQUARE, A([[1, 0], [0, 1]])], [3, 2]),
    (GatherND(1), [SQUARE, A([[1], [0]])], [2, 3]),
    (ScatterElements(1), [SQUARE, A([[1], [0]]), [[8], [9]]], [[1, 8], [9, 4]]),
    (ScatterND(reduction="mul"), [SQUARE, A([[1], [1]]), [[2, 3], [5, 7]]], [[1, 2], [30, 84]]),
    (ArgMax(0, last=True), [[5, 1, 5]], 2),
    (ArgMax(0, smallest=True), [[5, 1, 1]], 1),
    (Hardmax(0), [[1, 5, 5]], [0, 1, 0]),
    (Trilu(diagonal=1), [SQUARE], [[0, 2], [0, 0]]),
    (Trilu(False), [SQUARE], [[1, 0], [3, 4]]),
    (Range(3, -2.0), [10], [10, 8, 6]),
]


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


def test_an_index_that_rounding_decides_is_not_judged():
    g = Sketch()
    case = g.case((g.input(2, 2) * 0.1).then(ArgMax(1)))
    [y] = expect(case, [A([[1, 1.0000001], [1, 2]], "float32")])
    assert y.bound.tolist() == [np.inf, 0]


def test_assign_replaces_its_slice_with_broadcast_values():
    x, outer_columns = np.array([[1, 2, 3], [4, 5, 6]]), Assign((1,), (0,), (3,), (2,))
    assert outer_columns.reference(x, np.array([[7], [8]])).tolist() == [[7, 2, 7], [8, 5, 8]]
    assert Assign().reference(x, np.array(9)).tolist() == [[9, 9, 9], [9, 9, 9]]
