"""The options that pytest and the commands share, and what they come to.

Parsed values stay plain text and numbers, because xdist sends them to its workers.
"""

import argparse
import contextlib
import dataclasses
import itertools
import math
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from opparity.harness.backend import DEFAULT_BACKENDS, backends
from opparity.harness.basics.errors import BadInput, Unavailable, no_such
from opparity.harness.basics.places import CPU, DEVICES, LOCAL, Place, bare
from opparity.harness.commands.options.project import load_project
from opparity.harness.environments.emulator import PROCESSORS
from opparity.harness.judging.results import Size
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import Selection
from opparity.harness.runtimes import ssh
from opparity.harness.runtimes.modes import placed, present
from opparity.harness.runtimes.probe import opsets
from opparity.harness.runtimes.settings import ISAS, MOST_THREADS, Settings
from opparity.harness.threads import usable_cores
from opparity.ops.operator import GRAPH, operators
from opparity.ops.rounding import PRECISIONS

Name = TypeVar("Name", bound=str)
Add = Callable[..., object]
"""argparse's `add_argument`, or pytest's `addoption`."""


def add_backend_options(add: Add) -> None:
    add(
        "--backend",
        action="append",
        metavar="NAME",
        help=f"one of those that `opparity backends` lists, or all; repeatable "
        f"(default: {', '.join(DEFAULT_BACKENDS)})",
    )
    add_build_options(add)


def add_build_options(add: Add) -> None:
    add("--python", action="append", metavar="NAME=PATH", help="test your own build of a back end")
    add("--target", action="append", metavar="NAME=TEXT", help="a target, provider or device")
    add(
        "--machine",
        action="append",
        metavar="NAME",
        help="where the runtimes run: cortex-a53, neoverse-n1, ssh://[USER@]HOST[:PORT] or local; "
        "repeatable (default: local)",
    )
    add(
        "--device",
        action="append",
        metavar="NAME",
        help=f"what they compute on: {', '.join(DEVICES)} or cpu; repeatable (default: cpu)",
    )


def add_operator_options(add: Add) -> None:
    add(
        "--op",
        action="append",
        metavar="NAME",
        help="one of those that `opparity operators` lists, graph, or all; repeatable",
    )
    add("--no-graphs", action="store_true", help="single layers only")


def add_trial_options(add: Add) -> None:
    add_operator_options(add)
    add_backend_options(add)
    add("--seed", type=int, default=0, metavar="N", help="the seed of all data (default: 0)")
    add(
        "--opset",
        metavar="N",
        help="the newest ONNX opset to write (default: the newest that the runtime loads)",
    )
    add(
        "--data",
        action="append",
        metavar="special",
        help="add a data set with NaN, infinities and negative zero",
    )
    add(
        "--precision",
        action="append",
        metavar="NAME",
        help=f"{', '.join(PRECISIONS)} or all; repeatable (default: each case's own dtypes)",
    )
    add("--grad", action="store_true", help="judge the gradients of inputs and weights too")
    add("--isa", metavar="|".join(ISAS), help="cap the runtimes' instruction set")
    add("--dynamic", action="store_true", help="leave extents open; feed one build two shapes")
    add("--threads", default="1", metavar="N", help="in each runtime (default: 1)")
    add("--no-cache", action="store_true", help="neither read nor write compiled builds")
    add("--known", action="append", metavar="FILE", help="your own known divergences; repeatable")
    add("--no-known", action="store_true", help="switch the built-in known divergences off")
    add(
        "--timeout",
        type=float,
        dest="runtime_timeout",
        metavar="SECONDS",
        help=f"for one build and its two runs (default: {Settings.timeout:g})",
    )


def add_suite_options(add: Add, size: Size = "quick") -> None:
    add_trial_options(add)
    add(
        "--size",
        default=size,
        metavar="quick|full",
        help=f"quick shrinks batch and spatial extent (default: {size})",
    )
    add("--case", action="append", metavar="ID", help="a case's id or its beginning; repeatable")
    add("--sample", type=int, metavar="N", help="only the first N cases of each operator")
    add("--shard", metavar="I/N", help="run the I-th of N parts, counting from 1")
    add_report_options(add)


