"""The `[tool.opparity]` table of the nearest pyproject.toml."""

from pathlib import Path

import msgspec

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import read_text


class Project(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    backends: tuple[str, ...] = ()
    python: dict[str, str] = {}
    target: dict[str, str] = {}
    machine: str | tuple[str, ...] = ()
    device: str | tuple[str, ...] = ()
    opset: int | None = None
    known: tuple[str, ...] = ()
    timeout: float | None = None
    cache_mb: int | None = None
    min_coverage: float | None = None
    min_snr: float = 20.0
    baseline: str | None = None
    keep_values: bool = False
    all_cases: bool = False


class _Tools(msgspec.Struct):
    opparity: Project = msgspec.field(default_factory=Project)


class _File(msgspec.Struct):
    tool: _Tools = msgspec.field(default_factory=_Tools)


def load_project(is_remote: bool = False) -> Project:
    """Its paths count from the file, wherever the command runs, but for another host's Python."""
    files = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    path = next((path for path in files if path.is_file()), None)
    if path is None:
        return Project()
    try:
        project = msgspec.toml.decode(read_text(path), type=_File).tool.opparity
    except msgspec.DecodeError as problem:
        raise BadInput(f"{path}: {problem}") from None

    def located(text: str) -> str:
        return str(path.parent / Path(text).expanduser())

    return msgspec.structs.replace(
        project,
        python={
            name: text if is_remote else located(text) for name, text in project.python.items()
        },
        known=tuple(map(located, project.known)),
        baseline=project.baseline and located(project.baseline),
    )
