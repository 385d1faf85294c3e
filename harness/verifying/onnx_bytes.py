"""An ONNX file as one message that gives the same values in every run."""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.document import Document
from opparity.harness.readers.onnx_model.constants import RANDOM
from opparity.harness.readers.onnx_model.order import nested, opsets_of, subgraphs
from opparity.harness.readers.onnx_model.values import text

LARGEST_MESSAGE = 2**31 - 2**24
"""Protobuf's limit, less room for the outputs that are added."""
NOISE = 65537
"""How many random values are drawn. A prime, so that no tensor's rows repeat."""


def tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    owners = (*model.graph.node, *(node for each in model.functions for node in each.node))
    nodes = [inner for node in owners for inner in nested(node)]
    for graph in (model.graph, *(graph for node in nodes for graph in subgraphs(node))):
        yield from graph.initializer
        yield from (part for t in graph.sparse_initializer for part in (t.values, t.indices))
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        sparse = (attribute.sparse_tensor, *attribute.sparse_tensors)
        yield from (attribute.t, *attribute.tensors)
        yield from (part for t in sparse for part in (t.values, t.indices))


def take_in_external_data(document: Document, model: onnx.ModelProto) -> bool:
    """Moves external data into the model, so that no runtime opens a file. True if it had any."""
    path, total = document.path, document.path.stat().st_size
    external = [tensor for tensor in tensors(model) if tensor.data_location]
    for tensor in external:
        stated = {entry.key: text(entry.value) for entry in tensor.external_data}
        place = f"{path}: the external data of {text(tensor.name)}"
        try:
            file = _beside(path, stated.get("location", ""), place)
            size, offset = file.stat().st_size, int(stated.get("offset", 0))
            length = int(stated["length"]) if "length" in stated else length_of(tensor)
            if not 0 <= offset <= offset + length <= size:
                raise BadInput(f"{place} lies past the end of {file}; is that file truncated?")
            document.limits.check("file_mb", (total := total + length) / 2**20, str(path))
            if total > LARGEST_MESSAGE:
                raise BadInput(f"{path}: verify takes a model of up to 2 GB with its external data")
            with file.open("rb") as data:
                data.seek(offset)
                tensor.raw_data = data.read(length)
        except OSError as failure:
            raise BadInput(f"{place}: {failure.filename}: {failure.strerror}") from None
        except (ValueError, RuntimeError, KeyError) as problem:
            raise BadInput(f"{place} is described wrongly: {problem}") from None
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return bool(external)


def length_of(tensor: onnx.TensorProto) -> int:
    """A tensor's length in bytes. The types of fewer than eight bits are packed."""
    packed = re.fullmatch(r"(?:U?INT|FLOAT)([246])(?:E.*)?", tensor.DataType.Name(tensor.data_type))
    itemsize = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return -(-math.prod(tensor.dims) * (int(packed[1]) if packed else 8 * itemsize) // 8)


def _beside(model: Path, location: str, place: str) -> Path:
    """The data file, if it lies in the model's folder or, as in a hub's cache, is linked so."""
    file, parts = (model.parent / location).resolve(), PurePath(location)
    is_inside = file.is_relative_to(model.parent.resolve()) or file.parent == model.resolve().parent
    if parts.is_absolute() or ".." in parts.parts or not is_inside:
        raise BadInput(f"{place} is outside the model's folder, and is not read: {location}")
    if not file.is_file():
        raise BadInput(f"{place} is missing: there is no file {model.parent / location}")
    return file


def random_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    kinds = tuple(kind for kind in RANDOM if kind != "Dropout")
    return [node for node in model.graph.node if text(node.op_type).startswith(kinds)]


def frozen(model: onnx.ModelProto, seed: int) -> onnx.ModelProto:
    """A copy whose random nodes give fixed values, so that runs can be compared."""
    copy, rng = onnx.ModelProto(), np.random.default_rng(seed)
    copy.CopyFrom(model)
    opset, random = opsets_of(model).get("", 1), random_nodes(model)
    del copy.graph.node[:]
    for node in model.graph.node:
        is_random = any(node == each for each in random)
        if is_random and node.op_type.startswith("Random") and opset >= 11:
            copy.graph.node.extend(_drawn(node, opset, rng))
            continue
        copy.graph.node.append(node)
        if is_random and all(attribute.name != "seed" for attribute in node.attribute):
            copy.graph.node[-1].attribute.append(helper.make_attribute("seed", float(seed + 1)))
    return copy


def _drawn(node: onnx.NodeProto, opset: int, rng: np.random.Generator) -> list[onnx.NodeProto]:
    """Nodes that fill a random node's shape, known only at run time, from one fixed vector."""
    stated = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    nodes: list[onnx.NodeProto] = []

    def add(kind: str, *inputs: str, **attributes: object) -> str:
        name = f"{node.output[0]}/frozen{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [name], None, None, None, None, **attributes))
        return name

    def constant(value: object, dtype: str = "int64") -> str:
        return add("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    if "Normal" in node.op_type:
        noise = rng.normal(stated.get("mean", 0), stated.get("scale", 1), NOISE)
    else:
        noise = rng.uniform(stated.get("low", 0), stated.get("high", 1), NOISE)
    shape = add("Shape", node.input[0]) if node.input else constant(stated["shape"])
    places = add("Range", constant(0), add("ReduceProd", shape, keepdims=0), constant(1))
    flat = add("Gather", constant(noise, "float32"), add("Mod", places, constant(NOISE)))
    y = add("Reshape", flat, shape)
    if "dtype" in stated:
        add("Cast", y, to=stated["dtype"])
    elif node.input and opset >= 15:
        add("CastLike", y, node.input[0])
    nodes[-1].output[0] = node.output[0]
    return nodes
