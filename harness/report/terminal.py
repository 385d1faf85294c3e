"""The operator by back end table that ends every run."""

from collections.abc import Sequence

from opparity.harness.basics.text import printable
from opparity.harness.judging.results import Report
from opparity.harness.report import outcomes
from opparity.harness.report.machines import Machines
from opparity.harness.report.marks import Marks
from opparity.harness.report.outcomes import OutcomeCounts


def matrix(report: Report) -> str:
    """Plain ASCII, which survives any terminal and any log."""
    marks = Marks(report)
    everything = marks.tally(report.results)
    present = [kind for kind, _ in outcomes.in_order(everything)]
    totals = marks.totals().values()
    head = ["operator", *report.backends]
    body = [[op, *map(_cell, row.values())] for op, row in marks.cells().items()]
    foot = [
        [
            f"{kind.name} ({kind.letter})" if kind.letter else kind.name,
            *(f"{total[kind.name]}{kind.letter}" if total[kind.name] else "." for total in totals),
        ]
        for kind in present
    ]
    lines = _aligned([head], body, foot) if body else []
    lines += [
        *map(printable, Machines(report).sentences()),
        outcomes.in_words(everything),
        outcomes.partly_judged(report),
        outcomes.left_out(report),
        outcomes.incompleteness(report),
    ]
    return "\n".join(filter(None, lines))


def _cell(counts: OutcomeCounts) -> str:
    return " ".join(f"{count}{kind.letter}" for kind, count in outcomes.in_order(counts)) or "."


def _aligned(*blocks: Sequence[Sequence[str]]) -> list[str]:
    columns = zip(*(row for block in blocks for row in block), strict=True)
    widths = [max(map(len, column)) for column in columns]
    lines = []
    for block in blocks:
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in block]
        lines.append("  ".join("-" * width for width in widths))
    return lines
