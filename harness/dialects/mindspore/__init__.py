"""Cases as calls of MindSpore's primitives and functions."""

from opparity.harness.dialects.mindspore import (
    convolution,
    elementwise,
    losses,
    movement,
    normalisation,
    pooling,
)
from opparity.harness.dialects.mindspore.builder import DIALECT

__all__ = [
    "DIALECT",
    "convolution",
    "elementwise",
    "losses",
    "movement",
    "normalisation",
    "pooling",
]
