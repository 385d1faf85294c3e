"""What a report says of the machine."""

import platform
import re
from pathlib import Path


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"^model name\s*: (.*)", text, re.MULTILINE)
    # The widest vector unit decides which kernels a runtime picks.
    units = [unit for unit in ("avx512f", "avx2", "asimd") if f" {unit} " in text]
    name = model[1] if model else platform.processor() or platform.machine()
    return f"{name} ({units[0]})" if units else name


def system() -> str:
    return f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
