"""ncnn's param format. Importing a module registers its lowerings."""

from opparity.harness.dialects.ncnn import (  # noqa: F401
    elementwise,
    linear,
    movement,
    normalisation,
    pooling,
    resizing,
    signals,
    vision,
)
from opparity.harness.dialects.ncnn.language import DIALECT

__all__ = ["DIALECT"]
