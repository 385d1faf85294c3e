"""ONNX models, for every runtime that reads them."""

import importlib
import pkgutil

from opparity.harness.dialects.onnx.language import DIALECT

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["DIALECT"]
