"""The linear family, on values worked out on paper."""

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.linear.distances import CosineSimilarity, PairwiseDistance, Pdist
from opparity.ops.linear.einsum import Einsum
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.linear.weighted_sums import Bilinear, ConvTbc, EmbeddingBag
from opparity.ops.norms.per_sample import LayerNorm
from opparity.ops.tensor import OutOfScope

X = [[1, -2], [3, -4]]


@pytest.mark.parametrize(
    ("op", "inputs", "result"),
    [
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


def test_the_quick_size_keeps_the_features_and_fits_the_weights_to_them():
    dense = Case.of(InnerProduct(), [(16, 32, 14, 14), (10, 6272), (10,)]).shrunk()
    assert [t.shape for t in dense.inputs] == [(2, 32, 6, 6), (10, 1152), (10,)]
    norm = Case.of(*LayerNorm(2).example(8, 197, 768)).shrunk()
    assert [t.shape for t in norm.inputs] == [(2, 5, 768), (768,), (768,)]


WORKED = [
    (PairwiseDistance(2.0, 1.0), [[[2, 4]], [[0, 1]]], [5]),
    (Pdist(1.0), [[[0, 0], [1, 1], [5, 0]]], [2, 5, 5]),
    (CosineSimilarity(), [[[3, 4], [0, 0]], [[1, 0], [1, 1]]], [0.6, 0]),
    (Bilinear(), [[[1, 2]], [[3, 4]], [[[0, 1], [10, 0]]], [100]], [[164]]),
    (EmbeddingBag(), [np.array([[0, 2, 2]]), [[3], [100], [6]]], [[5]]),
    (ConvTbc(1), [[[[1]], [[2]]], [[[10]], [[1]]], [100]], [[[101]], [[112]], [[120]]]),
]


@pytest.mark.parametrize(("op", "inputs", "y"), WORKED, ids=[op.name for op, _, _ in WORKED])
def test_on_paper(op, inputs, y):
    np.testing.assert_allclose(right(op, *inputs), y, 1e-6)


SQUARE = [[1, 2], [3, 4]]


MORE_WORKED = [
    (Einsum("ii"), [SQUARE], 5),
    (Einsum("ji, j"), [SQUARE, [1, 10]], [31, 42]),
]


@pytest.mark.parametrize(
    ("op", "inputs", "wanted"), MORE_WORKED, ids=[row[0].name for row in MORE_WORKED]
)
def test_the_reference_gives_what_was_worked_out(op, inputs, wanted):
    np.testing.assert_allclose(right(op, *inputs), wanted, rtol=1e-6)


@pytest.mark.parametrize("equation", ["ij,jk->ii", "ij,jk->x", "ij", "i.j,jk", "ij,ik->", "ijk,jk"])
def test_an_equation_that_does_not_fit_is_out_of_scope(equation):
    with pytest.raises(OutOfScope):
        Case.of(Einsum(equation), [(2, 3), (3, 4)])
