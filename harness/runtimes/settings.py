"""What a run is told, whichever command or option told it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: int = 0
    timeout: float = 300.0
    cache: bool = True
    cache_mb: int = 2048
    pythons: Mapping[str, Path] = field(default_factory=dict)
    targets: Mapping[str, str] = field(default_factory=dict)
    opset: int | None = None
    """The newest ONNX opset to write, if not the newest that the runtime loads."""
    builtin_known: bool = True
    known_files: tuple[Path, ...] = ()
    as_written: bool = False
    """Run a case only as its documents wrote it, or else plainly, as `check` does."""
