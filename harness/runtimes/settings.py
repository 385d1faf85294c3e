"""What a run is told, whichever command or option told it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from opparity.harness.basics.places import Place, bare
from opparity.harness.basics.text import as_utf8
from opparity.ops.tensor import DTypes

TIMEOUT = 300.0
ISAS = ("avx2", "sse4")
MOST_THREADS = 256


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
    def place(self) -> Place:
        return Place(self.machine, self.device)

    def of(self, name: str) -> Self:
        """Those with which the back end of this name in a report would run by itself."""
        return replace(self, **vars(Place.of(name) or self.place))

    @property
    def modes(self) -> list[str]:
        """The words of the options that say how the runtimes ran."""
        words = [word for precision in self.precisions for word in ("--precision", precision)]
        words += self.place.words + (["--isa", self.isa] if self.isa else [])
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
    places: tuple[Place, ...] = ()
    """In place of the last two, if the run has several."""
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
    def hosts(self) -> list[str]:
        """The ssh addresses among the run's machines."""
        return [str(p.machine) for p in self.places or [Place(self.machine)] if p.is_remote]

    @property
    def on_hosts(self) -> list[str]:
        """The back ends that the user has named for the other hosts, and so has installed there."""
        return list(self.pythons) if self.hosts else []

    def own_build(self, name: str) -> Path | None:
        """The user's interpreter for a back end. Nothing is installed on another host."""
        return self.pythons.get(name) or (Path("python3") if self.hosts else None)

    def of(self, name: str) -> Self:
        """Those of a back end in one of the `places`. No name can lead to any other place."""
        if not self.places:
            return self
        place = next((each for each in self.places if each.name(bare(name)) == name), Place())
        # An interpreter is for one kind of machine: the remote ones, or else this one.
        kinds = {each: (each.is_remote, not each.machine) for each in (*self.places, place)}
        is_meant = kinds[place] == max(kinds.values())
        return replace(self, **vars(place), places=(), pythons=self.pythons if is_meant else {})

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
