"""Runs a function of PyTorch calls eagerly."""

from __future__ import annotations

from typing import Any, Callable

import torch


def versions() -> dict[str, str]:
    return {"torch": str(torch.__version__), "kernels": torch.backends.cpu.get_cpu_capability()}


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    scope = {"torch": torch, "F": torch.nn.functional}
    exec(source, scope)
    # A GPU would otherwise convolve in TensorFloat-32.
    torch.backends.cudnn.allow_tf32 = False

    def run(feeds: dict[str, Any]) -> list[Any]:
        arrays = {**constants, **feeds}
        tensors = {name: torch.tensor(v, device=settings["target"]) for name, v in arrays.items()}
        with torch.no_grad():
            return [output.cpu().numpy() for output in scope["model"](**tensors)]

    return run
