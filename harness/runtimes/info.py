"""What a report records of a runtime."""

from dataclasses import dataclass, field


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
