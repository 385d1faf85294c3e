"""Runs an ONNX model in ONNX Runtime."""

from __future__ import annotations

from typing import Any, Callable

import onnxruntime

CPU, BUILT_IN = "CPUExecutionProvider", onnxruntime.get_available_providers()
# The last two are failures to copy a value between the CPU and the device.
FALLS_BACK = "assigned to the default CPU EP", "operator (Memcpy", "transformer_memcpy"


def versions() -> dict[str, str]:
    return {"onnxruntime": onnxruntime.__version__}


class NotOnDevice(Exception):
    pass


def build(
    source: str, constants: dict[str, Any], settings: dict[str, Any], options: Any = None
) -> Callable[..., Any]:
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = settings.get("threads", 1), 1
    if not settings.get("optimise", True):
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if "folder" in settings:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, settings["folder"])
    may_fall_back = "device" in settings and settings.get("fallback")
    if settings["target"] != CPU and not may_fall_back:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if "device" in settings:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if settings.get("device") == "cuda":
        onnxruntime.preload_dlls()  # CUDA's libraries may be wheels beside it
    model, providers = constants["model"].tobytes(), choose(settings["target"], options)
    try:
        session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=0)
    except Exception as refusal:
        is_strict = "device" in settings and not may_fall_back
        if is_strict and any(words in str(refusal) for words in FALLS_BACK):
            raise NotOnDevice("a node falls back to the CPU") from None
        raise

    def run(feeds: dict[str, Any]) -> Any:
        return session.run(None, feeds)

    if "device" in settings:
        parts = session.get_provider_graph_assignment_info()
        nodes = (node for part in parts if part.ep_name == CPU for node in part.get_nodes())
        vars(run)["on_host"] = [node.name or node.op_type for node in nodes]
        if not may_fall_back and all(part.ep_name == CPU for part in parts):
            raise NotOnDevice("the optimiser folds it away on the CPU")
    return run


def choose(provider: str, options: Any) -> list[str] | None:
    """The session's providers. One that is a plugin goes into the options instead."""
    if provider == "WebGpuExecutionProvider" and provider not in BUILT_IN:
        import onnxruntime_ep_webgpu

        if provider not in onnxruntime.get_available_providers():
            onnxruntime.set_default_logger_severity(3)  # a warning would stand in each crash
            library = onnxruntime_ep_webgpu.get_library_path()
            onnxruntime.register_execution_provider_library("webgpu", library)
        for device in (x for x in onnxruntime.get_ep_devices() if x.ep_name == provider):
            options.add_provider_for_devices([device], {})
            return None
        raise LookupError(f"{provider} finds no device")
    # ONNX Runtime would run on the CPU instead, and the results would not be the provider's.
    if provider not in BUILT_IN:
        raise LookupError(f"this build has no {provider}; it has {', '.join(BUILT_IN)}")
    return [provider]


def observe(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Any:
    """The log names the transformers. It lumps the small rules together, so nodes are compared."""
    import io
    import os
    import re
    import tempfile

    def fields(message: bytes, wanted: int) -> list[bytes]:
        """One field of a protobuf message: this environment has no onnx package."""
        found, stream = [], io.BytesIO(message)

        def number() -> int:
            (byte,) = stream.read(1)
            return byte if byte < 128 else byte - 128 + (number() << 7)

        while stream.tell() < len(message):
            field, kind = divmod(number(), 8)
            value = number() if kind in (0, 2) else 0
            content = stream.read({0: 0, 1: 8, 2: value, 5: 4}[kind])
            found += [content] * (field == wanted)
        return found

    def node_types(model: bytes) -> set[str]:
        (graph,) = fields(model, 7)
        names = (filter(None, fields(node, 7) + fields(node, 4)) for node in fields(graph, 1))
        return {b".".join(name).decode() for name in names}

    with tempfile.TemporaryFile() as log, tempfile.NamedTemporaryFile() as optimised:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.optimized_model_filepath = 1, optimised.name
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            run = build(source, constants, settings, options)
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        log.seek(0)
        text = log.read().decode(errors="replace")
        before, after = node_types(constants["model"].tobytes()), node_types(optimised.read())
    tried = re.findall(r"GraphTransformer (\S+) modified: (\d)", text)
    fired = [name for name, modified in tried if modified == "1"]
    fired += [f"makes {name}" for name in after - before]
    fired += [f"removes {name}" for name in before - after]
    return run, fired, [name for name, _ in tried]
