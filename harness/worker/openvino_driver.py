"""Compiles an ONNX model with OpenVINO, in float32."""

from __future__ import annotations

import importlib
import sys
from typing import Any, Callable

# Importing OpenVINO sends a usage event if it finds this package, as it may in a user's own build.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
openvino = importlib.import_module("openvino")
CORE = openvino.Core()


def versions() -> dict[str, str]:
    version, _, build_number = openvino.get_version().partition("-")
    return {"openvino": version, "build": build_number}


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    # The default is bfloat16 on processors that have it.
    config: dict[str, Any] = {"INFERENCE_PRECISION_HINT": "f32"}
    if settings["target"] == "CPU":
        # Pinning would put every worker's one thread on the same core.
        config.update(INFERENCE_NUM_THREADS=1, ENABLE_CPU_PINNING=False)
    model = CORE.read_model(constants["model"].tobytes())
    request = CORE.compile_model(model, settings["target"], config).create_infer_request()
    # By position: an input that reaches an output unchanged loses its name.
    return lambda feeds: request.infer(list(feeds.values())).to_tuple()
