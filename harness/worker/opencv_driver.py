"""Runs a model in OpenCV's dnn module, with OpenCV's own engine and CPU kernels."""

from __future__ import annotations

import os
from typing import Any, Callable

# Either could hand the model to another engine than the default: ONNX Runtime, or OpenVINO.
for variable in ("OPENCV_FORCE_DNN_ENGINE", "OPENCV_DNN_BACKEND_DEFAULT"):
    os.environ.pop(variable, None)
os.environ["OPENCV_OPENCL_RUNTIME"] = "disabled"

import cv2  # noqa: E402


def versions() -> dict[str, str]:
    return {"opencv": cv2.__version__}


def read(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Any:
    os.chdir(settings.get("folder", "."))  # where it looks for the external data of a message
    return cv2.dnn.readNetFromONNX(constants["model"])


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    cv2.setNumThreads(settings.get("threads", 1))
    net = read(source, constants, settings)
    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
    if not settings.get("optimise", True):
        net.enableFusion(False)
    outputs = settings.get("outputs") or net.getUnconnectedOutLayersNames()

    def run(feeds: dict[str, Any]) -> list[Any]:
        for name, value in feeds.items():
            # A plain array of rank 3 would be taken for an image, with its last axis as channels.
            net.setInput(cv2.Mat(value, wrap_channels=False), name)
        return list(net.forward(outputs))

    return run
