"""The commands that show a report's results again."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from opparity.harness.backend import backends
from opparity.harness.judging.results import Report, Size
from opparity.harness.runtimes.info import BackendInfo


@dataclass(frozen=True)
class Command:
    """A shell command with a gap for a case's id."""

    purpose: str
    before: str
    after: str

    def of(self, case: str) -> str:
        return f"{self.before} {shlex.quote(case)} {self.after}"


def commands(report: Report, folder: Path) -> dict[str, list[Command]]:
    """By back end. `run` knows only the built-in cases; `repro` reads any from the report."""
    run, ways = report.run, {}
    repro = shlex.join(["opparity", "repro", _as_typed(folder)])
    for name, info in report.backends.items():
        script = Command("Write a script that shows it", repro, shlex.join(["--backend", name]))
        again = [rerun(name, info, run.size, run.seed)] if run.command == "run" else []
        ways[name] = [*again, script]
    return ways


def rerun(name: str, info: BackendInfo, size: Size, seed: int) -> Command:
    options = ["--backend", name, "--seed", str(seed), "--size", size, *_build(name, info)]
    return Command("Run it again", "opparity run --case", shlex.join(options))


def _build(name: str, info: BackendInfo) -> list[str]:
    options = ["--python", f"{name}={info.python}"] if info.python else []
    if info.target and (name not in backends() or info.target != backends()[name].target):
        options += ["--target", f"{name}={info.target}"]
    return options


def _as_typed(folder: Path) -> str:
    """Relative where it can be: reports travel to other machines."""
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    return f"./{folder}" if str(folder).startswith("-") else str(folder)
