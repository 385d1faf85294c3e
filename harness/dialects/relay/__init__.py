"""Cases as calls of Relay's operators."""

from opparity.harness.dialects.relay import (
    activations,
    arithmetic,
    convolution,
    losses,
    movement,
    normalisation,
    pooling,
    products,
    reductions,
    resizing,
)
from opparity.harness.dialects.relay.builder import DIALECT

__all__ = [
    "DIALECT",
    "activations",
    "arithmetic",
    "convolution",
    "losses",
    "movement",
    "normalisation",
    "pooling",
    "products",
    "reductions",
    "resizing",
]
