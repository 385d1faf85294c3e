"""The channel_shuffle operator, on values worked out on paper."""

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.channel_shuffle import ChannelShuffle


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        (ChannelShuffle(2), ([[0, 1, 2, 3, 4, 5]],), [[0, 3, 1, 4, 2, 5]]),
        (ChannelShuffle(3), ([[0, 1, 2, 3, 4, 5]],), [[0, 2, 4, 1, 3, 5]]),
    ],
)
def test_worked_example(op, inputs, expected):
    np.testing.assert_allclose(right(op, *inputs), np.array(expected, float), 1e-7, strict=True)


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        (ChannelShuffle(4), [(1, 6)], "do not divide"),
    ],
)
def test_invalid_case(op, inputs, words):
    assert words in Case.of(op, inputs).invalid
