"""A folder of earlier reports: the trend, and the run to compare with."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.judging.results import Report, Run
from opparity.harness.report import matching, outcomes, store
from opparity.harness.report.changes import Comparison, compare
from opparity.harness.report.outcomes import OutcomeCounts

RUNS_SHOWN = 30
MOST_LAYERS = 2 / 3


@dataclass(frozen=True)
class Point:
    run: Run
    counts: OutcomeCounts
    versions: dict[str, str]

    @classmethod
    def of(cls, report: Report) -> "Point":
        versions = {name: info.version for name, info in report.backends.items()}
        return cls(report.run, outcomes.tally(report.results), versions)


@dataclass
class Trend:
    points: list[Point] = field(default_factory=list)
    """The oldest first, and the present run last."""
    comparison: Comparison | None = None
    problems: list[str] = field(default_factory=list)
    """A damaged earlier report must not cost the present one."""


def check_folder(folder: Path | None) -> None:
    """A missing folder is an empty history, as on the first night."""
    if folder and folder.is_file():
        raise BadInput(f"{folder}: --history takes a folder of earlier reports")


def trend(folder: Path, report: Report) -> Trend:
    found = Trend()
    earlier = _comparable(folder, report.run, report, found.problems)
    for _, old in itertools.islice(earlier, RUNS_SHOWN):
        found.points.append(Point.of(old))
        if found.comparison is None and old.run.complete:
            found.comparison = compare(old, report)
    found.points = [*reversed(found.points), Point.of(report)]
    return found


def previous(folder: Path, run: Run, model: Report | None = None) -> Path | None:
    """The latest sound report of a complete run like this one; after `check`, of `model`."""
    found = _comparable(folder, run, model, [])
    return next((path for path, old in found if old.run.complete), None)


def _comparable(
    folder: Path, run: Run, model: Report | None, problems: list[str]
) -> Iterator[tuple[Path, Report]]:
    for _, path in _earlier(folder, run, problems):
        try:
            old = store.load_report(path)
        except BadInput as problem:
            problems.append(str(problem))
            continue
        if run.command == "run" or (model and _same_model(old, model)):
            yield path, old


def _same_model(one: Report, other: Report) -> bool:
    """By most of its layers, since many files are called model.onnx."""
    old, new = matching.records(one), matching.records(other)
    cases = ({new[at].case, old[before].case} for at, before in matching.partners(old, new).items())
    return sum(len(pair - {""}) < 2 for pair in cases) >= MOST_LAYERS * max(len(old), len(new))


def _earlier(folder: Path, run: Run, problems: list[str]) -> list[tuple[Run, Path]]:
    """The runs of the same kind that began no later than this one, the latest first."""
    found = []
    for path in (*folder.glob(store.REPORT), *folder.glob(f"*/{store.REPORT}")):
        try:
            other = store.load_run(path)
        except BadInput as problem:
            problems.append(str(problem))
            continue
        alike = (other.command, other.size, other.shard) == (run.command, run.size, run.shard)
        alike &= other.options.modes == run.options.modes
        itself = (other.started, other.seed) == (run.started, run.seed)
        if alike and not itself and other.started <= run.started:
            found.append((other, path))
    return sorted(found, key=lambda pair: (pair[0].started, pair[1]), reverse=True)
