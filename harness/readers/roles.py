"""Which of a model's inputs are indices or masks, and so hold only small integers."""

from collections.abc import Iterator, Sequence

import numpy as np

from opparity.harness.readers.wiring import WiredLayer, Wiring
from opparity.ops.case import Origin
from opparity.ops.graphs.graph import Graph
from opparity.ops.movement import Movement
from opparity.ops.quantised.quantize import Affine
from opparity.ops.tensor import Array
from opparity.ops.unary.cast import Cast


def is_mask(name: str) -> bool:
    """Nothing but its name tells."""
    return "mask" in name.lower()


def index_range(layer: WiredLayer, at: int) -> tuple[Array | int, Array | int] | None:
    case = layer.case
    if isinstance(case.op, Graph) and not case.inputs[at].is_float:
        return _range_in_graph(case.op, at)
    return None if case.invalid else case.op.index_ranges(case.inputs).get(at)


def _range_in_graph(graph: Graph, at: int) -> tuple[int, int] | None:
    """Steps may move the indices first, and join them with those of other axes."""
    marks = {graph.inputs[at]: np.ones(graph.operands[at].tensor.shape, np.int64)}
    for step in (step for step in graph.leaves if marks.keys() & step.inputs):
        case = step.case
        given = [marks.get(x, np.zeros(graph.tensors[x].shape, np.int64)) for x in step.inputs]
        for position, ends in case.op.index_ranges(case.inputs).items():
            if (own := given[position] == 1).any():
                low, high = (np.broadcast_to(end, own.shape)[own] for end in ends)
                return int(low.min()), int(high.min())
        if isinstance(case.op, Movement | Cast) and not case.outputs[0].is_float:
            marks.update(zip(step.outputs, case.reference(given), strict=True))
    return None


def uses_of(value: int, layers: Sequence[WiredLayer]) -> Iterator[tuple[WiredLayer, int]]:
    """The layers that compute with an input, and its position there, past those that move it."""
    carriers = {value}
    for layer in layers:
        for at in (at for at, read in enumerate(layer.reads) if read in carriers):
            if isinstance(layer.case.op, (Movement, Cast)) and not index_range(layer, at):
                carriers.update(layer.writes)
            else:
                yield layer, at


def on_constants(wiring: Wiring) -> Iterator[WiredLayer]:
    """The layers that compute on stored values alone, unless these are large integers."""
    known: set[int | None] = {None}
    # The other readers also take an input whose source they do not know for a stored one.
    for layer in (each for each in wiring.layers if each.case.origins[0].dialect == "onnx"):
        whole = (x for x in layer.constants.values() if x.dtype.kind in "iu")
        is_small = all(abs(1.0 * x).max(initial=0) <= 2**16 for x in whole)
        if known.issuperset(layer.reads) and is_small and not isinstance(layer.case.op, Affine):
            known.update(layer.writes)
            yield layer


def on_small_integers(wiring: Wiring) -> Iterator[Origin]:
    """The layers that see only such inputs or constants, and integers computed from them."""
    layers = [each for each in wiring.layers if not all(t.is_float for t in each.case.inputs)]
    written, small = {value for layer in wiring.layers for value in layer.writes}, set[int]()
    for layer in on_constants(wiring):
        small.update(layer.writes)
        yield from layer.case.origins
    for layer in (each for each in layers if not any(t.is_float for t in each.case.inputs)):
        reads = set(filter(None, layer.reads))
        for value in reads - written - small:
            is_index = any(index_range(*use) for use in uses_of(value, layers))
            if is_index or is_mask(wiring.names[value]):
                small.add(value)
        if reads and reads <= small:
            small.update(layer.writes)
            yield from layer.case.origins
