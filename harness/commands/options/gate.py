"""What `check` and `verify` share: the options that decide the exit status, and the answer."""

import argparse
import dataclasses
from pathlib import Path

from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.text import printable
from opparity.harness.commands.options import Add
from opparity.harness.commands.options.project import load_project
from opparity.harness.judging.results import Report, Run
from opparity.harness.report import outcomes
from opparity.harness.report.files import PAGE
from opparity.harness.report.layer_text import conclusion


def add_gate_options(add: Add) -> None:
    add(
        "--min-coverage",
        type=float,
        metavar="PERCENT",
        help="exit 4 if a back end tested less of the model's layers (default: 100)",
    )


def gated(args: argparse.Namespace, run: Run) -> Run:
    """The run, with what its exit status is to be measured against. Raises `BadInput`."""
    given = (args.min_coverage, load_project().min_coverage, 100.0)
    least = next(percent for percent in given if percent is not None)
    if not 0 <= least <= 100:
        raise BadInput("--min-coverage takes a percentage from 0 to 100")
    return dataclasses.replace(run, min_coverage=least)


def answer(args: argparse.Namespace, report: Report, folder: Path | None) -> int:
    """Prints the answer and returns the exit status. `folder` holds the report, if any does."""
    print(conclusion(report, folder))
    if args.report:
        print(printable(f"Report: {Path(args.report) / PAGE}"))
    return outcomes.status(report)
