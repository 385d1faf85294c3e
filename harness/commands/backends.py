"""List the back ends, and whether each is installed. Starts and installs nothing."""

import argparse

from opparity.harness.backend import DEFAULT_BACKENDS, backends
from opparity.harness.basics.errors import Exit
from opparity.harness.commands import options
from opparity.harness.runtimes.modes import Mode


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_backend_options(parser.add_argument)


def run(args: argparse.Namespace) -> int:
    settings = options.builds_from(args)
    names = options.chosen(args.backend or ["all"], backends(), "back end")
    width = max(map(len, names))
    for backend in map(backends().__getitem__, names):
        target = settings.targets.get(backend.name, backend.target)
        notes = ["default"] * (backend.name in DEFAULT_BACKENDS) + [f"target {target}"] * bool(
            target
        )
        print(f"{backend.name:{width}}  {'; '.join([backend.summary, *notes])}")
        print(f"{'':{width}}  {state(Mode(backend, settings))}")
    return Exit.OK


def state(mode: Mode) -> str:
    if mode.absence:
        return f"not available: {mode.absence}"
    if own := mode.settings.own_build(mode.backend.name):
        return " on ".join([f"your own build: {own}", *mode.settings.hosts])
    if mode.environment is None:
        return "runs in opparity's own Python"
    if all(environment.is_whole() for environment in (mode.environment, *mode.needs)):
        return f"installed: {mode.environment.python}"
    words = " ".join(["--backend", mode.backend.name, *mode.settings.options.modes])
    return f"not installed; installs on first use, or with: opparity setup {words}"
