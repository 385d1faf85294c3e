"""Runs an ONNX model in ONNX Runtime."""

from __future__ import annotations

from typing import Any, Callable

import onnxruntime


def versions() -> dict[str, str]:
    return {"onnxruntime": onnxruntime.__version__}


def build(
    source: str, constants: dict[str, Any], settings: dict[str, Any], options: Any = None
) -> Callable[..., Any]:
    provider, available = settings["target"], onnxruntime.get_available_providers()
    # ONNX Runtime would run on the CPU instead, and the results would not be the provider's.
    if provider not in available:
        raise LookupError(f"this build has no {provider}; it has {', '.join(available)}")
    options = options or onnxruntime.SessionOptions()
    if provider != "CPUExecutionProvider":
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.intra_op_num_threads, options.inter_op_num_threads = settings.get("threads", 1), 1
    if not settings.get("optimise", True):
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if "folder" in settings:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, settings["folder"])
    model = constants["model"].tobytes()
    session = onnxruntime.InferenceSession(model, options, [provider], enable_fallback=0)
    return lambda feeds: session.run(None, feeds)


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
