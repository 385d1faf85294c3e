"""The figures behind the page's parity table, error plot, causes and coverage."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from opparity.harness.judging.results import OUR_FAILURES, Cause, Report, Result, Status
from opparity.harness.report import outcomes
from opparity.harness.report.outcomes import OutcomeCounts
from opparity.ops.suite.casefile import Skipped

DECADES = 4
BINS_PER_DECADE = 6
BINS = DECADES * BINS_PER_DECADE


@dataclass(frozen=True)
class Parity:
    """Of the cases that two back ends both ran, or of a model's layers, how many both got right."""

    right: int
    shared: int
    unshared: int = field(default=0, compare=False)
    """The cases that one of them did not run."""
    is_broken: bool = field(default=False, compare=False)
    """Whether opparity or an environment kept one from running any."""

    @property
    def shortfall(self) -> float:
        return 1 - self.right / self.shared if self.shared else 0.0


def parity(report: Report) -> dict[str, dict[str, Parity]]:
    """A model's layers all count: one that is right alone may be wrong in place, or untested."""
    ran: dict[str, set[object]] = {name: set() for name in report.backends}
    right: dict[str, set[object]] = {name: set() for name in report.backends}
    for row in report.layers:
        layer = len(ran[row.backend])
        ran[row.backend].add(layer)
        right[row.backend].update([layer] * (row.status == "right"))
    for result in () if report.layers else report.results:
        ran[result.backend].update([(result.case, result.mode)] * outcomes.ran(result))
        right[result.backend].update([(result.case, result.mode)] * (result.verdict == "pass"))
    total = 0 if report.layers else len({(r.case, r.mode) for r in report.results})
    broken = {result.backend for result in report.results if result.verdict in OUR_FAILURES}

    def between(one: str, other: str) -> Parity:
        both, shared = len(right[one] & right[other]), len(ran[one] & ran[other])
        return Parity(both, shared, max(0, total - shared), bool(broken & {one, other}))

    return {one: {other: between(one, other) for other in ran} for one in ran}


def largest_shortfall(rows: dict[str, dict[str, Parity]]) -> float:
    return max((pair.shortfall for row in rows.values() for pair in row.values()), default=0.0)


@dataclass
class Errors:
    """One back end's errors as shares of their bounds."""

    exact: int = 0
    bins: list[int] = field(default_factory=lambda: [0] * BINS)
    """Logarithmic, ending at the bound. The first takes everything smaller too."""
    beyond: int = 0
    """The wrong answers, whether or not their error is a number."""
    failed: int = 0
    """The refusals, crashes and hangs."""
    unjudged: int = 0
    median: float | None = None
    nearest: Result | None = None
    """Of the passes."""


def errors(report: Report) -> dict[str, Errors]:
    spreads = {name: Errors() for name in report.backends}
    inexact: dict[str, list[tuple[float, Result]]] = defaultdict(list)
    for result in report.results:
        spread = spreads[result.backend]
        if "mismatch" in (result.verdict, *(finding.verdict for finding in result.findings)):
            spread.beyond += 1
        elif result.diverges:
            spread.failed += 1
        elif result.verdict != "pass":
            spread.unjudged += 1
        elif result.share:
            inexact[result.backend].append((result.share, result))
        elif result.share == 0:
            spread.exact += 1
    for name, passes in inexact.items():
        spread = spreads[name]
        passes.sort(key=lambda pair: pair[0])
        spread.median, spread.nearest = passes[len(passes) // 2][0], passes[-1][1]
        for share, _ in passes:
            position = BINS + math.floor(BINS_PER_DECADE * math.log10(share))
            spread.bins[min(max(position, 0), BINS - 1)] += 1
    return spreads


@dataclass(frozen=True)
class Explained:
    backend: str
    cause: Cause
    results: int
    is_silent: bool
    """Whether it gave a wrong answer, and not only a refusal, crash or hang."""

    @property
    def outcome(self) -> outcomes.Outcome:
        return outcomes.OUTCOMES["known wrong" if self.is_silent else "known failure"]


def causes(report: Report) -> list[Explained]:
    """The known divergences that showed, the silent ones first."""
    counts, silent = Counter[tuple[str, Cause]](), set()
    for result in report.results:
        counts.update({(result.backend, f.known) for f in result.findings if f.known})
        silent |= {(result.backend, f.known) for f in result.findings if f.verdict == "mismatch"}
    found = (Explained(*key, count, key in silent) for key, count in counts.items())
    return sorted(found, key=lambda row: (not row.is_silent, row.backend, row.cause.id))


@dataclass
class Coverage:
    """What became of one document's nodes."""

    nodes: int = 0
    """Those that became cases."""
    cases: int = 0
    untested: int = 0
    bookkeeping: int = 0
    skipped: dict[tuple[str, str], list[Skipped]] = field(default_factory=dict)
    """By type and reason."""
    backends: dict[str, OutcomeCounts] = field(default_factory=lambda: defaultdict(OutcomeCounts))
    """The results of its nodes and chains."""
    layers: dict[str, Counter[Status]] = field(default_factory=lambda: defaultdict(Counter))
    """By back end, after `check` and `verify`."""


def coverage(report: Report) -> dict[str, Coverage]:
    documents: dict[str, Coverage] = defaultdict(Coverage)
    sources = {}
    answered = {result.case for result in report.results}
    for case in report.cases:
        own = Counter(origin.document for origin in case.origins)
        sources[case.id] = {*own, *(o.document for chain in case.chains for o in chain if o)}
        for document, nodes in own.items():
            if case.id not in answered:
                documents[document].untested += nodes
                continue
            documents[document].nodes += nodes
            documents[document].cases += 1
    for result in report.results:
        for document in sources[result.case]:
            documents[document].backends[result.backend][outcomes.outcome(result).name] += 1
    for row in report.layers:
        documents[row.document].layers[row.backend][row.status] += 1
    for node in sorted(report.skipped, key=lambda node: not node.computes):
        covered = documents[node.document]
        covered.untested += node.computes
        covered.bookkeeping += not node.computes
        covered.skipped.setdefault((node.type, node.reason), []).append(node)
    return dict(sorted(documents.items()))
