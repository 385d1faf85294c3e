"""ONNX's names and rules."""

OPSET = 22
"""The opset of a trial that names none. Any node that a lowering writes is in it."""
