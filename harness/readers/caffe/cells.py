"""Cutting a notebook's text into Python statements and the logs of the nets that Caffe built."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

from opparity.harness.readers.document import Document
from opparity.ops.tensor import Shape

STATEMENT = re.compile(r"(?:def |return\b|[\w.]++(?:, *\w++)*+ *=(?!=)|[\w.]++\()")
STRING_OR_COMMENT = re.compile(r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|#.*""")
BRACKET = re.compile(r"[][(){}]")
LOG = re.compile(r"[IWEF]\d{4} [\d:.]+ +\d+ [\w.]+:\d+\] (.*)")
TOP_SHAPE = re.compile(r"Top shape: ((?:\d{1,18} )*)\(")


@dataclass(frozen=True)
class Statement:
    line: int
    code: ast.stmt


@dataclass
class BuildLog:
    """The shapes that Caffe printed while it built one net: the inputs', then the layer's."""

    shapes: list[Shape] = field(default_factory=list)


def parse(source: str) -> ast.stmt | None:
    """The code's tree, or None for a line of prose or output that only looks like code."""
    # Without its indentation a function has no body, so its header gets an empty one.
    source += "\n pass" if source.startswith("def ") else ""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body[0]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def cells(document: Document) -> Iterator[Statement | BuildLog]:
    """Indentation is ignored, since a copy from a web page has lost it."""
    pending: list[str] = []
    depth = start = 0
    log: BuildLog | None = None
    for number, line in enumerate(map(str.strip, document.text.split("\n")), 1):
        if not pending and (said := LOG.match(line)):
            # The solver builds each net first; the second time, it is loaded to run.
            if said[1].startswith("Initializing solver"):
                log = BuildLog()
            elif log and (shape := TOP_SHAPE.match(said[1])):
                log.shapes.append(tuple(map(int, shape[1].split())))
            elif log and said[1].startswith("Network initialization done"):
                yield log
                log = None
        elif pending or STATEMENT.match(line):
            start = start if pending else number
            pending.append(line)
            for bracket in BRACKET.findall(STRING_OR_COMMENT.sub("", line)):
                depth += 1 if bracket in "([{" else -1
                if depth > document.limits.nesting:
                    document.limits.check("nesting", depth, f"{document.path}:{number}")
            if depth <= 0:
                source = "\n".join(pending)
                if code := parse(source):
                    yield Statement(start, code)
                elif source.startswith("_test_"):
                    raise document.error(start, "this call is not valid Python")
                pending, depth = [], 0
    if pending and re.search(r"\b_test_|\bL\.|^def ", pending[0]):
        raise document.error(start, "this statement is never closed; is the file truncated?")
