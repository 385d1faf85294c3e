"""What a worker says of the machine that it runs on."""

from __future__ import annotations

import json
import os
import platform
import re
from pathlib import Path
from typing import Any

FEATURES = (
    *("sse4_2", "avx2", "f16c", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16"),
    *("avx512_fp16", "amx_tile", "asimd", "asimdhp", "asimddp", "i8mm", "bf16", "sve", "sme"),
)
"""Those of Linux's flags by which runtimes choose their kernels."""
ARM_CORES = {
    **{0xD03: "Cortex-A53", 0xD05: "Cortex-A55", 0xD08: "Cortex-A72", 0xD0B: "Cortex-A76"},
    **{0xD0C: "Neoverse N1", 0xD40: "Neoverse V1", 0xD49: "Neoverse N2", 0xD4F: "Neoverse V2"},
}
"""By part number, which is all that Linux says of them."""


def processor(cpuinfo: str) -> str:
    core = re.search(r"^CPU implementer\s*: (\w+).*?^CPU part\s*: (\w+)", cpuinfo, re.M | re.S)
    if core:
        name = ARM_CORES.get(int(core[2], 16)) if core[1] == "0x41" else None
        return name or f"ARM part {core[2]} of implementer {core[1]}"
    model = re.search(r"^model name\s*: (.*)", cpuinfo, re.M)
    return model[1] if model else platform.processor() or platform.machine()


def describe() -> dict[str, Any]:
    path = Path("/proc/cpuinfo")
    text = path.read_text() if path.exists() else ""
    words = set(text.split())
    return {
        "architecture": platform.machine(),
        "processor": processor(text),
        "features": tuple(name for name in FEATURES if name in words),
        "emulator": os.environ.get("OPPARITY_EMULATOR", ""),
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
    }


def device_of(driver: Any) -> dict[str, str]:
    """The names of the device that was asked for. Without it the worker does not start."""
    if not os.environ.get("OPPARITY_DEVICE"):
        return {}
    settings = json.loads(os.environ["OPPARITY_DEVICE"])
    try:
        return dict(zip(("device", "driver"), map(str, driver.find_device(settings))))
    except Exception as lack:
        raise SystemExit(f"--device {settings['device']} cannot be used: {lack}") from None
