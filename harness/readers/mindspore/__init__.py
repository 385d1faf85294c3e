"""MindSpore's IR dumps, and snippets of MindSpore code."""

from opparity.harness.readers.document import Format
from opparity.harness.readers.mindspore import (
    arithmetic_layers,
    dump,
    movement_layers,
    snippets,
    window_layers,
)

__all__ = ["FORMATS", "arithmetic_layers", "movement_layers", "window_layers"]

FORMATS = [
    Format("a MindSpore IR dump", dump.recognises, dump.read, 10, "mindspore"),
    Format("MindSpore source code", snippets.recognises, snippets.read, 40, "mindspore"),
]
