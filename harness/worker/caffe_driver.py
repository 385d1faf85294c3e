"""Loads a prototxt and its weights into pycaffe, on the CPU and in the TEST phase."""

from __future__ import annotations

import os
import signal
import tempfile
from typing import Any, Callable

os.environ.setdefault("GLOG_minloglevel", "2")
os.environ.setdefault("GLOG_log_prefix", "0")

import caffe
from caffe.proto import caffe_pb2

# Caffe refuses by aborting, and divides by zero on some invalid layers.
FORK_AFTER = (signal.SIGABRT, signal.SIGFPE)


def versions() -> dict[str, str]:
    return {"caffe": caffe.__version__}


def field(number: int, *parts: bytes) -> list[bytes]:
    """A length-delimited field. Python's protobuf would take the floats one by one."""
    head = bytearray()
    for value in (number << 3 | 2, sum(map(len, parts))):
        while value > 127:
            head.append(value & 127 | 128)
            value >>= 7
        head.append(value)
    return [bytes(head), *parts]


def caffemodel(constants: dict[str, Any], blobs: dict[str, list[str]]) -> list[bytes]:
    parts = []
    for layer, names in blobs.items():
        stored = [caffe_pb2.LayerParameter(name=layer).SerializeToString()]
        for name in names:
            shape = caffe_pb2.BlobShape(dim=constants[name].shape).SerializeToString()
            stored += field(7, *field(7, shape), *field(5, constants[name].tobytes()))
        parts += field(100, *stored)
    return parts


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    # Nameless files, because an abort would leave named ones behind.
    with tempfile.TemporaryFile() as model, tempfile.TemporaryFile() as weights:
        model.write(source.encode())
        weights.writelines(caffemodel(constants, settings["blobs"]))
        model.seek(0)
        weights.seek(0)
        net = caffe.Net(f"/dev/fd/{model.fileno()}", caffe.TEST)
        net.copy_from(f"/dev/fd/{weights.fileno()}")

    def run(feeds: dict[str, Any]) -> list[Any]:
        for name, value in feeds.items():
            net.blobs[name].data[...] = value
        net.forward()
        return [net.blobs[name].data.copy() for name in settings["outputs"]]

    return run
