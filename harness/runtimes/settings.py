"""What a run is told, whichever command or option told it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from opparity.harness.basics.text import as_utf8
from opparity.ops.tensor import DTypes

TIMEOUT = 300.0
ISAS = ("avx2", "sse4")
MOST_THREADS = 256
DEVICES = ("vulkan", "webgpu", "cuda")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings that can change a report, besides the seed, the size and a runtime's build."""

    opset: int | None = None
    timeout: float = TIMEOUT
    cache: bool = True
    builtin_known: bool = True
    known_files: tuple[str, ...] = ()
    data: tuple[str, ...] = ()
    precisions: DTypes = ()
    isa: str | None = None
    dynamic: bool = False
    threads: int = 1
    grad: bool = False
    keep_values: bool = False
    machine: str | None = None
    device: str | None = None

    @property
    def modes(self) -> list[str]:
        """The words of the options that say how the runtimes ran."""
        words = [word for precision in self.precisions for word in ("--precision", precision)]
        for name in ("machine", "device", "isa"):
            words += [f"--{name}", value] if (value := getattr(self, name)) else []
        words += ["--dynamic"] * self.dynamic + ["--grad"] * self.grad
        return words + ["--threads", str(self.threads)] * (self.threads != 1)


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: int = 0
    timeout: float = TIMEOUT
    cache: bool = True
    cache_mb: int = 2048
    pythons: Mapping[str, Path] = field(default_factory=dict)
    targets: Mapping[str, str] = field(default_factory=dict)
    opset: int | None = None
    """The newest ONNX opset to write, if not the newest that the runtime loads."""
    builtin_known: bool = True
    known_files: tuple[Path, ...] = ()
    data: tuple[str, ...] = ()
    """The data sets to run besides the usual ones."""
    precisions: DTypes = ()
    """Those into which the cases are put. With none, each keeps its own dtypes."""
    machine: str | None = None
    """Where the workers run, if not here: an emulated processor's name, or an ssh address."""
    device: str | None = None
    """What they compute on, if not the processor."""
    isa: str | None = None
    """The widest instruction set that a runtime may use."""
    dynamic: bool = False
    """Leave extents open, and feed one build two shapes."""
    threads: int = 1
    grad: bool = False
    """Judge gradients too."""
    rewrites: bool = False
    """Ask each runtime which of its rewrites fire."""
    as_written: bool = False
    """Run a case only as its documents wrote it, or else plainly, as `check` does."""
    keep_values: bool = False
    """Leave a model's weights and activations in its report."""

    @property
    def options(self) -> Options:
        """What a report records, and a printed command repeats."""
        return Options(
            opset=self.opset,
            timeout=self.timeout,
            cache=self.cache,
            data=self.data,
            precisions=self.precisions,
            machine=self.machine,
            device=self.device,
            isa=self.isa,
            grad=self.grad,
            keep_values=self.keep_values,
            dynamic=self.dynamic,
            threads=self.threads,
            builtin_known=self.builtin_known,
            known_files=tuple(as_utf8(str(path)) for path in self.known_files),
        )
