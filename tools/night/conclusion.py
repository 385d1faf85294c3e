"""What a night prints at its end."""

from pathlib import Path

from opparity.harness.judging.results import Report
from opparity.harness.report import explain, outcomes, repeat, wording
from opparity.harness.report.changes import Comparison
from opparity.harness.report.files import PAGE

LISTED = 25


def conclusion(report: Report, comparison: Comparison | None, folder: Path) -> list[str]:
    night, lines = report.run.night, []
    assert night
    for result in outcomes.failures(report)[:LISTED]:
        again = repeat.of_result(report, folder, result)[0].of(result.case)
        title = f"{outcomes.outcome(result).name}: {result.case} on {result.backend}"
        said = wording.one_line(result.detail or ", ".join(result.stale))
        lines.append(explain.block(f"{title} ({result.mode})", [said, again]))
    regressions = (
        [change for change in comparison.changes if change.regression] if comparison else []
    )
    lines += [f"regression: {change.subject}: {change.text}" for change in regressions[:LISTED]]
    for find in night.news:
        title = f"new find on {find.backend}: {find.case.op}({wording.signature(find.case)})"
        lines.append(explain.block(title, [wording.one_line(find.finding.detail), find.command]))
    lines += [
        f"{part.name}: {part.state}; {told}".removesuffix("; ")
        for part, told in outcomes.parts(report)
    ]
    lines += [f"On other nights: {', '.join(night.later)}."] * bool(night.later)
    return [
        *lines,
        wording.resources(night),
        f"Against earlier nights: {comparison.conclusion if comparison else 'there are none.'}",
        f"{outcomes.headline(report)}. {wording.run_summary(report.run)}, "
        f"{wording.duration(report.run.seconds)}.",
        f"Report: {folder / PAGE}",
    ]
