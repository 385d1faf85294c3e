"""Compare two reports; exit 1 only on a regression."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from opparity.harness.basics.errors import BadInput, Exit
from opparity.harness.basics.text import printable
from opparity.harness.judging.results import Report
from opparity.harness.report import history, nights, outcomes, store
from opparity.harness.report.changes import Comparison, compare
from opparity.harness.report.wording import run_summary

LINES_PER_SECTION = 25


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "old",
        type=Path,
        metavar="OLD",
        help="a report, or a folder of reports of which the previous complete one is taken",
    )
    parser.add_argument("new", type=Path, metavar="NEW", help="a report's folder or report.json")
    parser.add_argument(
        "--all",
        action="store_true",
        help=f"list every change, not only the first {LINES_PER_SECTION} of each kind",
    )


def run(args: argparse.Namespace) -> int:
    new = store.load_report(args.new)
    old_path, old = _baseline(args.old, new)
    if {mode.size for mode in old.modes.values()}.isdisjoint(m.size for m in new.modes.values()):
        raise BadInput(
            f"{old_path} is of {old.run.size} size and {args.new} of {new.run.size} size: "
            "their cases differ"
        )
    for label, path, report in (("old", old_path, old), ("new", args.new, new)):
        line = f"{label}: {path} ({run_summary(report.run)}) {outcomes.incompleteness(report)}"
        print(printable(line.rstrip()))
    comparison = compare(old, new)
    print(printable("\n".join(_lines(comparison, None if args.all else LINES_PER_SECTION))))
    return Exit.DIVERGENCE if comparison.regressions else Exit.OK


def _baseline(path: Path, new: Report) -> tuple[Path, Report]:
    if (path / store.REPORT).exists() or not any(path.glob(f"*/{store.REPORT}")):
        return path, store.load_report(path)
    if new.run.night:
        if joined := nights.baseline(path, new):
            return path, joined
        raise BadInput(f"{path}: holds no earlier night of these back ends and operators")
    if found := history.previous(path, new.run, new):
        return found, store.load_report(found)
    model = " of this model" * (new.run.command != "run")
    raise BadInput(f"{path}: holds no earlier complete report of {new.run.size} size{model}")


def _lines(comparison: Comparison, limit: int | None) -> Iterator[str]:
    for heading, changes in comparison.sections():
        yield f"\n{heading} ({len(changes):,})"
        for change in changes[:limit]:
            mark = "REGRESSION " if change.regression else ""
            yield f"  {mark}{': '.join(filter(None, (change.subject, change.text)))}"
        if limit and len(changes) > limit:
            yield f"  and {len(changes) - limit:,} more; --all lists them"
    yield f"\n{comparison.conclusion}"
