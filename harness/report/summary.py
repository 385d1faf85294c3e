"""`summary.md`: what a CI job shows."""

from pathlib import Path

from opparity.harness.judging.results import Report
from opparity.harness.report import repeat, tables
from opparity.harness.report.history import Trend
from opparity.harness.report.machines import Machines
from opparity.harness.report.marks import Marks
from opparity.harness.report.precisions import Precisions
from opparity.harness.report.rendering import render


def summary(report: Report, folder: Path, trend: Trend | None) -> str:
    marks = Marks(report)
    return render(
        "summary.md.j2",
        report=report,
        marks=marks,
        answer=marks.answer,
        trend=trend,
        cases={case.id: case for case in report.cases},
        repeat=repeat,
        folder=folder,
        precisions=Precisions(report),
        machines=Machines(report),
        causes=tables.causes(report),
        comparison=trend.comparison if trend else None,
    )
