"""A Caffe layer's blobs: those in a caffemodel, and those that it has without one."""

import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from opparity.harness.basics.errors import BadInput
from opparity.harness.formats.prototxt.schema import blocks_of, real
from opparity.harness.formats.prototxt.syntax import Message
from opparity.harness.readers.caffe.entries import LayerEntry
from opparity.harness.readers.caffe.sources import merged
from opparity.ops.data import Random
from opparity.ops.tensor import Array, Shape

Field = descriptor_pb2.FieldDescriptorProto

MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Shape": {"dim": (1, "int64")},
    # Packed numbers are read as bytes, which NumPy takes at once.
    "Blob": {
        **{name: (at, "int64") for at, name in enumerate(("n", "c", "h", "w"), 1)},
        "floats": (5, "bytes"),
        "shape": (7, "Shape"),
        "doubles": (8, "bytes"),
    },
    "Layer": {"name": (1, "bytes"), "blobs": (7, "Blob")},
    "OldLayer": {"name": (4, "bytes"), "blobs": (6, "Blob")},
    "Net": {"layers": (2, "OldLayer"), "layer": (100, "Layer")},
}
"""A little of Caffe's schema, since the host has no Caffe."""

UNFILLED = {"Scale": 1.0, "Normalize": 1.0, "PReLU": 0.25, "Bias": 0.0}
"""The first blob of a layer that states no filler. In any other it is all zeros, and of no use."""


@functools.cache
def _net_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffemodel.proto")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            field = message.field.add(name=key, number=number, label=Field.LABEL_REPEATED)
            if kind in MESSAGES:
                field.type, field.type_name = Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = Field.TYPE_BYTES if kind == "bytes" else Field.TYPE_INT64
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Net"))


def blobs_by_layer(path: Path, data: bytes) -> list[tuple[str, list[Array]]]:
    try:
        net = _net_class().FromString(data)
        layers = [layer for layer in (*net.layers, *net.layer) if layer.name]
        found = [(x.name[-1].decode(errors="replace"), [*map(_array, x.blobs)]) for x in layers]
    except (DecodeError, ValueError):
        found = []
    if not found:
        raise BadInput(f"{path}: the file is truncated or damaged, or is no caffemodel")
    return found


def _array(blob: Any) -> Array:
    shape = blob.shape[-1].dim if blob.shape else [*blob.n, *blob.c, *blob.h, *blob.w]
    parts, dtype = (blob.doubles, "<f8") if blob.doubles else (blob.floats, "<f4")
    return np.frombuffer(b"".join(parts), dtype).astype(np.float32, copy=False).reshape(shape)


def shared_names(layer: Message) -> list[str]:
    """The names under which a layer shares its blobs. An empty name shares nothing."""
    values = (item.value for item in layer.all("param"))
    return [value.text("name") if isinstance(value, Message) else value for value in values]


def filled(
    entry: LayerEntry, shapes: Sequence[Shape], shared: Mapping[str, Array], rng: Random | None
) -> list[Array]:
    """A layer's blobs where the caffemodel has none; nothing if they cannot be meant so."""
    kind, names = entry.node.type, shared_names(entry.layer)
    block, written = merged(entry.layer, *blocks_of(kind)), entry.layer.all("blobs")
    blobs = []
    for at, shape in enumerate(shapes):
        is_bias = at or (kind == "Scale" and len(entry.node.reads) > 1)
        fillers = ["bias_filler"] if is_bias else ["weight_filler", "scale_filler", "filler"]
        filler = merged(block, *fillers)
        own = list(map(real, written[at].block.all("data"))) if at < len(written) else []
        blob: Array | None = shared.get(names[at]) if at < len(names) else None
        if blob is None and own:
            blob = np.array(own)
        elif blob is None and (filler.fields or is_bias or kind in UNFILLED):
            blob = _fill(filler, shape, 0 if filler.fields or is_bias else UNFILLED[kind], rng)
        elif blob is None and kind == "BatchNorm" and block.text("use_global_stats") == "false":
            blob = np.zeros(shape)
        if blob is None or blob.size != math.prod(shape):
            return []
        blobs.append(blob.astype(np.float32).reshape(shape))
    return blobs


def _fill(filler: Message, shape: Shape, value: float, rng: Random | None) -> Array | None:
    """A filler's blob. Any values of a usual scale stand for those of a random filler."""
    if filler.text("type") in ("", "constant"):
        return np.full(shape, [value, *map(real, filler.all("value"))][-1])
    if filler.text("type") == "bilinear" and len(shape) == 4:
        factor = math.ceil(shape[3] / 2)
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        rows, columns = (1 - np.abs(np.arange(n) / factor - centre) for n in shape[2:])
        return np.broadcast_to(np.outer(rows, columns), shape)
    return rng.standard_normal(shape) / math.sqrt(math.prod(shape[1:])) if rng else None
