"""Compiles an ONNX model with OpenVINO, in float32 unless the settings name a precision."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any, Callable

# Importing OpenVINO sends a usage event if it finds this package, as it may in a user's own build.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
openvino = importlib.import_module("openvino")
CORE = openvino.Core()
HINTS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


def versions() -> dict[str, str]:
    version, _, build_number = openvino.get_version().partition("-")
    return {"openvino": version, "build": build_number}


def compiled(model: Any, settings: dict[str, Any]) -> Any:
    target = settings["target"]
    # The default is bfloat16 on processors that have it.
    hint = HINTS[settings.get("precision", "float32")]
    config: dict[str, Any] = {"INFERENCE_PRECISION_HINT": hint}
    if target == "CPU":
        # Pinning would put every worker's one thread on the same core.
        config.update(INFERENCE_NUM_THREADS=settings.get("threads", 1), ENABLE_CPU_PINNING=False)
        # By default, the floats that meet int8 weights in a product are quantised too.
        config.update(DYNAMIC_QUANTIZATION_GROUP_SIZE=0)
    executable = CORE.compile_model(model, target, config)
    # It passes over a hint that the processor cannot follow, and takes its default.
    is_bfloat16 = executable.get_property("INFERENCE_PRECISION_HINT") == openvino.Type.bf16
    if hint == "bf16" and not is_bfloat16:
        raise TypeError("this device cannot compute in bfloat16")
    if hint == "f16" and is_bfloat16:
        return CORE.compile_model(model, target, {**config, "INFERENCE_PRECISION_HINT": "f32"})
    return executable


def runner(executable: Any) -> Callable[..., Any]:
    request = executable.create_infer_request()
    # By position: an input that reaches an output unchanged loses its name.
    return lambda feeds: request.infer(list(feeds.values())).to_tuple()


def read(constants: dict[str, Any], settings: dict[str, Any]) -> Any:
    os.chdir(settings.get("folder", "."))  # where it looks for the external data of a message
    return CORE.read_model(constants["model"].tobytes())


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    return runner(compiled(read(constants, settings), settings))


def observe(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Any:
    """What each layer that stands for several nodes took in, as in `Convolution takes Relu`."""
    model = read(constants, settings)
    types = {op.get_friendly_name(): op.get_type_name() for op in model.get_ops()}
    executable, fired = compiled(model, settings), []
    for layer in executable.get_runtime_model().get_ops():
        info = layer.get_rt_info()
        names = set(info["originalLayersNames"].astype(str).split(","))
        nodes = [types[name] for name in names if types.get(name, "Constant") != "Constant"]
        if len(nodes) > 1:
            kind = info["layerType"].astype(str)
            fired += [f"{kind} takes {node}" for node in nodes if node != kind]
    return runner(executable), fired, []
