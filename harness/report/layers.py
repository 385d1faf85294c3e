"""A report in the terms of the user's model: layers by name and line, not cases."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from opparity.harness.backend import backends
from opparity.harness.dialects.dialect import PLAIN, WRITTEN
from opparity.harness.judging.results import Finding, Report, Result
from opparity.harness.report import explain
from opparity.harness.report.outcomes import ran
from opparity.ops.case import Case, Origin

SHOWN_LAYERS = 8
WHAT_HAPPENS = {
    "mismatch": "comes out wrong",
    "refused": "is refused",
    "crash": "crashes",
    "timeout": "hangs",
}


class LayerReport:
    def __init__(self, report: Report, cases: Sequence[Case], folder: Path | None) -> None:
        """`cases` are all those of the model, tested or not; `folder` holds the report."""
        self._report = report
        self._cases = {case.id: case for case in cases}
        self._folder = folder
        order = {case.id: position for position, case in enumerate(cases)}
        self._results = sorted(report.results, key=lambda result: order[result.case])

    def problems(self) -> Iterator[str]:
        for result in self._results:
            yield from self._divergences(result)
        for case in self._cases.values():
            if case.invalid:
                lines = [f"{case} is invalid: {case.invalid}", "a runtime is right to refuse it"]
                yield explain.block(_places(case.origins), lines)
        if untested := list(self._untested()):
            yield explain.block("Not tested:", untested)

    def summary(self) -> str:
        skipped = sum(node.computes for node in self._report.skipped)
        total = skipped + sum(len(case.origins) for case in self._cases.values())
        lines = []
        for name in self._report.backends:
            results = [r for r in self._results if r.backend == name and ran(r)]
            tested = sum(len(self._cases[result.case].origins) for result in results)
            wrong = sum(len(layers) for r in results for layers in self._by_findings(r).values())
            lines.append(
                f"{name}: {tested} of {total} layers tested, {wrong} diverging, "
                f"{total - tested} not tested"
            )
        return "\n".join(lines)

    def _by_findings(self, result: Result) -> dict[tuple[Finding, ...], list[Origin]]:
        """Equal layers can be written differently, and only one way of writing may fail."""
        grouped = defaultdict(list)
        if result.findings:
            dialect = backends()[result.backend].language()
            case = self._cases[result.case]
            replayed = dialect.written(case)
            for origin in case.origins:
                spelling = PLAIN
                if origin.dialect == dialect.name:
                    written = f"{WRITTEN}{origin.written}"
                    spelling = origin.spelling or (written if written in replayed else PLAIN)
                if own := tuple(f for f in result.findings if f.spelling == spelling):
                    grouped[own].append(origin)
        return grouped

    def _divergences(self, result: Result) -> Iterator[str]:
        for findings, origins in self._by_findings(result).items():
            first = findings[0]
            lines = [str(self._cases[result.case]), f"{first.detail} [{first.dataset} data]"]
            causes = dict.fromkeys(finding.known for finding in findings)
            lines += [
                f"known {c.kind} ({c.id}): {c.cause}" if c else "cause: not known" for c in causes
            ]
            words = [
                "opparity",
                "repro",
                str(self._folder),
                result.case,
                "--backend",
                result.backend,
            ]
            command = shlex.join(words) if self._folder else "check again with --report DIR"
            heading = f"{_places(origins)}: {WHAT_HAPPENS[first.verdict]} on {result.backend}"
            yield explain.block(heading, [*lines, f"reproducer: {command}"])

    def _untested(self) -> Iterator[str]:
        for node in self._report.skipped:
            if node.computes:
                where = explain.place(Origin(node.document, node.line, node.name))
                yield f"{where} ({node.type}): {node.reason}"
        reasons = defaultdict[str, list[Origin]](list)
        for result in self._results:
            if not ran(result):
                reason = f"{result.verdict} on {result.backend}: {result.detail}"
                reasons[reason] += self._cases[result.case].origins
        for reason, origins in reasons.items():
            yield f"{_places(origins)}: {reason}"


def _places(origins: Sequence[Origin]) -> str:
    more = len(origins) - SHOWN_LAYERS
    shown = ", ".join(map(explain.place, origins[:SHOWN_LAYERS]))
    return f"{shown} and {more} more" if more > 0 else shown
