"""An ONNX model for people to read: as calls of `worker/onnx_helper.py`, and as ONNX's own text."""

import keyword
from collections.abc import Callable, Iterable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opparity.harness.dialects.calls import literal
from opparity.ops.tensor import STORAGE, Array

PRINTED_ELEMENTS = 256
"""A larger initializer is shown as an input."""


def as_code(serialized: Array, listed: Callable[[Array], str]) -> str:
    """The source of `onnx_model()`, which returns the same bytes."""
    model = onnx.load_model_from_string(serialized.tobytes())
    graph = model.graph
    lines = [
        f"opset={model.opset_import[0].version},",
        f"ir_version={model.ir_version},",
        *_argument("inputs", map(_value_info, graph.input)),
        *_argument("nodes", map(_node, graph.node)),
        *_argument("outputs", map(_value_info, graph.output)),
        *_argument("initializers", (_initializer(t, listed) for t in graph.initializer)),
    ]
    if domains := [each.domain for each in model.opset_import[1:]]:
        lines.append(f"domains={domains!r},")
    body = "".join(f"\n        {line}" for line in lines)
    return f"def onnx_model():\n    return make_model({body}\n    )"


def as_text(serialized: Array) -> str:
    """What `onnx.parser.parse_model` reads."""
    model = onnx.load_model_from_string(serialized.tobytes())
    for tensor in list(model.graph.initializer):
        if np.prod(tensor.dims) > PRINTED_ELEMENTS:
            model.graph.initializer.remove(tensor)
            value = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            model.graph.input.append(value)
    return str(onnx.printer.to_text(model))


def _argument(name: str, items: Iterable[str]) -> list[str]:
    lines = [f"    {item},".replace("\n", "\n        ") for item in items]
    return [f"{name}=[", *lines, "],"] if lines else [f"{name}=[],"]


def _initializer(tensor: onnx.TensorProto, listed: Callable[[Array], str]) -> str:
    array = numpy_helper.to_array(tensor)
    if array.dtype.name in STORAGE:
        packed = listed(np.frombuffer(tensor.raw_data, np.uint8))
        return f"from_array({packed}, {tensor.name!r}, {array.dtype.name!r}, {array.shape})"
    return f"from_array({listed(array)}, {tensor.name!r})"


def _value_info(value: onnx.ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    dims = tensor.shape.dim
    shape = [d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in dims]
    known = shape if tensor.HasField("shape") else None
    return f"make_value_info({value.name!r}, {dtype!r}, {known!r})"


def _node(node: onnx.NodeProto) -> str:
    kind = f"{node.domain}.{node.op_type}".lstrip(".")
    arguments = [repr(kind), repr(list(node.input)), repr(list(node.output))]
    for attribute in node.attribute:
        name, value = attribute.name, literal(_plain(helper.get_attribute_value(attribute)))
        is_word = name.isidentifier() and not keyword.iskeyword(name)
        arguments.append(f"{name}={value}" if is_word else f"**{{{name!r}: {value}}}")
    return f"make_node({', '.join(arguments)})"


def _plain(value: object) -> object:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, float):
        return float(str(np.float32(value)))
    return value.decode() if isinstance(value, bytes) else value
