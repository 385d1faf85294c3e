"""ONNX models, for every runtime that reads them."""

from opparity.harness.basics.modules import import_members
from opparity.harness.dialects.onnx.language import DIALECT

import_members(__name__)

__all__ = ["DIALECT"]
