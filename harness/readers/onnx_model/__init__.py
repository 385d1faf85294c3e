"""ONNX models. A binary file has no lines, so a node's `line` is its position, counted from 1."""

import re

from opparity.harness.readers.document import Document, Format

MODEL_START = re.compile(rb"\x08[\x01-\x40]([\x12\x1a\x22\x28\x32\x3a\x42\x72]|\Z)")
"""A ModelProto's IR version, then the tag of another of its fields."""


def recognises(document: Document) -> bool:
    with document.path.open("rb") as file:
        return bool(MODEL_START.match(file.read(3)))


def read(document: Document) -> None:
    # Importing onnx takes longer than reading most text documents.
    from opparity.harness.readers.onnx_model.flow import FlowWalk
    from opparity.harness.readers.onnx_model.graph import parsed

    FlowWalk(document, parsed(document)).run()


ONNX = Format("ONNX models", recognises, read, order=0, dialect="onnx")
FORMATS = [ONNX]
