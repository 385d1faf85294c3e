"""MindSpore's IR dumps, and snippets of MindSpore code."""

from opparity.harness.readers.document import Reader
from opparity.harness.readers.mindspore import (
    arithmetic_layers,
    dump,
    movement_layers,
    snippets,
    window_layers,
)

__all__ = ["READERS", "arithmetic_layers", "movement_layers", "window_layers"]

READERS = [
    Reader("a MindSpore IR dump", dump.recognises, dump.read, order=10),
    Reader("MindSpore source code", snippets.recognises, snippets.read, order=40),
]
