"""Cases as calls of Relay's operators."""

from opparity.harness.dialects.relay import convolution
from opparity.harness.dialects.relay.builder import DIALECT

__all__ = ["DIALECT", "convolution"]
