"""Cases as calls of PyTorch's functions. Importing a module registers its lowerings."""

from opparity.harness.dialects.torch import (  # noqa: F401
    convolution,
    elementwise,
    logic,
    losses,
    movement,
    normalisation,
    pooling,
    quantised,
    reduction,
    selection,
    signals,
    transformers,
    vectors,
    vision,
)
from opparity.harness.dialects.torch.builder import DIALECT

__all__ = ["DIALECT"]
