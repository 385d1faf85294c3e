"""A report's results by precision, and those that are wrong in one and right in another."""

import contextlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from opparity.harness.judging.results import DIVERGENT, Report, Result
from opparity.harness.report import outcomes
from opparity.ops.casefile import CaseRecord
from opparity.ops.graphs.precisions import in_precision
from opparity.ops.rounding import PRECISIONS
from opparity.ops.tensor import DType, OutOfScope, precision_of


@dataclass(frozen=True, order=True)
class Difference:
    backend: str
    op: str
    wrong_in: DType
    right_in: tuple[DType, ...]


class Precisions:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._cases = {case.id: case for case in report.cases}
        self.of = {case.id: precision_of(case.inputs + case.outputs) for case in report.cases}
        self.present = [name for name in PRECISIONS if name in self.of.values()]
        self.are_compared = len(report.run.options.precisions) > 1

    def right_in(self, result: Result) -> tuple[DType, ...]:
        """For a result that diverges: the precisions in which the same case passes."""
        passing = self._passing.get((result.case, result.backend), ())
        return tuple(p for p in PRECISIONS if p in passing and result.verdict in DIVERGENT)

    def differences(self) -> list[tuple[Difference, int]]:
        found = Counter(
            Difference(r.backend, self._cases[r.case].op, self.of[r.case], self.right_in(r))
            for r in self._report.results
            if self.right_in(r)
        )
        return sorted(found.items())

    def totals(self) -> dict[tuple[str, DType], outcomes.Tally]:
        groups = defaultdict[tuple[str, DType], list[Result]](list)
        for result in self._report.results:
            groups[result.backend, self.of[result.case]].append(result)
        keys = ((name, each) for name in self._report.backends for each in self.present)
        return {key: outcomes.tally(groups[key]) for key in keys if key in groups}

    @cached_property
    def _passing(self) -> dict[tuple[str, str], set[DType]]:
        results = self._report.results if self.are_compared else ()
        suspects = {self._outline(r) for r in results if r.verdict in DIVERGENT}
        passing = defaultdict[tuple[str, str], set[DType]](set)
        for result in results:
            if result.verdict == "pass" and self._outline(result) in suspects:
                for other in _forms(self._cases[result.case]):
                    passing[other, result.backend].add(self.of[result.case])
        return passing

    def _outline(self, result: Result) -> object:
        """What all forms of a case share. It spares making those of every case."""
        case = self._cases[result.case]
        return result.backend, case.op, tuple(tensor.shape for tensor in case.inputs)


def _forms(record: CaseRecord) -> list[str]:
    ids = []
    for precision in PRECISIONS:
        with contextlib.suppress(OutOfScope):
            ids.append(in_precision(record.case(), precision).id)
    return ids
