"""ONNX's names and rules."""
