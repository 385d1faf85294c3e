"""Runs a model in OpenCV's dnn module, with OpenCV's own engine and CPU kernels."""

from __future__ import annotations

import os
import re
from typing import Any, Callable

# Either could hand the model to another engine than the default: ONNX Runtime, or OpenVINO.
for variable in ("OPENCV_FORCE_DNN_ENGINE", "OPENCV_DNN_BACKEND_DEFAULT"):
    os.environ.pop(variable, None)
os.environ["OPENCV_OPENCL_RUNTIME"] = "disabled"

import cv2  # noqa: E402
import numpy as np  # noqa: E402


def versions() -> dict[str, str]:
    return {"opencv": cv2.__version__}


def varint(value: int) -> bytes:
    return bytes([value & 127 | 128]) + varint(value >> 7) if value > 127 else bytes([value])


def field(number: int, *parts: bytes) -> bytes:
    """A length-delimited field of a caffemodel. OpenCV comes without Caffe's Python classes."""
    return b"".join([varint(number << 3 | 2), varint(sum(map(len, parts))), *parts])


def blob(value: Any) -> bytes:
    """As Caffe saves it. That states no shape for a blob without axes, and OpenCV loads none."""
    shape = [field(7, field(1, *map(varint, value.shape)))] if value.ndim else []
    return field(7, *shape, field(5, value.tobytes()))


def from_caffe(text: str, weights: bytes = b"") -> Any:
    return cv2.dnn.readNetFromCaffe(*(np.frombuffer(x, np.uint8) for x in (text.encode(), weights)))


def has_layer(kind: str) -> bool:
    """The importer takes any type, and looks for it only when the layer is needed."""
    try:
        from_caffe(f'input: "x" layer {{ type: "{kind}" bottom: "x" top: "y" }}').getLayer(1)
    except cv2.error as failure:
        return "Can't create layer" not in str(failure)
    return True


def read_caffe(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Any:
    """`forward` takes names of layers, not of blobs, so each output gets a layer that is idle."""
    is_old = re.search(r"^layers\b", source, re.MULTILINE)
    head = "layers { type: DROPOUT" if is_old else 'layer { type: "Identity"'
    for at, name in enumerate(settings["outputs"]):
        bottom = "".join(f"\\{byte:03o}" for byte in name.encode())
        source += f'\n{head} name: "opparity:{at}" bottom: "{bottom}" top: "opparity:{at}" }}'
    if "caffemodel" in constants:
        return from_caffe(source, constants["caffemodel"])
    layers = (
        field(100, field(1, layer.encode()), *(blob(constants[name]) for name in names))
        for layer, names in settings["blobs"].items()
    )
    return from_caffe(source, b"".join(layers))


def in_rank(value: Any, rank: int) -> Any:
    """OpenCV 4 has no rank below 2: it holds a vector as a column, and a number as 1 x 1."""
    is_padded = value.shape[rank:] == (1,) * (2 - rank)
    return value.reshape(value.shape[:rank]) if is_padded else value


def read(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Any:
    if "model" not in constants:
        return read_caffe(source, constants, settings)
    os.chdir(settings.get("folder", "."))  # where it looks for the external data of a message
    # The importer swallows a node's error and gives an empty net, which then tells no cause.
    errors: list[str] = []
    cv2.redirectError(lambda status, function, text, *place: errors.append(f"{function}: {text}"))
    net = cv2.dnn.readNetFromONNX(constants["model"])
    cv2.redirectError(None)
    if errors and net.empty():
        raise ValueError(errors[0])
    return net


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    if "has" in settings:  # only whether a prototxt is imported, and which layer types exist
        from_caffe(source.replace("BatchNorm", "Identity"))  # which may write to its absent blobs
        return lambda _: [np.array([*map(has_layer, settings["has"])])]
    cv2.setNumThreads(settings.get("threads", 1))
    net = read(source, constants, settings)
    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
    if not settings.get("optimise", True):
        net.enableFusion(False)
    outputs = settings.get("outputs") or net.getUnconnectedOutLayersNames()
    if "model" not in constants:
        outputs = [f"opparity:{at}" for at in range(len(outputs))]

    def run(feeds: dict[str, Any]) -> list[Any]:
        for name, value in feeds.items():
            # A plain array of rank 3 would be taken for an image, with its last axis as channels.
            net.setInput(cv2.Mat(value, wrap_channels=False), name)
        results = list(net.forward(outputs))
        return [*map(in_rank, results, settings["ranks"])] if "ranks" in settings else results

    return run
