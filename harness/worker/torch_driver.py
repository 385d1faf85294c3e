"""Runs a function of PyTorch calls, eagerly or through `torch.compile`."""

from __future__ import annotations

import ctypes
import sys
from pathlib import Path
from typing import Any, Callable

import torch


def versions() -> dict[str, str]:
    return {"torch": str(torch.__version__), "kernels": torch.backends.cpu.get_cpu_capability()}


class NotCompiled(Exception):
    pass


class NotOnDevice(Exception):
    pass


def compiled(scope: dict[str, Any], extents: dict[str, list[Any]]) -> Any:
    """Whole or not at all: PyTorch would run what it cannot trace eagerly, and not say so."""
    # conda-forge's build has SLEEF as a library of its own, which the generated code does not link.
    for library in Path(sys.prefix, "lib").glob("libsleef.so"):
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    # Made anew each time, since PyTorch limits the compilations of one function's code.
    exec("def traced(**inputs): return model(**inputs), torch.compiler.is_compiling()", scope)
    function = torch.compile(scope["traced"], fullgraph=True, dynamic=None if extents else False)
    # A backward pass that reuses the saved tensors' memory cannot run twice.
    torch._functorch.config.donated_buffer = False

    def model(**inputs: Any) -> Any:
        for name, shape in extents.items():
            axes = [axis for axis, extent in enumerate(shape) if isinstance(extent, str)]
            torch._dynamo.maybe_mark_dynamic(inputs[name], axes)
        outputs, was_compiled = function(**inputs)
        if not was_compiled:
            raise NotCompiled("torch.compile fell back to eager mode")
        return outputs

    return model


def load_model(source: str, settings: dict[str, Any]) -> Any:
    scope = {"torch": torch, "F": torch.nn.functional, "DEVICE": torch.device(settings["target"])}
    exec(source, scope)
    if "device" not in settings:  # only that has an allowance for TensorFloat-32
        torch.backends.cudnn.allow_tf32 = False
    return compiled(scope, settings.get("open", {})) if settings.get("compile") else scope["model"]


def laid_out(tensor: Any, dtype: str, order: list[int]) -> Any:
    """In a dtype that NumPy may lack, with its axes in this order in memory."""
    options = {"dtype": getattr(torch, dtype), "device": tensor.device}
    return torch.empty_permuted(tensor.shape, order, **options).copy_(tensor)


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    model = load_model(source, settings)

    def run(feeds: dict[str, Any]) -> list[Any]:
        arrays = {**constants, **feeds}
        tensors = {name: torch.tensor(v, device=settings["target"]) for name, v in arrays.items()}
        for name, form in settings.get("tensors", {}).items():
            tensors[name] = laid_out(tensors[name], *form)
        if "tensors" in settings:
            torch.manual_seed(0)  # a user's program may draw random numbers
        with torch.no_grad():
            outputs = list(model(**tensors))
        if "device" in settings and all(y.is_cpu for y in outputs):
            raise NotOnDevice("its results were made on the CPU")
        return [(y.float() if y.dtype == torch.bfloat16 else y).cpu().numpy() for y in outputs]

    return run


def differentiate(
    source: str, constants: dict[str, Any], settings: dict[str, Any]
) -> Callable[..., Any]:
    model = load_model(source, settings)

    def passes(feeds: dict[str, Any], trained: list[str]) -> Any:
        arrays = {**constants, **feeds}
        tensors = {name: torch.tensor(v, device=settings["target"]) for name, v in arrays.items()}
        cotangents = [tensors.pop(name, None) for name in settings["cotangents"]]
        for name in trained:
            tensors[name].requires_grad_()
        # Clones, because a leaf may not be overwritten in place.
        outputs = model(**{name: tensor.clone() for name, tensor in tensors.items()})
        pairs = [(y, dy) for y, dy in zip(outputs, cotangents) if y.requires_grad]
        if not pairs:
            raise RuntimeError("the outputs are not differentiable")
        leaves = [tensors[name] for name in settings["gradients"]]
        for count in (1, 2):
            torch.autograd.backward(*zip(*pairs), retain_graph=True)
            sums = [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]
            yield [(total / count).cpu().numpy() for total in sums]

    def run(feeds: dict[str, Any]) -> Any:
        trained = list(settings["gradients"])
        try:
            return iter(list(passes(feeds, trained)))
        except RuntimeError:
            # It refuses outright to differentiate some targets and statistics.
            if not settings["optional"]:
                raise
            needed = [x for x in trained if x not in settings["optional"]]
            return iter(list(passes(feeds, needed)))

    return run
