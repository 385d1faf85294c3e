"""A whole ONNX file for a runtime to load, which `check` does not run."""

import numpy as np
import onnx
from onnx import helper

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Program
from opparity.harness.readers.document import Document
from opparity.harness.readers.onnx_model.graph import GraphWalk, parsed
from opparity.harness.readers.onnx_model.values import text, typed
from opparity.harness.verifying import onnx_bytes


def whole_program(document: Document) -> Program | None:
    """The model as a program. None if a layer is past a limit, or has external settings."""
    model = parsed(document)
    external = [tensor for tensor in onnx_bytes.tensors(model) if tensor.data_location]
    if any(tensor.data_type == tensor.INT64 and len(tensor.dims) < 2 for tensor in external):
        return None
    graph = model.graph
    message = _without_external_data(document, model) if external else document.path.read_bytes()
    walk = GraphWalk(document, model, runs_whole=True)
    try:
        walk.sizes.forecast(walk.nodes, {})
    except BadInput:
        return None
    is_open = (text(x.name) for x in graph.input if typed(x.type).known_shape is None)
    shapes = {name: walk.scope.values[name].known_shape for name in is_open}
    known = {name: shape for name, shape in shapes.items() if shape is not None}
    settings = {"shapes": known, "fallback": True}
    return Program("", {"model": np.frombuffer(message, np.uint8)}, settings=settings)


def _without_external_data(document: Document, model: onnx.ModelProto) -> bytes:
    """The model with external weights as inputs or zeros, so that no file is opened."""
    graph, inputs, total = model.graph, {x.name for x in model.graph.input}, 0
    for tensor in [tensor for tensor in graph.initializer if tensor.data_location]:
        if tensor.name not in inputs:
            fed = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            graph.input.append(fed)
        graph.initializer.remove(tensor)
    for tensor in (tensor for tensor in onnx_bytes.tensors(model) if tensor.data_location):
        try:
            length = onnx_bytes.length_of(tensor)
            document.limits.check("file_mb", (total := total + length) / 2**20, str(document.path))
            tensor.raw_data = bytes(length)
        except (ValueError, KeyError):
            raise BadInput(f"{document.path}: {text(tensor.name)} is damaged") from None
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model.SerializeToString()