def add_choice_option(add: Add) -> None:
    add(
        "--all-cases", action="store_true", help="every case at the quick size, not the chosen ones"
    )


def add_report_options(add: Add) -> None:
    add("--report", metavar="DIR", help="write report.json, index.html, summary.md and junit.xml")
    add("--history", metavar="DIR", help="a folder of earlier reports, for the page's trend")


def add_ignored_processes_option(add: Add) -> None:
    """For a command that runs in one process: scripts pass `-n` to every command."""
    add("-n", "--processes", default="1", help=argparse.SUPPRESS)


def add_values_option(add: Add) -> None:
    add(
        "--keep-values",
        action="store_true",
        help="put the model's weights and activations into the report's folder",
    )


def add_process_option(add: Add) -> None:
    add("-n", "--processes", default="auto", metavar="N", help="default: auto, one for each core")


def processes_from(args: argparse.Namespace) -> int:
    if args.processes == "auto":
        count = usable_cores() // _threads(getattr(args, "threads", 1))
        if hasattr(args, "machine") and builds_from(args).hosts:
            count = min(count, ssh.MOST_SESSIONS // len(backends_from(args)))
        return max(1, count)
    if not re.fullmatch(r"[0-9]{1,4}", args.processes):
        raise BadInput(f"-n takes a number or auto, not {args.processes!r}")
    return max(1, int(args.processes))


def chosen(given: Iterable[str], known: Collection[Name], what: str) -> tuple[Name, ...]:
    """The names that were given, in the order of `known`."""
    names = set(given)
    for name in sorted(names - {"all", *known}):
        raise BadInput(no_such(what, name, known))
    return tuple(name for name in known if name in names or "all" in names)


def backends_from(args: argparse.Namespace) -> tuple[str, ...]:
    """Those that are named, and of `all` or the defaults those that exist where the run is."""
    given, told = args.backend or load_project().backends, builds_from(args)
    if given:
        there = present(told) if "all" in given else ()
        names = [n for n in chosen(given, backends(), "back end") if n in there or n in given]
    else:
        # Beside other places, this one is only there to be compared with.
        there = present(dataclasses.replace(told, places=tuple(filter(None, told.places))))
        names = [name for name in there if name in (told.on_hosts or DEFAULT_BACKENDS)] or there
    return placed(names, told)


def places_from(args: argparse.Namespace) -> tuple[Place, ...]:
    project = load_project()
    machines = args.machine or _listed(project.machine or LOCAL)
    devices = args.device or _listed(project.device or CPU)
    known = {CPU, *DEVICES, *(name for backend in backends().values() for name in backend.devices)}
    for name in sorted({*devices} - known):
        raise BadInput(no_such("device", name, sorted(known)))
    pairs = itertools.product(map(machine_named, machines), devices)
    return tuple(dict.fromkeys(Place(m, None if d == CPU else d) for m, d in pairs))


def ops_from(args: argparse.Namespace) -> tuple[str, ...]:
    names = chosen(args.op or ["all"], [*operators(), GRAPH], "operator")
    if not args.no_graphs:
        return names
    if GRAPH in (args.op or ()):
        raise BadInput("--op graph and --no-graphs exclude each other")
    return tuple(name for name in names if name != GRAPH)


def selection_from(args: argparse.Namespace) -> Selection:
    if args.size not in ("quick", "full"):
        raise BadInput(f"--size is quick or full, not {args.size!r}")
    if args.sample is not None and args.sample < 1:
        raise BadInput("--sample takes a number from 1 up")
    cases, shard = tuple(args.case or ()), _shard(args.shard)
    ops, names = ops_from(args), backends_from(args)
    return Selection(ops, names, args.size, cases, args.sample, shard, all_cases_from(args))


def all_cases_from(args: argparse.Namespace) -> bool:
    return hasattr(args, "all_cases") and (args.all_cases or load_project().all_cases)


def builds_from(args: argparse.Namespace) -> Settings:
    """The settings that say which build of each runtime is meant."""
    places = places_from(args)
    is_remote = any(place.is_remote for place in places)
    project = load_project(is_remote)
    pythons = _by_backend("--python", args.python, project.python)
    targets = _by_backend("--target", args.target, project.target)
    for name in targets:
        if backends()[name].target is None:
            raise BadInput(f"--target: {name} has no target to choose")
    one, several = (Place(), places) if places[1:] else (places[0], ())
    return Settings(
        pythons={name: _interpreter(name, text, is_remote) for name, text in pythons.items()},
        targets=targets,
        machine=one.machine,
        device=one.device,
        places=several,
        cache_mb=Settings.cache_mb if project.cache_mb is None else project.cache_mb,
    )


def settings_from(args: argparse.Namespace) -> Settings:
    project = load_project()
    timeouts = (args.runtime_timeout, project.timeout, Settings.timeout)
    timeout = next(seconds for seconds in timeouts if seconds is not None)
    if not 0 < timeout < math.inf:
        raise BadInput("--timeout takes a positive number of seconds")
    if not 0 <= args.seed < 2**53:
        raise BadInput("--seed takes a number from 0 up to 2^53")
    if args.isa not in (None, *ISAS):
        raise BadInput(f"--isa is {' or '.join(ISAS)}, not {args.isa!r}")
    known_files = map(Path, [*project.known, *(args.known or ())])
    settings = dataclasses.replace(
        builds_from(args),
        seed=args.seed,
        opset=_opset(project.opset if args.opset is None else args.opset),
        timeout=timeout,
        data=chosen(args.data or (), ["special"], "optional data set"),
        precisions=chosen(args.precision or (), PRECISIONS, "precision"),
        isa=args.isa,
        grad=args.grad,
        dynamic=args.dynamic,
        threads=_threads(args.threads),
        cache=not args.no_cache,
        keep_values=hasattr(args, "keep_values") and (args.keep_values or project.keep_values),
        builtin_known=not args.no_known,
        known_files=tuple({path.resolve(): path for path in known_files}.values()),
    )
    _try_targets(settings, args.backend or project.backends or [*map(bare, backends_from(args))])
    return settings


def _try_targets(settings: Settings, selected: Collection[str]) -> None:
    """Before anything runs or a report is touched. A runtime checks its target as it starts."""
    for name, target in settings.targets.items():
        if target != backends()[name].target and (name in selected or "all" in selected):
            # A stored build would spare the compiler from reading the target.
            with Runner(dataclasses.replace(settings, cache=False)) as runner:
                for each in placed([name], settings):
                    with contextlib.suppress(Unavailable):
                        runner.runtime(each).start()


def _opset(given: str | int | None) -> int | None:
    if given is None:
        return None
    known = opsets()
    if str(given) not in map(str, known):
        raise BadInput(f"--opset takes a number from {known[-1]} to {known[0]}, not {given!r}")
    return int(given)


def _threads(given: str | int) -> int:
    if str(given) not in map(str, range(1, MOST_THREADS + 1)):
        raise BadInput(f"--threads takes a number from 1 to {MOST_THREADS}, not {given!r}")
    return int(given)


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise BadInput(f"--shard takes I/N with I from 1 to N, not {text!r}")
    return int(match[1]), int(match[2])


def _by_backend(
    option: str, given: Sequence[str] | None, configured: Mapping[str, str]
) -> dict[str, str]:
    values = dict(configured)
    for text in given or ():
        name, _, value = text.partition("=")
        if not value:
            raise BadInput(f"{option} takes a back end's name, = and a value, not {text!r}")
        values[name] = value
    if "all" in values:
        raise BadInput(f"{option} takes one back end at a time")
    chosen(values, backends(), "back end")
    return values


def _interpreter(name: str, text: str, is_remote: bool) -> Path:
    if is_remote:
        return ssh.interpreter(text)
    found = shutil.which(str(Path(text).expanduser()) if text.startswith("~") else text)
    if found is None:
        raise BadInput(f"--python {name}: {text} is not an executable file")
    # Not resolved: a virtual environment is known by the place of its link.
    return Path(found).absolute()


def machine_named(text: str) -> str | None:
    if Place(text).is_remote:
        ssh.destination(text)
    elif text not in (LOCAL, *PROCESSORS):
        raise BadInput(no_such("machine", text, [LOCAL, *PROCESSORS, "ssh://HOST"]))
    return None if text == LOCAL else text


def _listed(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given
