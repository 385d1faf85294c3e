"""ncnn's param format. Importing a module registers its lowerings."""

from opparity.harness.dialects.ncnn import (  # noqa: F401
    elementwise,
    functions,
    linear,
    movement,
    normalisation,
    pooling,
    quantised,
    resizing,
    signals,
    transformers,
    vision,
)
from opparity.harness.dialects.ncnn.language import DIALECT

__all__ = ["DIALECT"]
