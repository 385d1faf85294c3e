"""The norms family, on values worked out on paper."""

import numpy as np
import pytest
from worked import right

from opparity.ops.norms.lrn import Lrn
from opparity.ops.norms.per_sample import GroupNorm, InstanceNorm, LayerNorm, Normalize
from opparity.ops.norms.rms_norm import RmsNorm

BARE = {"scale": False, "bias": False}


@pytest.mark.parametrize(
    ("op", "inputs", "result"),
    [
        # 0 and 6 have mean 3 and variance 9, so with epsilon 16 the deviation is 5.
        (InstanceNorm(epsilon=16.0), [[[[0, 6], [1, 1]]], [5, 9], [1, 2]], [[[-2, 4], [2, 2]]]),
        (LayerNorm(1, epsilon=16.0, bias=False), [[[0, 6]], [5, 10]], [[-3, 6]]),
        (LayerNorm(0, epsilon=16.0, **BARE), [[[0], [6]]], [[-0.6], [0.6]]),
        (
            GroupNorm(2, epsilon=16.0, scale=False),
            [[[0, 6, 7, 7]], [0, 1, 2, 3]],
            [[-0.6, 1.6, 2, 3]],
        ),
        (Normalize((1,)), [[[3, -4], [0, 0]]], [[0.6, -0.8], [0, 0]]),
        (Normalize((0,), 1.0, 10.0), [[3, -4]], [0.3, -0.4]),
        (Normalize((0,), epsilon=75.0, guard="add"), [[3, -4]], [0.3, -0.4]),
    ],
)
def test_worked_examples(op, inputs, result):
    y = right(op, *inputs)
    assert y.shape == np.shape(result)
    assert y == pytest.approx(np.array(result), rel=1e-6)


@pytest.mark.parametrize(
    ("op", "bases"),
    [
        (Lrn(3, 3.0, 1.0, 2.0), [7, 16, 15]),
        (Lrn(2, 2.0, 1.0), [6, 14, 10]),
        (Lrn(2, 2.0, 1.0, favours="before"), [2, 6, 14]),
    ],
)
def test_lrn_across_channels(op, bases):
    assert right(op, [[[1], [2], [3]]]).ravel() == pytest.approx(np.divide([1, 2, 3], bases))


def test_lrn_within_a_channel_divides_alpha_by_the_area():
    y = right(Lrn(3, 9.0, 0.5, 4.0, "within"), [[[[1, 2, 1]]]])
    assert y.ravel() == pytest.approx([1 / 3, 2 / 10**0.5, 1 / 3])


WORKED = [
    (RmsNorm(0, epsilon=3.5), [[3, 4], [1, 2]], [0.75, 2]),
]


@pytest.mark.parametrize(("op", "inputs", "wanted"), WORKED, ids=[row[0].name for row in WORKED])
def test_the_reference_gives_what_was_worked_out(op, inputs, wanted):
    np.testing.assert_allclose(right(op, *inputs), wanted, rtol=1e-6)
