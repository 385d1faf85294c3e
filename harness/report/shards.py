"""Joining the shards of one run."""

import dataclasses
import functools
import operator
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.judging.results import Report
from opparity.harness.report.store import assemble
from opparity.harness.runtimes.info import BackendInfo

Shard = tuple[Path, Report]

SAME_RUN = {
    "command": "command",
    "opparity": "version of opparity",
    "seed": "seed",
    "size": "size",
    "selection": "selection of cases and back ends",
    "documents": "model",
    "min_coverage": "--min-coverage",
    "baseline": "--baseline",
    "options.keep_values": "--keep-values",
    "options.modes": "mode",
}
SAME_BACKEND = ("version", "lock", "target", "opset")


def merge(shards: Sequence[Shard]) -> Report:
    _require_one_run(shards)
    _require_each_once(shards)
    reports = sorted((report for _, report in shards), key=lambda report: report.run.shard or ())
    runs = [report.run for report in reports]
    run = dataclasses.replace(
        runs[0],
        started=min(run.started for run in runs),
        operators=tuple(dict.fromkeys(op for run in runs for op in run.operators)),
        processor="; ".join(dict.fromkeys(run.processor for run in runs)),
        platform="; ".join(dict.fromkeys(run.platform for run in runs)),
        shard=None,
        unloaded={name: why for run in runs for name, why in run.unloaded.items()},
        planned=sum(run.planned for run in runs),
        complete=all(r.run.complete and len(r.results) >= r.run.planned for r in reports),
        seconds=max(run.seconds for run in runs),
    )
    # Every shard lists the same skipped nodes, and two nodes on one line may look alike.
    skipped = functools.reduce(operator.or_, (Counter(report.skipped) for report in reports))
    return assemble(
        run,
        _backends(shards),
        {case.id: case for report in reports for case in report.cases}.values(),
        skipped.elements(),
        (result for report in reports for result in report.results),
    )


def _foreign(first: Path, second: Path, what: str, one: object, other: object) -> BadInput:
    return BadInput(
        f"{first} and {second} are from different runs: the {what} is {one} in one "
        f"and {other} in the other"
    )


def _require_one_run(shards: Sequence[Shard]) -> None:
    first_path, first = shards[0]
    for path, report in shards:
        for key, what in SAME_RUN.items():
            one, other = map(operator.attrgetter(key), (first.run, report.run))
            if one != other:
                raise _foreign(first_path, path, what, one, other)


def _require_each_once(shards: Sequence[Shard]) -> None:
    places: dict[int, Path] = {}
    owners: dict[tuple[str, str], Path] = {}
    total = 0
    for path, report in shards:
        if report.run.shard is None:
            raise BadInput(f"{path} is no shard: it was not run with --shard I/N")
        index, count = report.run.shard
        total = total or count
        if not 1 <= index <= count:
            raise BadInput(f"{path}: damaged report: there is no shard {index}/{count}")
        if count != total:
            raise _foreign(shards[0][0], path, "number of shards", total, count)
        if index in places:
            raise BadInput(f"shard {index}/{total} is duplicated: {places[index]} and {path}")
        places[index] = path
        for result in report.results:
            if (owner := owners.setdefault((result.case, result.backend), path)) != path:
                raise BadInput(f"{owner} and {path} both hold {result.case} on {result.backend}")
    if absent := total - len(places):
        first_few = [i for i in range(1, min(total, len(places) + 10) + 1) if i not in places]
        names = ", ".join(f"{index}/{total}" for index in first_few)
        raise BadInput(f"missing shards: {names}{', ...' if absent > len(first_few) else ''}")


def _backends(shards: Sequence[Shard]) -> dict[str, BackendInfo]:
    """A shard in which a runtime never started does not know its version."""
    chosen: dict[str, tuple[Path, BackendInfo]] = {}
    for path, report in shards:
        for name, info in report.backends.items():
            held_path, held = chosen.setdefault(name, (path, info))
            if not held.version:
                chosen[name] = path, info
            elif info.version:
                for key in SAME_BACKEND:
                    one, other = getattr(held, key), getattr(info, key)
                    if one != other:
                        raise _foreign(held_path, path, f"{key} of {name}", one, other)
    return {name: info for name, (_, info) in chosen.items()}
