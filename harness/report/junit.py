"""`junit.xml`: a suite for each back end, in which only a pass counts as passed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from opparity.harness.basics.errors import Exit
from opparity.harness.judging.results import OUR_FAILURES, Report, Result
from opparity.harness.report import baseline, compared, outcomes, repeat, wording
from opparity.harness.report.answer import Answer
from opparity.harness.report.rendering import render
from opparity.ops.suite.casefile import CaseRecord

LAYER_TAGS = {"right": "", "lossy": "", "untested": "skipped"}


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
    suites: dict[str, list[Test]] = {name: [] for name in report.backends}
    answer = Answer(report) if report.layers else None
    for suite, test in _of_layers(answer, folder) if answer else _of_cases(report, folder):
        suites.setdefault(suite, []).append(test)
    if outcomes.status(report) == Exit.TOO_LITTLE_JUDGED and not report.run.night:
        shortfall = "; ".join(outcomes.shortfalls(report))
        short = Test("opparity", "--min-coverage", 0.0, "failure", "coverage", shortfall)
        suites.setdefault("opparity", []).append(short)
    if answer and baseline.is_too_noisy(report):
        said = list(compared.statements(answer))
        noisy = Test("opparity", "--min-snr", 0.0, "failure", "snr", said[0], "\n".join(said))
        suites.setdefault("opparity", []).append(noisy)
    if warning := outcomes.incompleteness(report):
        stopped = Test("opparity", "the run finished", 0.0, "error", "incomplete", warning)
        suites.setdefault("opparity", []).append(stopped)
    return render(
        "junit.xml.j2",
        suites=suites,
        run=report.run,
        backends=report.backends,
        answer=answer,
        count_tags=lambda tests: Counter(test.tag for test in tests),
    )


def _of_cases(report: Report, folder: Path) -> Iterator[tuple[str, Test]]:
    cases = {case.id: case for case in report.cases}
    for result in report.results:
        yield result.backend, _test(report, folder, result, cases[result.case])
    for part in outcomes.unfinished(report):
        yield "opparity", Test("night", part.name, 0.0, "skipped", part.state, part.detail)
    for status, text in outcomes.setbacks(report):
        tag = "failure" if status == Exit.DIVERGENCE else "error"
        yield "opparity", Test("night", text, 0.0, tag, "night", text)


def _of_layers(answer: Answer, folder: Path) -> Iterator[tuple[str, Test]]:
    """A test for each layer, and one for whatever else fails the run."""
    report = answer.report
    results = {(result.case, result.backend): result for result in report.results}
    worse = set(baseline.worse(report))
    for each in answer.standings:
        layer, name, reason = each.layer, each.backend, each.row().reason
        # Equal layers share one result, and so its time.
        result, tag = results.pop((each.case, name), None), LAYER_TAGS.get(each.status, "failure")
        lines, status = [reason], str(each.status)
        if status == "lossy" and each.row() in worse:
            tag = "failure"
        if tag == "failure" and report.run.baseline and each.row() not in worse:
            tag, status = "skipped", f"{status}, and no worse than in the baseline"
        if each.case and tag == "failure":
            lines += [command.of(each.case) for command in repeat.commands(report, folder, name)]
        message = wording.one_line(f"{status}: {reason}")
        seconds, text = result.seconds if result else 0.0, "\n".join(lines)
        yield (
            name,
            Test(f"{name}.{layer.type}", str(layer), seconds, tag, each.status, message, text),
        )
    cases = {case.id: case for case in report.cases}
    failed = [result for result in report.results if result.verdict in OUR_FAILURES]
    for result in dict.fromkeys([*failed, *outcomes.unplaced(report)]):
        yield "opparity", _test(report, folder, result, cases[result.case])


def _tag(report: Report, result: Result) -> str:
    if result.verdict in OUR_FAILURES:
        return "error"
    if outcomes.fails(report, result):
        return "failure"
    return "" if result.verdict == "pass" else "skipped"


def _test(report: Report, folder: Path, result: Result, case: CaseRecord) -> Test:
    kind, tag = outcomes.outcome(result), _tag(report, result)
    group = ".".join(filter(None, (result.backend, result.mode, case.op)))
    if not tag:
        return Test(group, result.case, result.seconds, text="\n".join(outcomes.caveats(result)))
    causes = {finding.known: None for finding in result.findings if finding.known}
    lines = [
        *(f"no longer shows: {entry}" for entry in result.stale),
        result.detail or kind.meaning,
        *wording.steps(case, result.findings[0].steps if result.findings else ()),
        *(f"from {origin.name} at {origin.document}:{origin.line}" for origin in case.origins[:3]),
        *(f"known {cause.kind} {cause.id}: {cause.cause}" for cause in causes),
        *(command.of(result.case) for command in repeat.of_result(report, folder, result)),
    ]
    name = "known" if kind.name.startswith("known") else kind.name
    said = ", ".join(filter(None, (kind.name, outcomes.gradient_note(result))))
    message = wording.one_line(f"{said}: {lines[0]}")
    return Test(group, result.case, result.seconds, tag, name, message, "\n".join(lines))
