"""A folder of earlier nights, and what tonight's results are compared with."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.judging.results import Report, Result, Run
from opparity.harness.report import store


def runs(folder: Path) -> list[tuple[Run, Path]]:
    """The nights in a folder, the latest first. The trend names the damaged ones."""
    found = []
    for path in folder.glob(f"*/{store.REPORT}"):
        with contextlib.suppress(BadInput):
            found.append((store.load_run(path), path))
    nights = (pair for pair in found if pair[0].night)
    return sorted(nights, key=lambda pair: (pair[0].started, pair[1]), reverse=True)


def earlier(folder: Path, run: Run) -> Iterator[Report]:
    """The nights before this one that had the same back ends and operators, the latest first."""
    for other, path in runs(folder):
        if other.selection == run.selection and other.started < run.started:
            with contextlib.suppress(BadInput):
                yield store.load_report(path)


def baseline(folder: Path, report: Report) -> Report | None:
    """One report that has each of tonight's results from the last night that ran it."""
    assert report.run.night
    parts = [part for part in report.run.night.parts if part.kind == "suite"]
    found, results = None, dict[object, Result]()
    for old in earlier(folder, report.run):
        assert old.run.night
        for result in old.results:
            if any(part.holds(*result.key) for part in parts):
                results.setdefault(result.key, result)
        found = replace(found, backends=old.backends | found.backends) if found else old
        # What a finished part lacks was gone by then, and is not lost again.
        done = {part.name for part in old.run.night.parts if part.state == "done"}
        if not (parts := [part for part in parts if part.name not in done]):
            break
    return found and replace(found, results=tuple(results.values()))


def aligned(old: Report, new: Report) -> Report:
    """The old report with only the results that the new one has, or should have, in its modes."""
    night = new.run.night
    if not (night or old.run.night):
        return old
    if night and old.run.night:
        results = list(old.results)
    else:
        before = {name: (mode.size, *mode.options.modes) for name, mode in old.modes.items()}
        now = {(m.size, *m.options.modes, b): n for n, m in new.modes.items() for b in m.backends}
        named = ((r, now.get((*before[r.mode], r.backend))) for r in old.results)
        results = [replace(result, mode=name) for result, name in named if name is not None]
    if night:
        # Another selection's results were not asked for.
        keys, is_alike = {r.key for r in new.results}, old.run.selection == new.run.selection
        done = [part for part in night.parts if part.state == "done" and is_alike]
        results = [r for r in results if r.key in keys or any(p.holds(*r.key) for p in done)]
    backends = {result.backend: old.backends[result.backend] for result in results}
    return replace(old, backends=backends, results=tuple(results))
