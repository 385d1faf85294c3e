"""Runs a function of MindSpore's primitives on the CPU, eagerly or as a compiled graph."""

from __future__ import annotations

import functools
import hashlib
import linecache
import os
import signal
import sys
import tempfile
import types
from typing import Any, Callable, Iterator

import mindspore as ms

# The import takes seconds and starts no device, so a crash needs only a new fork.
FORK_AFTER = (signal.SIGABRT, signal.SIGFPE, signal.SIGSEGV, signal.SIGBUS)


def versions() -> dict[str, str]:
    return {"mindspore": ms.__version__}


@functools.lru_cache(maxsize=None)
def start(target: str, threads: int) -> None:
    if target == "avx2":
        # oneDNN reads it at its first kernel.
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    elif target != "native":
        raise ValueError(f"the target is native or avx2, not {target!r}")
    # A failed compile writes rank_0/ into the working folder. Nothing can be made in a deleted one.
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
    ms.set_device("CPU")
    ms.device_context.cpu.op_tuning.threads_num(threads)
    # Otherwise a kernel's error surfaces in a later call, which may belong to another case.
    ms.runtime.launch_blocking()


def load_model(source: str) -> Any:
    """The graph compiler reads a function's source through its module and file name."""
    name = f"case_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    module = sys.modules[name] = types.ModuleType(name)
    # Absolute, since the working folder is deleted.
    path = f"/{name}.py"
    vars(module).update(__file__=path, ms=ms, ops=ms.ops, nn=ms.nn)
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    exec(compile(source, path, "exec"), vars(module))
    return module.model


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    start(settings["target"], settings.get("threads", 1))
    model = load_model(source)
    if settings["graph"]:
        model = ms.jit(model)
    # Kept from run to run, since a graph is compiled again for each new Parameter.
    parameters: dict[str, Any] = {}

    def run(feeds: dict[str, Any]) -> list[Any]:
        tensors = {name: ms.Tensor(array) for name, array in {**constants, **feeds}.items()}
        for name in settings["parameters"]:
            if name in parameters:
                parameters[name].set_data(tensors[name])
            else:
                parameters[name] = ms.Parameter(tensors[name], name=name)
        tensors.update(parameters)
        outputs = model(*(tensors[name] for name in settings["arguments"]))
        return [output.asnumpy() for output in outputs]

    return run


def differentiate(
    source: str, constants: dict[str, Any], settings: dict[str, Any]
) -> Callable[..., Any]:
    """Its gradients are results, which do not accumulate."""
    names, cotangents = settings["arguments"], [dy for dy in settings["cotangents"] if dy]
    terms = [f"(y[{at}] * {dy}).sum()" for at, dy in enumerate(settings["cotangents"]) if dy]
    positions = tuple(map(names.index, settings["gradients"]))
    every = ", ".join([*names, *cotangents])
    source = source.replace("def model(", "def forward(", 1) + (
        f"def loss({every}):\n"
        f"    y = forward({', '.join(names)})\n"
        f"    return {' + '.join(terms)}\n"
        f"def model({every}):\n"
        f"    gradients = ms.grad(loss, {positions})({every})\n"
        f"    return {'gradients' if len(positions) > 1 else '[gradients]'}\n"
    )
    plain = set(settings["gradients"])
    parameters = [name for name in settings["parameters"] if name not in plain]
    arguments = [*names, *cotangents]
    settings = {**settings, "arguments": arguments, "parameters": parameters}
    run = build(source, constants, settings)

    def passes(feeds: dict[str, Any]) -> Iterator[list[Any]]:
        nonlocal run
        first, second = ([dx.copy() for dx in run(feeds)] for _ in range(2))
        # A graph whose second call differs stays wrong on other data, and in the end hangs.
        if any(a.tobytes() != b.tobytes() for a, b in zip(first, second)):
            run = build(source, constants, settings)
        return iter((first, second))

    return passes
