"""How a tensor of a dtype that NumPy lacks gets into a runtime's Python, and out of it."""

from collections.abc import Iterator

import onnx
from onnx import helper

from opparity.harness.formats.onnx.names import element_type
from opparity.ops.tensor import STORAGE

STORED_AS = {element_type(dtype): element_type(storage) for dtype, storage in STORAGE.items()}


def cast_at_the_edges(graph: onnx.GraphProto) -> None:
    """Lets the graph take and give such tensors in their storage, which holds every value."""
    stored = {tensor.name for tensor in graph.initializer}
    for x in (x for x in graph.input if x.name not in stored):
        if (own := x.type.tensor_type.elem_type) in STORED_AS:
            inner, x.type.tensor_type.elem_type = f"{x.name}_narrow", STORED_AS[own]
            for node in _nodes(graph):
                node.input[:] = [inner if name == x.name else name for name in node.input]
            # Saturating would lose an infinity.
            saturate = 0 if "FLOAT8" in onnx.TensorProto.DataType.Name(own) else None
            cast = helper.make_node("Cast", [x.name], [inner], to=own, saturate=saturate)
            graph.node.insert(0, cast)
    for at, y in enumerate(graph.output):
        if to := STORED_AS.get(y.type.tensor_type.elem_type):
            graph.node.append(helper.make_node("Cast", [y.name], [f"{y.name}_wide{at}"], to=to))
            y.name, y.type.tensor_type.elem_type = graph.node[-1].output[0], to


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        yield from (inner for a in node.attribute if a.HasField("g") for inner in _nodes(a.g))
