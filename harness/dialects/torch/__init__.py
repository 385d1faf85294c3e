"""Cases as calls of PyTorch's functions."""

from opparity.harness.dialects.torch import (
    convolution,
    elementwise,
    losses,
    movement,
    normalisation,
    pooling,
    reduction,
)
from opparity.harness.dialects.torch.builder import DIALECT

__all__ = [
    "DIALECT",
    "convolution",
    "elementwise",
    "losses",
    "movement",
    "normalisation",
    "pooling",
    "reduction",
]
