"""Each result's outcome in every view. A pass is no pass while its layer is not right."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from opparity.harness.judging.results import Report, Result
from opparity.harness.report import outcomes
from opparity.harness.report.answer import Answer
from opparity.harness.report.blame import LayerId
from opparity.harness.report.layers import Standing
from opparity.harness.report.outcomes import OUTCOMES, Outcome, OutcomeCounts
from opparity.ops.tensor import precision_of


class Marks:
    def __init__(self, report: Report) -> None:
        self._report = report
        self.answer = Answer(report) if report.layers else None
        self._overruled = dict(_overruled(self.answer)) if self.answer else {}
        self._invalid = {case.id for case in report.cases if case.invalid}

    def overruling(self, result: Result) -> Standing | None:
        """For a pass, the standing of a layer of its case that is not right all the same."""
        standing = self._overruled.get((result.case, result.backend))
        return standing if standing and result.verdict == "pass" and not result.stale else None

    def of(self, result: Result) -> Outcome:
        if standing := self.overruling(result):
            name = "invalid layer" if result.case in self._invalid else "right only alone"
            return OUTCOMES["untested" if standing.status == "untested" else name]
        kind = outcomes.outcome(result)
        # What keeps a model's layer from being judged is as often our limit as the runtime's.
        return OUTCOMES["untested"] if self.answer and kind.name == "unsupported" else kind

    def tally(self, results: Iterable[Result]) -> OutcomeCounts:
        return Counter(self.of(result).name for result in results)

    def totals(self) -> dict[str, OutcomeCounts]:
        results = self._report.results
        return {b: self.tally(r for r in results if r.backend == b) for b in self._report.backends}

    def cells(self) -> dict[str, dict[str, OutcomeCounts]]:
        """Counts by operator, then by back end."""
        report, operator = self._report, {case.id: case.op for case in self._report.cases}
        rows = defaultdict[str, dict[str, OutcomeCounts]](
            lambda: {b: OutcomeCounts() for b in report.backends}
        )
        for result in report.results:
            rows[operator[result.case]][result.backend][self.of(result).name] += 1
        return dict(sorted(rows.items()))


def _overruled(answer: Answer) -> Iterator[tuple[tuple[str, str], Standing]]:
    """A layer that is wrong in one precision may well be right in another."""
    report = answer.report
    cases = {case.id: case for case in report.cases}
    standings = defaultdict[LayerId, list[Standing]](list)
    for each in answer.standings:
        standings[each.layer] += [each] * (each.status not in ("right", "lossy"))
    for case in report.cases:
        own = [each for origin in case.origins for each in standings[LayerId.of(origin)]]
        for each in sorted(own, key=lambda each: each.status != "untested"):
            decides = cases.get(each.case, case)
            is_alike = precision_of(decides.inputs) == precision_of(case.inputs)
            if is_alike or len(report.run.options.precisions) < 2:
                yield (case.id, each.backend), each
