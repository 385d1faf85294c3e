"""For the commands about a model: the options that decide the exit status, and the answer."""

import argparse
import dataclasses
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import as_utf8, printable
from opparity.harness.commands.options import Add
from opparity.harness.commands.options.project import load_project
from opparity.harness.judging.results import Baseline, Report, Run
from opparity.harness.report import matching, outcomes, store
from opparity.harness.report.files import PAGE
from opparity.harness.report.layer_text import conclusion


def add_gate_options(add: Add) -> None:
    add(
        "--min-coverage",
        type=float,
        metavar="PERCENT",
        help="exit 4 if a back end tested less of the model's layers (default: 100)",
    )
    add("--baseline", metavar="REPORT", help="exit 0 if no layer is worse than in that report")
    add_verbose_option(add)


def add_verbose_option(add: Add) -> None:
    add("--verbose", action="store_true", help="print every problem, in the runtime's own words")


def gated(args: argparse.Namespace, run: Run) -> Run:
    """The run, with what its exit status is to be measured against. Raises `BadInput`."""
    project = load_project()
    path = project.baseline if args.baseline is None else args.baseline
    # A baseline names the layers that may be untested, which is stricter than a percentage.
    given = (args.min_coverage, project.min_coverage, 0.0 if path else 100.0)
    least = next(percent for percent in given if percent is not None)
    if not 0 <= least <= 100:
        raise BadInput("--min-coverage takes a percentage from 0 to 100")
    return dataclasses.replace(run, min_coverage=least, baseline=_baseline(path) if path else None)


def _baseline(path: str) -> Baseline:
    report = store.load_report(Path(path))
    if not report.layers:
        raise BadInput(f"{path}: --baseline takes a report of check or verify, with its layers")
    if report.run.shard or not report.run.complete:
        raise BadInput(f"{path}: --baseline takes a whole run, not a shard or an incomplete one")
    snr = report.conversion.snr if report.conversion else None
    return Baseline(as_utf8(path), matching.records(report), snr)


def answer(args: argparse.Namespace, report: Report, folder: Path | None) -> int:
    """Prints the answer and returns the exit status. `folder` holds the report, if any does."""
    print(conclusion(report, folder, args.verbose))
    if args.report:
        print(printable(f"Report: {Path(args.report) / PAGE}"))
    elif not args.verbose:
        print("--verbose or --report DIR gives the details.")
    return outcomes.status(report)
