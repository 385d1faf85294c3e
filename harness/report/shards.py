"""Joining the shards of one run, and the runs of several machines."""

import dataclasses
import functools
import hashlib
import operator
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.places import LOCAL, Place
from opparity.harness.judging.results import Report, Run
from opparity.harness.report.machines import moved_into_names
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
SAME_ANYWHERE = {key: what for key, what in SAME_RUN.items() if key != "selection"}
SAME_BACKEND = ("version", "lock", "target", "opset")


def merge(shards: Sequence[Shard]) -> Report:
    by_place = _by_place(shards)
    if len(by_place) == 1:
        return _of_one_run(shards)
    whole = []
    for place, some in by_place.items():
        path, report = some[0]
        report = _of_one_run(some) if some[1:] or report.run.shard else report
        whole.append((path, moved_into_names(report, place)))
    _require_side_by_side(whole)
    report, reports = _joined(whole), [report for _, report in whole]
    selections = " ".join(sorted(each.run.selection for each in reports))
    run = dataclasses.replace(
        report.run,
        selection=hashlib.sha256(selections.encode()).hexdigest()[:16],
        left_out=sum(each.run.left_out for each in reports),
        left_out_cases={b: ids for each in reports for b, ids in each.run.left_out_cases.items()},
    )
    outputs = tuple(row for each in reports for row in each.outputs)
    notes = tuple(dict.fromkeys(note for each in reports for note in each.notes))
    return dataclasses.replace(report, run=run, outputs=outputs, notes=notes)


def _by_place(shards: Sequence[Shard]) -> dict[Place, list[Shard]]:
    """Whole runs without `--machine` differ by their processors. Shards may run on any."""

    def host(run: Run) -> str | None:
        return None if run.shard or run.options.place else run.processor

    several = len({host(report.run) for _, report in shards} - {None}) > 1
    found = defaultdict[Place, list[Shard]](list)
    for path, report in shards:
        named = several and host(report.run)
        place = Place(f"{LOCAL} ({named})") if named else report.run.options.place
        found[place].append((path, report))
    return found


def _require_side_by_side(reports: Sequence[Shard]) -> None:
    _require_alike(reports, SAME_ANYWHERE)
    (first, one), owners = reports[0], dict[str, Path]()
    for path, report in reports:
        if report.run.night or report.run.baseline or report.conversion:
            raise BadInput(f"{path}: a night, a comparison or a run with --baseline stands alone")
        if _contents(report.run) != _contents(one.run):
            raise BadInput(f"{first} and {path} are from different runs: a model or input differs")
        for name in report.backends:
            if (owner := owners.setdefault(name, path)) != path:
                raise BadInput(f"{owner} and {path} both hold {name}")


def _contents(run: Run) -> list[str]:
    """The digests of the files that it judged. Their paths differ from host to host."""
    if not (read := run.sources):
        return []
    files = (*read.models, read.weights, *read.external_data)
    return [*(file.sha256 for file in files if file), *(each.sha256 for each in read.inputs)]


def _of_one_run(shards: Sequence[Shard]) -> Report:
    _require_alike(shards, SAME_RUN)
    _require_each_once(shards)
    return _joined(shards)


def _joined(shards: Sequence[Shard]) -> Report:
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


def _require_alike(shards: Sequence[Shard], keys: Mapping[str, str]) -> None:
    first_path, first = shards[0]
    for path, report in shards:
        for key, what in keys.items():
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
