"""Loads a prototxt and its weights into pycaffe, on the CPU and in the TEST phase."""

from __future__ import annotations

import os
import signal
import tempfile
from typing import Any, Callable

os.environ.setdefault("GLOG_minloglevel", "2")
os.environ.setdefault("GLOG_log_prefix", "0")

import caffe
import numpy as np
from caffe.proto import caffe_pb2
from google.protobuf import text_format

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


def load_net(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Any:
    # Nameless files, because an abort would leave named ones behind.
    with tempfile.TemporaryFile() as model:
        model.write(source.encode())
        model.seek(0)
        caffe.set_random_seed(0)  # for the fillers of layers that get no weights
        net = caffe.Net(f"/dev/fd/{model.fileno()}", caffe.TEST)
    own = [[constants["caffemodel"].data]] if "caffemodel" in constants else []
    for parts in [*own, caffemodel(constants, settings["blobs"])]:
        with tempfile.TemporaryFile() as weights:
            weights.writelines(parts)
            weights.seek(0)
            net.copy_from(f"/dev/fd/{weights.fileno()}")
    return net


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    if "has" in settings:  # only whether the text parses, and which of these layer types exist
        text_format.Parse(source, caffe_pb2.NetParameter())
        return lambda _: [np.isin(settings["has"], list(caffe.layer_type_list()))]
    net = load_net(source, constants, settings)

    def run(feeds: dict[str, Any]) -> list[Any]:
        for name, value in feeds.items():
            if name in settings.get("open", ()):
                net.blobs[name].reshape(*value.shape)
            net.blobs[name].data[...] = value
        net.forward()
        return [net.blobs[name].data.copy() for name in settings["outputs"]]

    return run


def differentiate(
    source: str, constants: dict[str, Any], settings: dict[str, Any]
) -> Callable[..., Any]:
    tops, holders = settings["outputs"], settings.get("holders", {})
    if 'type: "Embed"' in source:
        # Forced, Embed aborts for the sake of its indices. A loss reaches all weights too.
        loss = 'layer {{ type: "Power" bottom: "{0}" top: "{0}_loss" loss_weight: 1 }}'
        source += "\n".join(map(loss.format, tops))
        tops = [f"{top}_loss" for top in tops]
    if tops == settings["outputs"] or any(f'top: "{x}"' in source for x in settings["gradients"]):
        source = f"force_backward: true\n{source}"
    net = load_net(source, constants, settings)
    stored = {
        name: blob
        for layer, names in settings["blobs"].items()
        for name, blob in zip(names, net.params[layer])
    }

    def gradient(name: str, shape: list[int], passes: int) -> Any:
        """A pass overwrites the diff of a bottom, and adds to that of a weight."""
        parts = [net.blobs[name].diff] if name in net.blobs else []
        for key, is_transposed in holders.get(name, ()):
            parts.append((stored[key].diff.T if is_transposed else stored[key].diff) / passes)
        return sum((np.reshape(part, shape) for part in parts), np.zeros(shape)).astype(np.float32)

    def run(feeds: dict[str, Any]) -> Any:
        cotangents = [feeds.pop(name) for name in settings["cotangents"]]
        net.clear_param_diffs()
        for passes in (1, 2):
            for name, value in feeds.items():
                net.blobs[name].data[...] = value
            net.forward()
            for top, cotangent in zip(tops, cotangents):
                net.blobs[top].diff[...] = cotangent
            net.backward()
            yield [gradient(name, shape, passes) for name, shape in settings["gradients"].items()]

    return run
