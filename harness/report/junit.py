"""`junit.xml`: a suite for each back end, in which only a pass counts as passed."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from opparity.harness.judging.results import OUR_FAILURES, Report, Result
from opparity.harness.report import outcomes, repeat, wording
from opparity.harness.report.rendering import render
from opparity.ops.casefile import CaseRecord


@dataclass(frozen=True)
class Test:
    group: str
    name: str
    seconds: float = 0.0
    tag: str = ""
    """The element that says how it ended; empty for a pass."""
    kind: str = ""
    message: str = ""
    text: str = ""


def junit(report: Report, folder: Path) -> str:
    cases = {case.id: case for case in report.cases}
    commands = repeat.commands(report, folder)
    suites: dict[str, list[Test]] = {name: [] for name in report.backends}
    for result in report.results:
        test = _test(result, cases[result.case], _tag(report, result), commands[result.backend])
        suites[result.backend].append(test)
    if warning := outcomes.incompleteness(report):
        stopped = Test("opparity", "the run finished", 0.0, "error", "incomplete", warning)
        suites.setdefault("opparity", []).append(stopped)
    return render(
        "junit.xml.j2",
        suites=suites,
        run=report.run,
        backends=report.backends,
        count_tags=lambda tests: Counter(test.tag for test in tests),
    )


def _tag(report: Report, result: Result) -> str:
    if result.verdict in OUR_FAILURES:
        return "error"
    if outcomes.fails(report, result):
        return "failure"
    return "" if result.verdict == "pass" else "skipped"


def _test(result: Result, case: CaseRecord, tag: str, commands: list[repeat.Command]) -> Test:
    kind = outcomes.outcome(result)
    group = f"{result.backend}.{case.op}"
    if not tag:
        notes = [f"composed: {kind.meaning}"] if result.composed else []
        notes += [f"needed the allowance {name}" for name in result.allowances]
        return Test(group, result.case, result.seconds, text="\n".join(notes))
    causes = {finding.known: None for finding in result.findings if finding.known}
    lines = [
        *(f"no longer shows: {entry}" for entry in result.stale),
        result.detail or kind.meaning,
        f"{case.op}({wording.signature(case)})",
        *(f"from {origin.name} at {origin.document}:{origin.line}" for origin in case.origins[:3]),
        *(f"known {cause.kind} {cause.id}: {cause.cause}" for cause in causes),
        *(command.of(result.case) for command in commands),
    ]
    verdict = f"known {result.verdict}" if kind.name == "known" else kind.name
    message = wording.one_line(f"{verdict}: {lines[0]}")
    return Test(group, result.case, result.seconds, tag, kind.name, message, "\n".join(lines))
