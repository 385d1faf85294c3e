"""Imports an ONNX model into TVM Relax, and optimises and compiles it as the quick start does."""

from __future__ import annotations

from collections import deque
from typing import Any, Callable

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
from tvm_ffi import structural_equal, structural_hash

RECENT: deque[tuple[tuple[int, str], Any, Any]] = deque(maxlen=2)
"""Most spellings of a case come to the same module, and compiling it takes most of the time."""


def versions() -> dict[str, str]:
    return {"tvm": tvm.__version__, "onnx": onnx.__version__}


def compiled(module: Any, target: Any, device: Any) -> Any:
    key = structural_hash(module), str(target)
    for known, earlier, main in RECENT:
        if known == key and structural_equal(earlier, module):
            return main
    main = relax.VirtualMachine(tvm.compile(module, target), device)["main"]
    RECENT.append((key, module, main))
    return main


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    model = onnx.load_model_from_string(constants["model"].tobytes())
    if "folder" in settings:
        onnx.load_external_data_for_model(model, settings["folder"])
    stored = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in stored]
    target = tvm.target.Target(settings["target"])
    device = tvm.device(target.get_target_device_type())
    module = from_onnx(model, settings.get("shapes"))
    # For a CPU, tvm.compile alone only lowers: it folds no constants and fuses nothing.
    if settings.get("optimise", True):
        with target:
            module = relax.get_pipeline("zero")(module)
    main = compiled(module, target, device)

    def run(feeds: dict[str, Any]) -> list[Any]:
        result = main(*(tvm.runtime.tensor(feeds[name], device) for name in names))
        outputs = [result] if len(model.graph.output) == 1 else result
        return [output.numpy() for output in outputs]

    return run


def observe(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Any:
    """A pass has fired if it changed the module's structural hash."""
    RECENT.clear()
    started: list[tuple[int | None, int]] = []
    passes: list[tuple[str, bool]] = []

    class Watcher:
        def run_before_pass(self, module: Any, info: Any) -> None:
            is_graph = any(isinstance(f, relax.Function) for f in module.functions.values())
            started.append((structural_hash(module) if is_graph else None, len(passes)))

        def run_after_pass(self, module: Any, info: Any) -> None:
            before, count = started.pop()
            # Neither the passes on kernels count, nor the sequences that only hold others.
            if before is not None and count == len(passes):
                passes.append((str(info.name), structural_hash(module) != before))

    with tvm.transform.PassContext(instruments=[tvm.instrument.pass_instrument(Watcher)()]):
        run = build(source, constants, settings)
    return run, [name for name, fired in passes if fired], [name for name, _ in passes]


def differentiate(
    source: str, constants: dict[str, Any], settings: dict[str, Any]
) -> Callable[..., Any]:
    """Relax differentiates a scalar, so the model sums its outputs times their cotangents."""
    model = onnx.load_model_from_string(constants["model"].tobytes())
    graph, make_node = model.graph, onnx.helper.make_node
    terms: list[str] = []
    for y, dy in zip(graph.output, settings["cotangents"]):
        if dy:
            shape, dtype = settings["cotangent_types"][dy]
            kind = onnx.TensorProto.DOUBLE if dtype == "float64" else onnx.TensorProto.FLOAT
            graph.input.append(onnx.helper.make_tensor_value_info(dy, kind, shape))
            graph.node.append(make_node("Mul", [y.name, dy], [f"{dy}_product"]))
            graph.node.append(make_node("ReduceSum", [f"{dy}_product"], [f"{dy}_sum"], keepdims=0))
            if terms:
                graph.node.append(make_node("Add", [terms[-1], f"{dy}_sum"], [f"{dy}_total"]))
            terms.append(graph.node[-1].output[0])
    del graph.output[:]
    graph.output.append(onnx.helper.make_tensor_value_info(terms[-1], kind, []))
    names = [value.name for value in graph.input]
    target = tvm.target.Target(settings["target"])
    device = tvm.device(target.get_target_device_type())
    module = from_onnx(model)
    if not any(a.name == "training_mode" and a.i for node in graph.node for a in node.attribute):
        # Or else a batch norm would take the batch's statistics.
        module = relax.transform.DecomposeOpsForInference()(module)
    module = relax.transform.DecomposeOpsForTraining()(module)
    read = [name for name in settings["gradients"] if name in names]
    trained = [module["main"].params[names.index(name)] for name in read]
    adjoint = relax.transform.Gradient("main", trained)(module)["main_adjoint"]
    module = tvm.IRModule({"main": adjoint.with_attr("global_symbol", "main")})
    if settings.get("optimise", True):
        with target:
            module = relax.get_pipeline("zero")(module)
    main = compiled(module, target, device)

    def run(feeds: dict[str, Any]) -> Any:
        for _ in range(2):
            _, gradients = main(*(tvm.runtime.tensor(feeds[name], device) for name in names))
            found = {name: gradient.numpy() for name, gradient in zip(read, gradients)}
            yield [found.get(x, np.zeros(s, np.float32)) for x, s in settings["gradients"].items()]

    return run
