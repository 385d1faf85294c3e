"""Cases as MindSpore's primitives and functions. Importing a module registers its lowerings."""

from opparity.harness.dialects.mindspore import (  # noqa: F401
    convolution,
    elementwise,
    logic,
    losses,
    movement,
    normalisation,
    pooling,
    selection,
    signals,
    vectors,
    vision,
)
from opparity.harness.dialects.mindspore.builder import DIALECT

__all__ = ["DIALECT"]
