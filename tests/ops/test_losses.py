"""The losses family, on values worked out on paper."""

import math
from math import log

import numpy as np
import pytest
from worked import right

from opparity.harness.judging.judge import error_shares
from opparity.ops.case import Case
from opparity.ops.losses import margin_losses, sample_losses
from opparity.ops.losses.ctc_loss import CtcLoss
from opparity.ops.losses.distance_losses import HuberLoss, L1Loss, MseLoss, SmoothL1Loss
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.losses.probability_losses import (
    BinaryCrossEntropy,
    BinaryCrossEntropyWithLogits,
    KlDiv,
)
from opparity.ops.losses.sample_losses import PoissonNllLoss
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.tensor import OutOfScope

DISTANCES_1_AND_4 = ([1, -1], [0, 3])


@pytest.mark.parametrize(
    ("op", "inputs", "loss"),
    [
        (L1Loss("none"), DISTANCES_1_AND_4, [1, 4]),
        (L1Loss("mean"), (2, 5), 3),
        (MseLoss("sum"), DISTANCES_1_AND_4, 17),
        (MseLoss("mean"), DISTANCES_1_AND_4, 8.5),
        (SmoothL1Loss("none", 2.0), DISTANCES_1_AND_4, [0.25, 3]),
        (SmoothL1Loss("none", 0.0), DISTANCES_1_AND_4, [1, 4]),
        (HuberLoss("none", 2.0), DISTANCES_1_AND_4, [0.5, 6]),
        (KlDiv("none"), ([-2, -3, -1], [1, 0, 0.5]), [2, 0, (1 - log(2)) / 2]),
        (KlDiv("mean"), ([[-2, -4]], [[1, 1]]), 3),
        (KlDiv("batchmean"), ([[-2, -4]], [[1, 1]]), 6),
        (KlDiv("sum", log_target=True), ([-2, -log(8)], [0, -log(2)]), 2 + log(2)),
        (BinaryCrossEntropy("none"), ([0.25, 0.25, 0.5], [1, 0, 0.3]), np.log([4, 4 / 3, 2])),
        (BinaryCrossEntropy("mean", weighted=True), ([0.5, 0.5], [1, 0], [1, 5]), 3 * log(2)),
        (BinaryCrossEntropyWithLogits("none"), ([log(3), 900], [0, 0]), [log(4), 900]),
        (
            BinaryCrossEntropyWithLogits("none", weighted=True, pos_weighted=True),
            ([0, 0], [1, 0], [2, 2], [5, 5]),
            [10 * log(2), 2 * log(2)],
        ),
    ],
)
def test_worked_examples(op, inputs, loss):
    assert op.reference(*(np.array(x, float) for x in inputs)) == pytest.approx(np.array(loss))


@pytest.mark.parametrize(
    ("op", "weight", "loss"),
    [
        (NllLoss("none"), None, [2, 3, 6]),
        (NllLoss("sum"), [1, 10], 83),
        (NllLoss("mean"), [1, 10], 83 / 21),
        (NllLoss("none", ignore_index=0), None, [2, 0, 6]),
        (NllLoss("mean", ignore_index=0), None, 4),
    ],
)
def test_nll_loss(op, weight, loss):
    values = [-np.array([[1.0, 2], [3, 4], [5, 6]]), np.array([1, 0, 1])]
    weights = [np.array(weight, float)] if weight else []
    assert op.reference(*values, *weights) == pytest.approx(np.array(loss))


def test_a_target_of_another_shape():
    assert Case.of(MseLoss("mean"), [(2, 3), (2, 4)]).invalid
    with pytest.raises(OutOfScope, match="broadcasts"):
        Case.of(MseLoss("mean"), [(2, 3), (3,)])


@pytest.mark.parametrize("seed", range(8))
def test_a_lone_sample_is_never_ignored(seed):
    case = Case.of(*NllLoss("mean", ignore_index=1).example(1, 2))
    assert make_data(case, "normal", seed)[1].tolist() == [0]


def exp_in_base_two(x):
    return np.exp2(x * np.float32(1 / log(2)))


@pytest.mark.parametrize(
    ("op", "inputs", "answer"),
    [
        (KlDiv("none", log_target=True), lambda v: (0 * v, -v), lambda v: -v * exp_in_base_two(-v)),
        (PoissonNllLoss("none"), lambda v: (v, 0 * v), exp_in_base_two),
    ],
)
def test_a_loss_may_take_its_exponential_in_base_two(op, inputs, answer):
    v = np.linspace(1, 60, 2000, dtype=np.float32)
    [expected] = expect(Case.of(op, [v.shape] * 2), inputs(v))
    assert 0.2 < error_shares(expected, answer(v)).max() <= 1


LOG3, SIGNS = math.log(3), np.array([1, -1])


HALVES = [[[math.log(0.5)] * 2]] * 3


WORKED = [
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
]


@pytest.mark.parametrize(("op", "inputs", "y"), WORKED, ids=[op.name for op, _, _ in WORKED])
def test_on_paper(op, inputs, y):
    np.testing.assert_allclose(right(op, *inputs), y, 1e-6)
