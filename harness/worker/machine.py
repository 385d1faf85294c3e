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


def describe() -> dict[str, Any]:
    path = Path("/proc/cpuinfo")
    text = path.read_text() if path.exists() else ""
    model, words = re.search(r"^model name\s*: (.*)", text, re.MULTILINE), set(text.split())
    return {
        "architecture": platform.machine(),
        "processor": model[1] if model else platform.processor() or platform.machine(),
        "features": tuple(name for name in FEATURES if name in words),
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
