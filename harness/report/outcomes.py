"""How results are grouped and counted wherever they are shown."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from opparity.harness.basics.errors import Exit
from opparity.harness.judging.results import DIVERGENT, Report, Result
from opparity.harness.report.wording import counted


@dataclass(frozen=True)
class Outcome:
    """A verdict, refined so that nothing else can be mistaken for a plain pass."""

    name: str
    letter: str
    """Follows a count in plain text. Capitals fail the run."""
    symbol: str
    meaning: str
    fails: bool = False


OUTCOMES = {
    outcome.name: outcome
    for outcome in (
        Outcome("pass", "", "✓", "within the bound, or an invalid case refused"),
        Outcome("composed", "c", "◇", "passes, built from the runtime's other layers"),
        Outcome("known", "k", "▲", "diverges, and the cause is recorded"),
        Outcome("unsupported", "u", "∅", "the runtime cannot express the case"),
        Outcome("mismatch", "M", "≠", "a wrong dtype, shape or value", fails=True),
        Outcome("refused", "R", "⊣", "the runtime rejected a valid case", fails=True),
        Outcome("crash", "X", "✕", "the runtime died", fails=True),
        Outcome("timeout", "T", "∞", "the runtime hung", fails=True),
        Outcome("stale", "S", "↺", "a known divergence no longer shows", fails=True),
        Outcome("unimplemented", "I", "…", "nobody has written this lowering", fails=True),
        Outcome("unavailable", "A", "↓", "the runtime is not installed", fails=True),
        Outcome("error", "E", "!", "a fault of opparity", fails=True),
    )
}

Tally = Counter[str]


def outcome(result: Result) -> Outcome:
    if result.status != Exit.OK:
        only_stale = result.known or result.verdict in ("pass", "unsupported")
        return OUTCOMES["stale" if result.stale and only_stale else result.verdict]
    if result.known:
        return OUTCOMES["known"]
    return OUTCOMES["composed" if result.composed and result.verdict == "pass" else result.verdict]


def ran(result: Result) -> bool:
    """Whether the runtime was put to the test."""
    return result.verdict == "pass" or result.verdict in DIVERGENT


def tally(results: Iterable[Result]) -> Tally:
    return Counter(outcome(result).name for result in results)


def in_order(counts: Tally) -> list[tuple[Outcome, int]]:
    return [(kind, counts[name]) for name, kind in OUTCOMES.items() if counts[name]]


def in_words(counts: Tally) -> str:
    return ", ".join(f"{count:,} {kind.name}" for kind, count in in_order(counts)) or "no results"


def cells(report: Report) -> dict[str, dict[str, Tally]]:
    """Counts by operator, then by back end."""
    operator = {case.id: case.op for case in report.cases}
    rows: dict[str, dict[str, Tally]] = defaultdict(lambda: {b: Tally() for b in report.backends})
    for result in report.results:
        rows[operator[result.case]][result.backend][outcome(result).name] += 1
    return dict(sorted(rows.items()))


def totals(report: Report) -> dict[str, Tally]:
    """Counts by back end."""
    counts = {backend: Tally() for backend in report.backends}
    for result in report.results:
        counts[result.backend][outcome(result).name] += 1
    return counts


def status(report: Report) -> Exit:
    """The exit status that the results give the run."""
    return max((_status(report, result) for result in report.results), default=Exit.OK)


def fails(report: Report, result: Result) -> bool:
    return _status(report, result) != Exit.OK


def failures(report: Report) -> list[Result]:
    """The results that fail the run, those without a known cause first."""
    return sorted((r for r in report.results if fails(report, r)), key=lambda r: r.known)


def _status(report: Report, result: Result) -> Exit:
    # A user's model is wrong all the same when the cause is known.
    if report.run.command == "check" and result.verdict in DIVERGENT:
        return Exit.DIVERGENCE
    return result.status


def headline(report: Report) -> str:
    failed, known = len(failures(report)), sum(result.known for result in report.results)
    if failed:
        return f"{counted(failed, 'result')} {'needs' if failed == 1 else 'need'} attention"
    if not any(map(ran, report.results)):
        return "Nothing ran"
    found = "No unexplained divergence" if known else "No divergence"
    return found if report.run.complete else f"{found} so far"


def incompleteness(report: Report) -> str:
    """A warning for a run that stopped early; otherwise empty."""
    if report.run.complete:
        return ""
    planned = f" of {report.run.planned:,}" if report.run.planned else ""
    return f"Incomplete: the run stopped after {len(report.results):,}{planned} results."
