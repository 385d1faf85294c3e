"""Imports an ONNX model into TVM Relax, and compiles it with the default pipeline."""

from __future__ import annotations

from typing import Any, Callable

import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx


def versions() -> dict[str, str]:
    return {"tvm": tvm.__version__, "onnx": onnx.__version__}


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    model = onnx.load_model_from_string(constants["model"].tobytes())
    names = [value.name for value in model.graph.input]
    target = tvm.target.Target(settings["target"])
    device = tvm.device(target.get_target_device_type())
    main = relax.VirtualMachine(tvm.compile(from_onnx(model), target), device)["main"]

    def run(feeds: dict[str, Any]) -> list[Any]:
        result = main(*(tvm.runtime.tensor(feeds[name], device) for name in names))
        outputs = [result] if len(model.graph.output) == 1 else result
        return [output.numpy() for output in outputs]

    return run
