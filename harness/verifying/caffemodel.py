"""The blobs in a caffemodel. The host has no Caffe, so a little of its schema is here."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from opparity.harness.basics.errors import BadInput
from opparity.ops.tensor import Array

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


def blobs_by_layer(path: Path, data: bytes) -> dict[str, list[Array]]:
    try:
        net = _net_class().FromString(data)
        layers = [layer for layer in (*net.layers, *net.layer) if layer.name]
        found = {x.name[-1].decode(errors="replace"): list(map(_array, x.blobs)) for x in layers}
    except (DecodeError, ValueError):
        found = {}
    if not found:
        raise BadInput(f"{path}: the file is truncated or damaged, or is no caffemodel")
    return found


def _array(blob: Any) -> Array:
    shape = blob.shape[-1].dim if blob.shape else [*blob.n, *blob.c, *blob.h, *blob.w]
    parts, dtype = (blob.doubles, "<f8") if blob.doubles else (blob.floats, "<f4")
    return np.frombuffer(b"".join(parts), dtype).astype(np.float32, copy=False).reshape(shape)
