"""What a report says of the machine."""

import functools
import platform
import re
from pathlib import Path

INSTRUCTION_SETS = {"avx512": "avx512f", "avx2": "avx2", "sse4": "sse4_2"}
"""Each with the processor's flag for it, the widest first."""


@functools.cache
def _cpuinfo() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


def instruction_sets() -> list[str]:
    return [name for name, flag in INSTRUCTION_SETS.items() if f" {flag} " in _cpuinfo()]


def has_vnni() -> bool:
    return "_vnni" in _cpuinfo()


def processor() -> str:
    text = _cpuinfo()
    model = re.search(r"^model name\s*: (.*)", text, re.MULTILINE)
    # The widest vector unit decides which kernels a runtime picks.
    units = [unit for unit in ("avx512f", "avx2", "asimd") if f" {unit} " in text]
    name = model[1] if model else platform.processor() or platform.machine()
    return f"{name} ({units[0]})" if units else name


def system() -> str:
    return f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
