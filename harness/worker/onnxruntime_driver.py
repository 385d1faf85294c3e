"""Runs an ONNX model in ONNX Runtime."""

from __future__ import annotations

from typing import Any, Callable

import onnxruntime


def versions() -> dict[str, str]:
    return {"onnxruntime": onnxruntime.__version__}


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    provider, available = settings["target"], onnxruntime.get_available_providers()
    # ONNX Runtime would run on the CPU instead, and the results would not be the provider's.
    if provider not in available:
        raise LookupError(f"this build has no {provider}; it has {', '.join(available)}")
    options = onnxruntime.SessionOptions()
    if provider != "CPUExecutionProvider":
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    if not settings.get("optimise", True):
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = constants["model"].tobytes()
    session = onnxruntime.InferenceSession(model, options, [provider], enable_fallback=0)
    return lambda feeds: session.run(None, feeds)
