"""An exported program as one graph."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.document import Document
from opparity.harness.readers.pytorch.exported import ProgramInput, read_program
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph, GraphInput
from opparity.ops.graphs.sketch import Sketch, Value, as_case, as_graph, constant, upstream
from opparity.ops.reshaping import Reshape


class Lacking(BadInput):
    """The program has nodes that the oracle cannot compute."""


@dataclass(frozen=True)
class Whole:
    case: Case
    inputs: list[ProgramInput]
    """One for each input of the case."""
    results: dict[int, int]
    """The case's output for each tensor of the result, by its position among the leaves."""
    mutated: dict[int, int]
    """The same for each input that the program changes."""
    detached: frozenset[str]
    """The graph's values through which no gradient flows back."""


def read_whole(data: bytes) -> Whole:
    """From the bytes of a .pt2 file. Raises `Lacking`."""
    document = Document(Path("the exported program"))
    program = read_program(document, io.BytesIO(data))
    if lacking := [node for node in document.skipped if node.computes]:
        causes = [node for node in lacking if not node.follows] or lacking
        lines = (f"\n  {node.type} at {node.name}: {node.reason}" for node in causes)
        raise Lacking(f"the oracle cannot compute the program:{''.join(lines)}")
    layers, names, sketch = document.wiring.layers, document.wiring.names, Sketch()
    operands = [GraphInput(x.tensor, x.kind != "input") for x in program.inputs]
    places = {x.value: at for at, x in enumerate(program.inputs)}
    for layer, sources in zip(layers, program.operands, strict=True):
        for at, array in layer.constants.items():
            if np.isfinite(array).all():
                operands[places[sources[at]]] = constant(array, layer.case.inputs[at].dtype)
    values = {name: sketch.operand(operands[at]) for name, at in places.items()}
    for layer, sources in zip(layers, program.operands, strict=True):
        made = sketch.inline(as_graph(layer.case), [values[name] for name in sources])
        values.update(zip((names[value] for value in layer.writes), made, strict=True))
    outputs: list[Value] = []
    for name in (*program.results.values(), *program.mutated.values()):
        # Each output of a graph is one of its own, and comes from a step.
        y = values[name]
        outputs.append(y.then(Reshape(y.shape)) if y in outputs else y.as_output())
    graph = sketch.graph(*outputs)
    steps = tuple(graph.steps[at] for at in upstream(graph, graph.outputs))
    return Whole(
        as_case(Graph(graph.operands, steps, graph.outputs)),
        program.inputs,
        {position: at for at, position in enumerate(program.results)},
        {index: at for at, index in enumerate(program.mutated, len(program.results))},
        frozenset(values[name].name for name in program.detached),
    )
