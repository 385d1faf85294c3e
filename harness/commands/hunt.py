"""Search for new divergences with Hypothesis.

Each find is shrunk, and saved as a case file that `opparity check` accepts.
"""

import argparse
import dataclasses
import math
import re
import statistics
import textwrap
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from opparity.harness.basics.errors import BadInput, Exit
from opparity.harness.basics.status_line import StatusLine
from opparity.harness.commands import options
from opparity.harness.report import explain, repeat
from opparity.harness.running.hunt.finds import Find, in_spelling
from opparity.harness.running.pool import RunnerPool
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes import cache
from opparity.harness.runtimes.settings import Settings
from opparity.ops.operator import GRAPH
from opparity.ops.suite.casefile import FORMAT, CaseFile, CaseRecord

DEFAULT_SECONDS = 60.0


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_trial_options(add)
    options.add_process_option(add)
    add("--graphs", action="store_true", help="search among graphs, not single layers")
    add("--time", type=float, metavar="SECONDS", help="default: 60, unless --examples is given")
    add("--examples", type=int, metavar="N", help="how many cases to draw in all")
    add("--out", type=Path, default=Path("finds"), metavar="DIR", help="default: finds")


def run(args: argparse.Namespace) -> int:
    seconds = DEFAULT_SECONDS if args.time is None and args.examples is None else args.time
    if not all(limit is None or 0 < limit < math.inf for limit in (seconds, args.examples)):
        raise BadInput("--time and --examples take positive numbers")
    if args.out.exists() and not args.out.is_dir():
        raise BadInput(f"{args.out}: --out takes a folder")
    ops, names = ops_from(args), options.backends_from(args)
    settings, processes = options.settings_from(args), options.processes_from(args)
    return search(settings, ops, names, processes, seconds, args.examples, args.out)


def search(
    settings: Settings,
    ops: Sequence[str],
    names: Sequence[str],
    processes: int,
    seconds: float | None,
    examples: int | None,
    out: Path,
    tell: Callable[[Find, str], None] = lambda find, command: None,
) -> int:
    """Hunts, prints and saves. `tell` gets each find, with the command that shows it again."""
    # Imported late: `opparity --help` loads every command, and needs no Hypothesis.
    from opparity.harness.running.hunt.search import Hunt

    settings = dataclasses.replace(settings, rewrites=GRAPH in ops)
    runner = Runner(settings)
    for name in names:
        _ = runner.divergences(name), runner.runtime(name).python
    with RunnerPool(runner, processes) as pool, StatusLine() as status:
        hunt = Hunt(pool, ops, names, settings.seed, settings.precisions)
        for find in hunt.run(seconds, examples):
            if find:
                status.clear()
                name = find.symptom.backend
                again = repeat.check(save(find, out), name, runner.runtime(name).info, settings)
                print(describe(find, again), end="\n\n", flush=True)
                tell(find, again)
            status.show(f"{hunt.examples} examples, {len(hunt.finds)} finds")
    cache.prune(runner.settings.cache_mb)

    for case, result in hunt.our_failures.values():
        print(explain.block(f"{result.backend}: {case}", [f"{result.verdict}: {result.detail}"]))
    for name in names if settings.rewrites else ():
        print(coverage(name, hunt.fired[name], hunt.tried[name]))
    for find in hunt.finds:
        print(f"{find.times:4} x {find.symptom.backend}: {find.symptom.verdict}: {find.case}")
    if GRAPH in ops and hunt.unjudged:
        print(
            f"{statistics.fmean(hunt.unjudged):.1%} of the elements had a bound too wide to judge"
        )
    print(
        f"{hunt.examples} examples with seed {settings.seed}: {len(hunt.finds)} finds; "
        f"stepped over {len(hunt.known)} known divergences {hunt.known.total()} times; "
        f"{hunt.unsupported} of the examples ran on no back end"
    )
    if hunt.our_failures:
        return Exit.HARNESS_FAILED
    return Exit.DIVERGENCE if hunt.finds else Exit.OK


def ops_from(args: argparse.Namespace) -> tuple[str, ...]:
    """Graphs only where they are asked for by name."""
    if args.graphs and (args.no_graphs or set(args.op or ()) - {GRAPH}):
        raise BadInput("--graphs draws from all operators, so it takes no --op or --no-graphs")
    if args.graphs:
        return (GRAPH,)
    return tuple(op for op in options.ops_from(args) if op != GRAPH or op in (args.op or ()))


def coverage(backend: str, fired: set[str], tried: set[str]) -> str:
    if not tried:
        return f"{backend}: it named no rewrite"
    groups = {"fired": fired, "never fired": tried - fired}
    lines = [
        f"{len(some)} {word}: {'; '.join(sorted(some))}" for word, some in groups.items() if some
    ]
    return explain.block(f"{backend}: rewrites", [textwrap.fill(line, 96) for line in lines])


def save(find: Find, folder: Path) -> Path:
    symptom = find.symptom
    stem = f"{symptom.backend}-{find.case.id}-{zlib.crc32(repr(symptom).encode()) & 0xFFFF:04x}"
    path = folder / f"{re.sub(r'[^A-Za-z0-9_-]', '_', stem)}.json"
    record = CaseRecord.of(in_spelling(find.case, symptom, path.name))
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(CaseFile(FORMAT, (record,)).dumps())
    return path


def describe(find: Find, again: str) -> str:
    backend, finding = find.symptom.backend, find.finding
    lines = [f"{finding.verdict} [{finding.trial}]: {finding.detail}", again]
    return explain.block(f"{backend}: {find.case}", lines)
