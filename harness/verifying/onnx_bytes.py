"""An ONNX file's weights, and its message in a form that gives the same values in every run."""

import copy
import math
import os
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
from opparity.harness.readers.onnx_model.values import MOST_CHANNELS, SMALL, text
from opparity.ops.tensor import Array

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


class Weights:
    """A model's stored tensors. Large external ones stay in their files, and are mapped from there.

    The other external ones move into the model, since shapes and settings may rest on them.
    """

    def __init__(self, document: Document, model: onnx.ModelProto) -> None:
        path, total, size = document.path, 0, document.path.stat().st_size
        large = [t for t in model.graph.initializer if t.data_location and _is_large(t)]
        self.files: dict[Path, None] = {}
        """Those of the external data, in the order of first use."""
        self._places: dict[str, tuple[Path, int, int]] = {}
        stay = set(map(id, large))
        for tensor in [tensor for tensor in tensors(model) if tensor.data_location]:
            file, _, length = place = _place_of(tensor, path)
            self.files[file] = None
            document.limits.check("external_mb", (total := total + length) / 2**20, str(path))
            if id(tensor) in stay:
                self._places[tensor.name] = place
            elif (size := size + length) > LARGEST_MESSAGE:
                raise BadInput(f"{path}: without its graph's large weights it is past ONNX's 2 GB")
            else:
                tensor.CopyFrom(_holding(tensor, place))
        folder = os.path.commonpath([f.parent for f in self.files]) if large else ""
        names = {file: os.path.relpath(file, folder) for file, _, _ in self._places.values()}
        self.settings = {"folder": folder, "files": [*names.values()]} if large else {}
        """Where a runtime finds the files. It is told only of places that were checked."""
        for tensor in large:
            file, offset, length = self._places[tensor.name]
            del tensor.external_data[:]
            for key, value in {"location": names[file], "offset": offset, "length": length}.items():
                tensor.external_data.add(key=key, value=str(value))

    def whole(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        """The tensor with its data in it."""
        return _holding(tensor, self._places[tensor.name]) if tensor.data_location else tensor

    def array(self, tensor: onnx.TensorProto) -> Array:
        """The tensor's elements. A mapped array takes memory only while it is held."""
        if tensor.data_location:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            file, offset, length = self._places[tensor.name]
            if length == math.prod(tensor.dims) * dtype.itemsize:
                return np.asarray(np.memmap(file, dtype, "r", offset, tuple(tensor.dims)))
        return numpy_helper.to_array(self.whole(tensor))


def _is_large(tensor: onnx.TensorProto) -> bool:
    most = MOST_CHANNELS if len(tensor.dims) == 1 else SMALL
    return math.prod(tensor.dims) > most and tensor.data_type != tensor.STRING


def _place_of(tensor: onnx.TensorProto, model: Path) -> tuple[Path, int, int]:
    """The file, offset and length of a tensor's external data. Raises `BadInput`."""
    stated = {entry.key: text(entry.value) for entry in tensor.external_data}
    place = f"{model}: the external data of {text(tensor.name)}"
    try:
        file = _beside(model, stated.get("location", ""), place)
        offset, length = int(stated.get("offset", 0)), int(stated.get("length", length_of(tensor)))
        with file.open("rb") as data:
            if not 0 <= offset <= offset + length <= data.seek(0, os.SEEK_END):
                raise BadInput(f"{place} lies past the end of {file}; is that file truncated?")
        if length != length_of(tensor):
            raise ValueError(f"its shape takes {length_of(tensor)} bytes, not {length}")
    except OSError as failure:
        raise BadInput(f"{place}: {failure.filename}: {failure.strerror}") from None
    except (ValueError, RuntimeError, KeyError) as problem:
        raise BadInput(f"{place} is described wrongly: {problem}") from None
    return file, offset, length


def _holding(tensor: onnx.TensorProto, place: tuple[Path, int, int]) -> onnx.TensorProto:
    (file, offset, length), name, kind = place, text(tensor.name), tensor.data_type
    data = np.fromfile(file, np.uint8, length, offset=offset).tobytes()
    return onnx.TensorProto(name=name, dims=tensor.dims, data_type=kind, raw_data=data)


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
    nodes = (inner for node in model.graph.node for inner in nested(node))
    return [node for node in nodes if text(node.op_type).startswith(kinds)]


def frozen(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose random nodes give fixed values by their seeds, so that runs can be compared."""
    if not random_nodes(model) or (opset := opsets_of(model).get("", 1)) < 11:
        return model
    graphs = [(model := copy.copy(model)).graph]
    for graph in graphs:
        for at, node in reversed(list(enumerate(graph.node))):
            graphs += subgraphs(node)
            if text(node.op_type).startswith("Random"):
                for step in reversed(_drawn(node, opset)):
                    graph.node.insert(at + 1, step)
                del graph.node[at]
    return model


def _drawn(node: onnx.NodeProto, opset: int) -> list[onnx.NodeProto]:
    """Nodes that fill a random node's shape, known only at run time, from one fixed vector."""
    stated = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    nodes, rng = list[onnx.NodeProto](), np.random.default_rng(abs(hash(stated.get("seed", 0))))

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
