"""A whole ONNX file for a runtime to load, which `check` does not run."""

import numpy as np
from onnx import helper

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Program
from opparity.harness.readers.document import Document
from opparity.harness.readers.onnx_model.graph import Walk, parsed
from opparity.harness.readers.onnx_model.values import text, typed
from opparity.harness.verifying import onnx_bytes


def whole_program(document: Document) -> Program | None:
    """None where it would take the runtime past a limit, or needs a file of external data."""
    model = parsed(document)
    graph, message = model.graph, document.path.read_bytes()
    if external := [tensor for tensor in graph.initializer if tensor.data_location]:
        # No file that a model names is opened, so these weights become inputs.
        inputs = {x.name for x in graph.input}
        for tensor in external:
            graph.initializer.remove(tensor)
            if tensor.name not in inputs:
                fed = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                graph.input.append(fed)
        message = model.SerializeToString()
    if any(tensor.data_location for tensor in onnx_bytes.tensors(model)):
        return None
    walk = Walk(document, model, runs_whole=True)
    try:
        walk.sizes.forecast(walk.nodes, {})
    except BadInput:
        return None
    is_open = (text(x.name) for x in graph.input if typed(x.type).known_shape is None)
    shapes = {name: walk.scope.values[name].known_shape for name in is_open}
    settings = {"shapes": {name: shape for name, shape in shapes.items() if shape is not None}}
    return Program("", {"model": np.frombuffer(message, np.uint8)}, settings=settings)
