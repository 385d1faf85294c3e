"""What a report records of a runtime."""

import functools
from dataclasses import dataclass, field

from opparity.harness.worker.machine import describe

INSTRUCTION_SETS = {"avx512": "avx512f", "avx2": "avx2", "sse4": "sse4_2"}
"""Each with the processor's flag for it, the widest first."""


@dataclass(frozen=True, kw_only=True)
class Machine:
    """What a worker runs on, in its own words."""

    architecture: str
    processor: str
    features: tuple[str, ...] = ()
    system: str = ""
    emulator: str = ""
    """Its name and version, if the processor is emulated."""
    device: str = ""
    """With `--device`, the name of the GPU, or of the software that stands in for one."""
    driver: str = ""

    @property
    def instruction_sets(self) -> list[str]:
        return [name for name, flag in INSTRUCTION_SETS.items() if flag in self.features]

    @property
    def has_vnni(self) -> bool:
        return any(name.endswith("_vnni") for name in self.features)

    def __str__(self) -> str:
        # The widest vector unit decides which kernels a runtime picks.
        units = [unit for unit in ("avx512f", "avx2", "asimd") if unit in self.features]
        text = f"{self.processor} ({units[0]})" if units else self.processor
        text += f", emulated by {self.emulator}" * bool(self.emulator)
        return (
            text
            + f", with {self.device}" * bool(self.device)
            + f" ({self.driver})" * bool(self.driver)
        )


@functools.cache
def this_machine() -> Machine:
    return Machine(**describe())


@dataclass(frozen=True, kw_only=True)
class BackendInfo:
    version: str
    """Empty if the runtime never started."""
    packages: dict[str, str] = field(default_factory=dict)
    lock: str | None = None
    """The digest of the lock files; None for a user's own build."""
    python: str | None = None
    """The interpreter of a user's own build."""
    target: str | None = None
    opset: int | None = None
    """The newest ONNX opset that was written; None for a runtime that reads no ONNX."""
    allowances: dict[str, str] = field(default_factory=dict)
    unlike_default: str = ""
    """What was set otherwise than the runtime would, for a user's own model."""
    machine: Machine | None = None
    """None if the runtime never started, and in the reports of earlier releases."""
