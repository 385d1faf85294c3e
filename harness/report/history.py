"""A folder of earlier reports: the trend, and the run to compare with."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.places import bare
from opparity.harness.judging.results import Report, Run
from opparity.harness.report import matching, nights, store
from opparity.harness.report.changes import Comparison, compare
from opparity.harness.report.marks import Marks
from opparity.harness.report.outcomes import OutcomeCounts
from opparity.harness.report.wording import counted

RUNS_SHOWN = 30
MOST_LAYERS = 2 / 3


@dataclass(frozen=True)
class PastRun:
    run: Run
    counts: OutcomeCounts
    versions: dict[str, str]
    outcomes: list[str | None]
    """Its outcome for each result of the present run; None for those that it did not run."""

    @classmethod
    def of(cls, report: Report, present: Report) -> "PastRun":
        versions = {name: info.version for name, info in report.backends.items()}
        marks = Marks(report)
        names = {result.key: marks.of(result).name for result in report.results}
        # A night's other modes and places take turns.
        steady = (r for r in present.results if (r.mode, r.backend) == ("quick", bare(r.backend)))
        shared = [names.get(r.key) for r in (steady if present.run.night else present.results)]
        return cls(report.run, OutcomeCounts(names.values()), versions, shared)


@dataclass
class Trend:
    points: list[PastRun] = field(default_factory=list)
    """The oldest first, and the present run last."""
    comparison: Comparison | None = None
    scope: str = ""
    """What the comparison leaves out, since only one of the two runs has it."""
    problems: list[str] = field(default_factory=list)
    """A damaged earlier report must not cost the present one."""

    def series(self) -> list[tuple[Run, OutcomeCounts]]:
        """The runs' counts of the results that all have. One that would halve those stays out."""
        kept, common = self.points[-1:], list(range(len(self.points[-1].outcomes)))
        for point in reversed(self.points[:-1]):
            shared = [at for at in common if point.outcomes[at]]
            if shared and (len(kept) == 1 or 2 * len(shared) > len(common)):
                kept, common = [point, *kept], shared
        return [(p.run, OutcomeCounts(str(p.outcomes[at]) for at in common)) for p in kept]


def check_folder(folder: Path | None) -> None:
    """A missing folder is an empty history, as on the first night."""
    if folder and folder.is_file():
        raise BadInput(f"{folder}: --history takes a folder of earlier reports")


def trend(folder: Path, report: Report) -> Trend:
    found = Trend()
    earlier = _comparable(folder, report.run, report, found.problems)
    for _, old in itertools.islice(earlier, RUNS_SHOWN):
        found.points.append(PastRun.of(old, report))
        if found.comparison is None and old.run.complete and not report.run.night:
            found.comparison, found.scope = _compare_shared(old, report)
    if report.run.night and (joined := nights.baseline(folder, report)):
        found.comparison = compare(joined, report)
    found.points = [*reversed(found.points), PastRun.of(report, report)]
    return found


def _compare_shared(old: Report, new: Report) -> tuple[Comparison | None, str]:
    """Another selection is no change. A model's cases come and go with its layers, which count."""
    names = old.backends.keys() & new.backends.keys()
    keys = {r.key for r in old.results} & {r.key for r in new.results}

    def shared(report: Report) -> Report:
        kept = (r for r in report.results if (r.backend in names if new.layers else r.key in keys))
        return replace(
            report,
            backends={name: info for name, info in report.backends.items() if name in names},
            results=tuple(kept),
            layers=tuple(row for row in report.layers if row.backend in names),
        )

    before, after = shared(old), shared(new)
    lost, added = len(old.results) - len(before.results), len(new.results) - len(after.results)
    scope = (
        f"Only what both runs ran is compared: {counted(len(after.results), 'result')}. "
        f"The earlier run has {lost:,} more, and this one {added:,}."
    )
    return (compare(before, after), scope * bool(lost or added)) if after.results else (None, "")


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
        alike &= (other.options.modes, not other.night) == (run.options.modes, not run.night)
        itself = (other.started, other.seed) == (run.started, run.seed)
        if alike and not itself and other.started <= run.started:
            found.append((other, path))
    return sorted(found, key=lambda pair: (pair[0].started, pair[1]), reverse=True)
