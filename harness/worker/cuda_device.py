"""Names an NVIDIA GPU through its driver's own library, which every runtime on CUDA needs."""

from __future__ import annotations

import ctypes
from typing import Any


def library() -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise LookupError("this machine has no NVIDIA driver (libcuda.so.1)") from None


def find_device(settings: dict[str, Any]) -> tuple[str, str]:
    target = settings.get("target", "")
    if target.lower().startswith("cpu"):
        raise LookupError(f"--target names {target}")
    cuda, name = library(), ctypes.create_string_buffer(256)
    device, version = ctypes.c_int(), ctypes.c_int()
    number = int(target.partition(":")[2] or 0)
    if error := cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.pointer(device), number):
        raise LookupError(f"the NVIDIA driver finds no GPU {number} (CUDA error {error})")
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDriverGetVersion(ctypes.pointer(version))
    return name.value.decode(), f"CUDA {version.value // 1000}.{version.value % 1000 // 10}"


def wrap(driver: Any) -> None:
    driver.find_device = find_device
