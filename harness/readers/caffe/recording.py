"""Putting one layer into a document's ledger."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from opparity.harness.formats.prototxt.layer import Layer
from opparity.harness.formats.prototxt.meanings import meaning_of
from opparity.harness.formats.prototxt.syntax import Malformed, TooDeep
from opparity.harness.readers.document import Document, SourceNode
from opparity.ops.case import Case
from opparity.ops.tensor import Shape, Tensor

FIRST_ONLY = "the layer treats its other bottoms as it does the first, which alone is judged"


@contextlib.contextmanager
def malformed_is_bad_input(document: Document) -> Iterator[None]:
    try:
        yield
    except Malformed as problem:
        if isinstance(problem, TooDeep):
            limits = document.limits
            limits.check("nesting", limits.nesting + 1, f"{document.path}:{problem.line}")
        raise document.error(problem.line, str(problem)) from None


def record(
    document: Document,
    node: SourceNode,
    layer: Layer,
    declared: Sequence[Shape] = (),
    assumed: Sequence[str] = (),
) -> list[Shape]:
    """Add the layer's case, and return its tops' shapes; none if the case is invalid."""
    meaning = meaning_of(layer)
    shapes = [given.shape if isinstance(given, Tensor) else given for given in meaning.inputs]
    # Of a layer that shares its weights among several bottoms, the case is the first one's.
    reads = node.reads[:1] if meaning.shared else node.reads
    writes = node.writes[: len(Case.of(meaning.op, meaning.inputs).outputs)]
    case = document.add(
        dataclasses.replace(node, reads=reads, writes=writes),
        meaning.op,
        meaning.inputs,
        declared=declared,
        assumed=(*assumed, *meaning.assumed, *[FIRST_ONLY] * (reads != node.reads)),
        dialect="prototxt" if meaning.as_written else None,
        written=layer.written(shapes) if meaning.as_written else None,
    )
    document.wiring.add_untested(node.reads[len(reads) :], node.writes[len(writes) :])
    return meaning.top_shapes(layer, case)
