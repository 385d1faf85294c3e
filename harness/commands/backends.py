"""List the back ends, and whether each is installed. Starts and installs nothing."""

import argparse

from opparity.harness.backend import DEFAULT_BACKENDS, Backend, backends
from opparity.harness.basics.errors import Exit
from opparity.harness.commands import options
from opparity.harness.runtimes.settings import Settings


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
        print(f"{'':{width}}  {state(backend, settings)}")
    return Exit.OK


def state(backend: Backend, settings: Settings) -> str:
    if own := settings.pythons.get(backend.name):
        return f"your own build: {own}"
    if backend.environment is None:
        return "runs in opparity's own Python"
    environments = [backend.environment, *backend.needs]
    if not all(environment.exists_for_platform for environment in environments):
        return f"not available on this platform; name your own with --python {backend.name}=PATH"
    if all(environment.is_whole() for environment in environments):
        return f"installed: {backend.environment.python}"
    return f"not installed; installs on first use, or with: opparity setup --backend {backend.name}"
