"""Runs an ncnn param text with its weights: in float32, in a given precision, or by its defaults.

Feeds and results have the Mat's batch count as their first axis.
"""

from __future__ import annotations

import functools
import itertools
import os
import signal
import tempfile
import weakref
from typing import Any, Callable

import ncnn
import numpy as np

FORK_AFTER = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGBUS)
# Some layers write past their buffers and return, which would spoil a later case.
FORK_FOR_EACH_REQUEST = True
NARROW = {
    "float16": ("fp16_packed", "fp16_storage", "fp16_arithmetic"),
    "bfloat16": ("bf16_packed", "bf16_storage"),
}
# Compiling shaders is most of a build on Vulkan, and keeping them all would fill the memory.
BUILDS, BUILDS_THAT_SHARE = itertools.count(), 200


class NotOnDevice(Exception):
    pass


def versions() -> dict[str, str]:
    return {"ncnn": ncnn.__version__}


def check(status: int, step: str) -> None:
    if status:
        raise RuntimeError(f"{step} returned {status}")


def to_mat(value: Any) -> Any:
    if len(value) > 1:
        return ncnn.Mat(value, batch_index=0)
    # The clone has the channel alignment that ncnn's kernels rely on.
    return ncnn.Mat(value[0]).clone()


def from_mat(mat: Any) -> Any:
    return mat.numpy(batch_index=0) if getattr(mat, "n", 1) > 1 else np.array(mat)[None]


@functools.lru_cache(1)
def shader_owner(generation: int) -> Any:
    """A net whose options point to its compiled shaders, so that a copy of them shares those."""
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.load_param_mem("7767517\n1 1\nInput x 0 1 x\n")
    net.load_model(os.devnull)
    return net


def build(source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Callable[..., Any]:
    net, on_vulkan = ncnn.Net(), "device" in settings
    if on_vulkan:
        owner = shader_owner(next(BUILDS) // BUILDS_THAT_SHARE)
        net.opt = owner.opt
        weakref.finalize(net, id, owner)  # it must outlive the net
    net.opt.num_threads = settings.get("threads", 1)
    keeps_defaults = settings.get("defaults") and "precision" not in settings
    for precision, options in () if keeps_defaults else NARROW.items():
        for option in options:
            setattr(net.opt, f"use_{option}", precision == settings.get("precision"))
    check(net.load_param_mem(source), "load_param")
    # Through a file, because load_model_mem drops the status.
    with tempfile.NamedTemporaryFile() as weights:
        weights.write(constants["weights"].tobytes())
        weights.flush()
        check(net.load_model(weights.name), "load_model")
    # Loading settles where each layer runs: one without a shader for its fields is replaced.
    on_host = [layer for layer in net.layers() if on_vulkan and not layer.support_vulkan]
    if on_host and not settings.get("fallback"):
        raise NotOnDevice(f"{on_host[0].type} would fall back to the CPU")

    def run(feeds: dict[str, Any]) -> list[Any]:
        results = []
        with net.create_extractor() as extractor:
            for name, value in feeds.items():
                check(extractor.input(name, to_mat(value)), "input")
            for output in settings["outputs"]:
                status, mat = extractor.extract(output["blob"])
                check(status, "extract")
                if mat.empty():
                    raise RuntimeError("extract returned an empty Mat")
                result = from_mat(mat)
                if "integers" in output:  # ncnn hands out int8, and sums of it, as float32
                    result = np.rint(result).astype(output["integers"])
                # Only a Mat of the foreseen layout stands for the tensor; any other is a finding.
                foreseen = list(result.shape) == output["layout"]
                results.append(result.reshape(output["shape"]) if foreseen else result)
        return results

    vars(run)["on_host"] = [layer.name for layer in on_host]
    return run
