"""ONNX's names and rules."""

from typing import Final

OPSET = 22
"""The opset of a trial that names none. Any node that a lowering writes is in it."""

CONTRIBUTED: Final = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""

UNOFFICIAL: Final = ("LayerNormalization", "SimplifiedLayerNormalization")
"""Those that it keeps in ONNX's domain instead, in the opsets that lack them."""
