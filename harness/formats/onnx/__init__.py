"""ONNX's names and rules."""

OPSET = 22
"""The opset of a trial that names none, and the oldest that has every form which is written."""
