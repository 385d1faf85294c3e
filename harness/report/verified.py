"""What a report of `verify` says beyond one of `check`: the first fault, and the errors' course."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from opparity.harness.judging.results import OutputRow, Status
from opparity.harness.report.answer import Answer
from opparity.harness.report.blame import LayerId, Problem
from opparity.harness.report.wording import counted, one_line

SHOWN_OUTPUTS = 4
DECADES = 4
"""The plot reaches so many powers of ten below the bound, and half as many above."""


def statements(answer: Answer) -> Iterator[str]:
    report = answer.report
    for name in report.backends if report.run.command == "verify" else ():
        wrong = [p for p in answer.problems if p.backend == name and p.status == "wrong"]
        if first := min(wrong, key=lambda problem: problem.places[0], default=None):
            layer, *others = first.places[0]
            together = f", together with {', '.join(x.title for x in others)}" * bool(others)
            place = f"{layer.title} ({layer.type} at {layer.whereabouts}){together}"
            place = place if first.is_located else first.titles(first.places[0])
            yield f"{name}: the first wrong layer is {place}. {_cause(first)}."
        rows = sorted((x for x in report.outputs if x.backend == name), key=gravity, reverse=True)
        yield from map(output_statement, rows[:SHOWN_OUTPUTS])
    yield from (one_line(note, 900) for note in report.notes)


def _cause(problem: Problem) -> str:
    optimiser = problem.findings[0].optimiser
    if problem.is_overflow:
        return f"It {problem.happening}, {problem.circumstance}"
    if optimiser is not None:
        return f"The optimiser is {'' if optimiser else 'not '}the cause"
    if not problem.is_located:
        return "No fewer layers show it"
    if len(problem.places[0]) > 1:
        return "Each is right by itself, so the optimiser or the importer is the cause"
    return "It is wrong by itself, so no fusion by the optimiser is the cause"


def gravity(row: OutputRow) -> float:
    """An output of which nothing is known counts for more than one that is off by rounding."""
    if row.size is None or row.rests_on:
        return 1e-3
    return math.inf if row.error is None else row.error / (row.size or 1)


def output_statement(row: OutputRow) -> str:
    left = f" The standard leaves {counted(row.open_elements, 'element')} open and uncounted."
    is_measured = row.size is not None and not row.rests_on
    said = f"{row.backend}: the output {row.name} {_distance(row)}."
    return said + left if is_measured and row.open_elements else said


def _distance(row: OutputRow) -> str:
    if row.rests_on:
        return f"rests on the untested node {row.rests_on}, so its error is not known"
    if row.size is None:
        return "is not one that the oracle could compute"
    if row.error is None:
        return "differs from the oracle's in its shape, or in what is not finite"
    if not row.error:
        return "is exactly the oracle's" + " wherever that is defined" * bool(row.open_elements)
    return f"is off by up to {row.error:.2g}, where its values reach {row.size:.2g}"


@dataclass(frozen=True)
class Point:
    layer: LayerId
    status: Status
    case: str
    share: float | None
    x: float
    """From 0 at the first layer to 1 at the last."""

    @property
    def y(self) -> float:
        """In powers of ten above the bound."""
        if self.share is None:
            return DECADES / 2 if self.status in ("wrong", "fails") else -DECADES
        return min(math.log10(max(self.share, 10**-DECADES)), DECADES / 2)


def course(answer: Answer) -> dict[str, list[Point]]:
    """For each back end, a point for each layer."""
    shares = {(result.case, result.backend): result.share for result in answer.report.results}
    found = {}
    for name in answer.report.backends:
        own = [each for each in answer.standings if each.backend == name]
        found[name] = [
            Point(x.layer, x.status, x.case, shares.get((x.case, name)), (at + 0.5) / len(own))
            for at, x in enumerate(own)
        ]
    return found
