"""The devices that Vulkan lists. As a program, it prints them as JSON."""

from __future__ import annotations

import ctypes
import json
import struct
from typing import Any

API_1_2 = 1 << 22 | 2 << 12
PROPERTIES, DRIVER_PROPERTIES = 1000059001, 1000196000
GPUS = (2, 1, 3)
"""The types of device that are hardware, as runtimes prefer them: discrete, integrated, virtual."""


def listed() -> list[dict[str, Any]]:
    """The preferred one comes first. Raises `OSError` without Vulkan's loader."""
    vulkan = ctypes.CDLL("libvulkan.so.1")
    application = structure("IPPIPII", 0, 0, 0, 0, 0, 0, API_1_2)
    request = structure("IPIP", 1, 0, 0, ctypes.addressof(application))
    instance, count, handles = ctypes.c_void_p(), ctypes.c_uint32(16), (ctypes.c_void_p * 16)()
    if vulkan.vkCreateInstance(request, None, ctypes.byref(instance)):
        return []
    failed = vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0
    found = []
    for handle in [] if failed else handles[: count.value]:
        driver = structure("I", DRIVER_PROPERTIES)
        device = structure("IP", PROPERTIES, ctypes.addressof(driver))
        vulkan.vkGetPhysicalDeviceProperties2(ctypes.c_void_p(handle), device)
        *_, kind, name = struct.unpack_from("IP5I256s", device)
        texts = name, *struct.unpack_from("IPI256s256s", driver)[3:]
        name, *words = (text.split(b"\0")[0].decode() for text in texts)
        rank = GPUS.index(kind) if kind in GPUS else len(GPUS)
        found.append((rank, {"device": name, "driver": " ".join(words), "is_gpu": kind in GPUS}))
    vulkan.vkDestroyInstance(instance, None)
    return [device for _, device in sorted(found, key=lambda pair: pair[0])]


def structure(layout: str, *fields: int) -> Any:
    """One of Vulkan's structures: its first fields, and zeros for the rest."""
    return ctypes.create_string_buffer(struct.pack(layout, *fields), 1024)


def wrap(driver: Any) -> None:
    def find_device(settings: dict[str, Any]) -> tuple[str, str]:
        for first in listed():
            return first["device"], first["driver"]
        raise RuntimeError("Vulkan lists no device")

    driver.find_device = find_device
    driver.FORK_AFTER = ()  # a GPU's driver does not survive a fork


if __name__ == "__main__":
    print(json.dumps(listed()))
