"""Packages whose modules fill a table as they are imported."""

import importlib
import pkgutil


def import_members(package: str) -> None:
    """Import each of its modules, so that there is no list of them to keep."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
