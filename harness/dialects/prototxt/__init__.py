"""Cases as Caffe nets."""

from opparity.harness.dialects.prototxt import (
    activations,
    arithmetic,
    convolution,
    labels,
    losses,
    movement,
    normalisation,
    pooling,
    written,
)
from opparity.harness.dialects.prototxt.builder import DIALECT

__all__ = [
    "DIALECT",
    "activations",
    "arithmetic",
    "convolution",
    "labels",
    "losses",
    "movement",
    "normalisation",
    "pooling",
    "written",
]
