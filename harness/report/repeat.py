"""The commands that show a result again. Whatever prints one gets it here."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from opparity.harness.backend import backends
from opparity.harness.basics.places import bare
from opparity.harness.judging.results import Report, Result, Size
from opparity.harness.runtimes.info import BackendInfo
from opparity.harness.runtimes.settings import Options, Settings


@dataclass(frozen=True)
class Command:
    """A shell command with a gap for a case's id."""

    purpose: str
    before: str
    after: str

    def of(self, case: str) -> str:
        return f"{self.before} {shlex.quote(case)} {self.after}"


def commands(
    report: Report, folder: Path, name: str, mode: str = "", is_drawn: bool = False
) -> list[Command]:
    """For one back end. `run` knows only the built-in cases; `repro` reads any from the report."""
    run, info, told = report.run, report.build(name, mode), report.modes[mode]
    if run.command == "compare":
        return []  # no runtime is at fault
    repro = shlex.join(["opparity", "repro", _as_typed(folder)])
    place = told.options.of(name).place
    build = ["--backend", name, *build_options(name, info), *["--mode", mode] * bool(mode)]
    build += ["--machine", str(place.machine)] * place.is_remote
    script = Command("Write a script that shows it", repro, shlex.join(build))
    if run.command != "run" or is_drawn:
        return [script]
    return [rerun(name, info, told.size, run.seed, told.options), script]


def of_result(report: Report, folder: Path, result: Result) -> list[Command]:
    return commands(report, folder, result.backend, result.mode, result.drawn)


def rerun(name: str, info: BackendInfo, size: Size, seed: int, options: Options) -> Command:
    words = ["--backend", bare(name), "--seed", str(seed), "--size", size]
    words += _rest(name, info, options)
    return Command("Run it again", "opparity run --case", shlex.join(words))


def check(path: Path, name: str, info: BackendInfo, settings: Settings) -> str:
    """For a case file."""
    words = ["opparity", "check", _as_typed(path), "--backend", bare(name)]
    words += ["--seed", str(settings.seed)]
    options = replace(settings.options, precisions=())  # the file has the case's own dtypes
    return shlex.join([*words, *_rest(name, info, options)])


def build_options(name: str, info: BackendInfo) -> list[str]:
    name = bare(name)
    words = ["--python", f"{name}={info.python}"] if info.python else []
    record = backends().get(name)
    devices = record.devices if record and info.machine and info.machine.device else [None]
    if info.target and not (record and info.target in {record.on(x).target for x in devices}):
        words += ["--target", f"{name}={info.target}"]
    return words


def _rest(name: str, info: BackendInfo, options: Options) -> list[str]:
    """The options that are not at their defaults."""
    words = [*build_options(name, info), *options.of(name).modes]
    if options.opset is not None:
        words += ["--opset", str(options.opset)]
    if options.timeout != Options.timeout:
        words += ["--timeout", f"{options.timeout:g}"]
    for dataset in options.data:
        words += ["--data", dataset]
    for path in options.known_files:
        words += ["--known", _as_typed(Path(path))]
    switches = {"--no-known": not options.builtin_known, "--no-cache": not options.cache}
    switches["--keep-values"] = options.keep_values
    return words + [switch for switch, is_on in switches.items() if is_on]


def _as_typed(path: Path) -> str:
    """Relative where it can be: reports travel to other machines."""
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return f"./{path}" if str(path).startswith("-") else str(path)
