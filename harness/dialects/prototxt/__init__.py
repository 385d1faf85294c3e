"""Cases as Caffe nets. Importing a module registers its lowerings."""

from opparity.harness.dialects.prototxt import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    lacking,
    losses,
    movement,
    normalisation,
    pooling,
    written,
)
from opparity.harness.dialects.prototxt.builder import DIALECT

__all__ = ["DIALECT"]
