"""Where a run's model and inputs are, so that `repro` can read values that no report holds."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import as_utf8
from opparity.ops.tensor import Array, Shape


@dataclass(frozen=True)
class SourceFile:
    path: str
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> Self:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(as_utf8(str(path.absolute())), path.stat().st_size, digest)

    def found(self, advice: str, moved: Sequence[Path] = ()) -> Path:
        """The file, among `moved` or at its old place. Raises `BadInput`.

        A report may be someone else's. It gets no file read whose digest its author did not know.
        """
        places = [*moved, Path(self.path)]
        for path in filter(is_regular, places):
            if path.stat().st_size == self.size and self.of(path).sha256 == self.sha256:
                return path
        state = "has changed since the run" if is_regular(places[0]) else "is missing"
        raise BadInput(f"{places[0]} {state}; {advice}")


@dataclass(frozen=True)
class SourceInput:
    name: str
    shape: Shape
    sha256: str = ""
    """Of its values, in whichever file they are. Empty if only the shape was given."""
    path: str = ""
    """Empty if the values were passed in memory."""
    sample: str = ""
    """Where a run had several, the name of the one that it belongs to."""

    @classmethod
    def of(cls, name: str, given: Array | Shape, path: Path | None = None) -> Self:
        if isinstance(given, tuple):
            return cls(name, given)
        return cls(
            name, given.shape, digest_of(given), as_utf8(str(path.absolute())) if path else ""
        )


@dataclass(frozen=True, kw_only=True)
class Sources:
    models: tuple[SourceFile, ...] = ()
    weights: SourceFile | None = None
    inputs: tuple[SourceInput, ...] = ()
    external_data: tuple[SourceFile, ...] = ()
    """After `verify`, the files that an ONNX model names."""
    with_external_data: str = ""
    """In older reports, one digest of the model with those files."""

    @classmethod
    def of(cls, models: Sequence[Path], shapes: Mapping[str, Shape]) -> Self:
        """The sources of a run of `check`."""
        inputs = (SourceInput.of(name, shape) for name, shape in shapes.items())
        return cls(models=tuple(map(SourceFile.of, models)), inputs=tuple(inputs))

    @property
    def shapes(self) -> dict[str, Shape]:
        return {each.name: each.shape for each in self.inputs}


def digest_of(array: Array) -> str:
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def is_regular(path: Path) -> bool:
    """False for a pipe, a device or a file of /proc: they have no size, and a read may not end."""
    try:
        return path.is_file() and path.stat().st_size > 0
    except OSError:
        return False
