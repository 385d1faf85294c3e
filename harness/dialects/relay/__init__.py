"""Cases as calls of Relay's operators. Importing a module registers its lowerings."""

from opparity.harness.dialects.relay import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    logic,
    losses,
    movement,
    normalisation,
    pooling,
    products,
    quantised,
    reductions,
    resizing,
    selection,
    signals,
    vision,
)
from opparity.harness.dialects.relay.builder import DIALECT

__all__ = ["DIALECT"]
