"""Putting one layer into a document's ledger."""

import contextlib
from collections.abc import Iterator, Sequence

from opparity.harness.formats.prototxt.layer import Layer
from opparity.harness.formats.prototxt.meanings import meaning_of
from opparity.harness.formats.prototxt.syntax import Malformed, TooDeep
from opparity.harness.readers.document import Document, Node
from opparity.ops.tensor import Shape, Tensor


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
    node: Node,
    layer: Layer,
    declared: Sequence[Shape] = (),
    assumed: Sequence[str] = (),
) -> list[Shape]:
    """Add the layer's case, and return its tops' shapes; none if the case is invalid."""
    meaning = meaning_of(layer)
    shapes = [given.shape if isinstance(given, Tensor) else given for given in meaning.inputs]
    case = document.add(
        node,
        meaning.op,
        meaning.inputs,
        declared=declared,
        assumed=(*assumed, *meaning.assumed),
        dialect="prototxt" if meaning.as_written else None,
        written=layer.written(shapes) if meaning.as_written else None,
    )
    return meaning.top_shapes(layer, case)
