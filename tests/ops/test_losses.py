from math import log

import numpy as np
import pytest

from opparity.harness.judging.judge import error_shares
from opparity.ops.case import Case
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
