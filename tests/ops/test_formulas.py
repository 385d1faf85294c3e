"""The distances, losses and rarer layers of PyTorch's list, on values worked out on paper."""

import math

import numpy as np
import pytest
from worked import right

from opparity.ops.linear.distances import CosineSimilarity, PairwiseDistance, Pdist
from opparity.ops.linear.weighted_sums import Bilinear, ConvTbc, EmbeddingBag
from opparity.ops.losses import margin_losses, sample_losses
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.spatial.fractional_pool import FractionalMaxPool

LOG3, SIGNS = math.log(3), np.array([1, -1])
HALVES = [[[math.log(0.5)] * 2]] * 3

WORKED = [
    (PairwiseDistance(2.0, 1.0), [[[2, 4]], [[0, 1]]], [5]),
    (Pdist(1.0), [[[0, 0], [1, 1], [5, 0]]], [2, 5, 5]),
    (CosineSimilarity(), [[[3, 4], [0, 0]], [[1, 0], [1, 1]]], [0.6, 0]),
    (sample_losses.SoftMarginLoss("none"), [[LOG3] * 2, [1, -1]], [math.log(4 / 3), math.log(4)]),
    (sample_losses.MultilabelSoftMarginLoss("sum"), [[[LOG3] * 2], [[1, 0]]], math.log(16 / 3) / 2),
    (
        sample_losses.PoissonNllLoss("none", True),
        [[0, 0], [1, 2]],
        [1, math.log(8 * math.pi**0.5) - 1],
    ),
    (margin_losses.MarginRankingLoss("none", 0.5), [[3, 3], [1, 1], [1, -1]], [0, 2.5]),
    (margin_losses.HingeEmbeddingLoss("none"), [[0.25, 0.25], SIGNS], [0.25, 0.75]),
    (
        margin_losses.CosineEmbeddingLoss("none", 0.5),
        [[[3, 4]] * 2, [[1, 0]] * 2, SIGNS],
        [0.4, 0.1],
    ),
    (margin_losses.TripletMarginLoss("mean", swap=True), [[[0]], [[3]], [[5]]], 2),
    (margin_losses.MultiMarginLoss("sum", p=2), [[[1, 2, 5]], np.array([1])], 16 / 3),
    (margin_losses.MultilabelMarginLoss("sum"), [[[1, 2, 4, 8]], np.array([[3, 0, -1, 1]])], 1.5),
    # Six of the eight paths spell one label, and only "1, blank, 1" spells it twice.
    (CtcLoss("sum", (3,), (1,)), [HALVES, np.array([[1]])], -math.log(6 / 8)),
    (CtcLoss("mean", (3,), (2,)), [HALVES, np.array([[1, 1]])], math.log(8) / 2),
    (FractionalMaxPool((1, 1), (1, 3)), [[[[[1, 2, 3, 4]]]], [[[0.5, 0.5]]]], [[[[1, 3, 4]]]]),
    (Bilinear(), [[[1, 2]], [[3, 4]], [[[0, 1], [10, 0]]], [100]], [[164]]),
    (EmbeddingBag(), [np.array([[0, 2, 2]]), [[3], [100], [6]]], [[5]]),
    (ConvTbc(1), [[[[1]], [[2]]], [[[10]], [[1]]], [100]], [[[101]], [[112]], [[120]]]),
]


@pytest.mark.parametrize(("op", "inputs", "y"), WORKED, ids=[op.name for op, _, _ in WORKED])
def test_on_paper(op, inputs, y):
    np.testing.assert_allclose(right(op, *inputs), y, 1e-6)
