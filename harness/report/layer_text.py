"""The answer about a model's layers, for a terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from opparity.harness.basics.text import printable
from opparity.harness.judging.results import OUR_FAILURES, Report
from opparity.harness.report import compared, explain, outcomes, verified
from opparity.harness.report.answer import Answer, Group
from opparity.harness.report.blame import LayerId, Problem
from opparity.harness.report.brief import brief, next_step
from opparity.harness.report.folding import folded_titles, folds
from opparity.harness.report.terminal import matrix
from opparity.harness.report.wording import counted, listed

SHOWN_LAYERS = 8
SHOWN_REASONS = 30


def conclusion(report: Report, folder: Path | None, verbose: bool = False) -> str:
    """What ends a command. `folder` holds the report."""
    if not report.layers:
        return "\n".join([matrix(report), *outcomes.shortfalls(report)])
    answer = Answer(report)
    headline = f"{answer.model}: {outcomes.headline(report)}"
    if report.conversion:
        return explain.block(headline, compared.lines(answer, verbose))
    if not verbose:
        return explain.block(headline, brief(answer, folder))
    # `check` tells of equal layers at once, and `verify` of each.
    most = SHOWN_LAYERS if report.run.command == "verify" else len(answer.problems)
    more = len(answer.problems[most:])
    parts = [
        explain.block(headline, _overview(answer)),
        *(_problem(problem, report, folder) for problem in answer.problems[:most]),
        f"and {counted(more, 'more problem')}; --report DIR lists them" if more else "",
        _section("Invalid, so that a runtime is right to refuse it:", answer.invalid),
        _section("Not tested:", answer.gaps),
        _section("The verdict rests on this:", answer.caveats),
        explain.block("Chains:", answer.chain_notes) if answer.chain_notes else "",
        *_our_failures(report),
        matrix(report) if report.results else outcomes.incompleteness(report),
        # Again, since the top may have scrolled away.
        "\n".join([*_coverage(answer), *map(printable, [*outcomes.notices(report), headline])]),
    ]
    return "\n\n".join(filter(None, parts))


def _overview(answer: Answer) -> Iterator[str]:
    width, statuses = max(map(len, answer.counts)), answer.statuses
    for name, counts in answer.counts.items():
        yield f"{name:{width}}  {', '.join(f'{counts[s]:,} {s}' for s in statuses)}"
    for status, group in answer.named():
        names = group.text or folded_titles(group.layers)
        yield f"{status} {group.where}".rstrip() + f": {names}"
    yield from verified.statements(answer)


def _problem(problem: Problem, report: Report, folder: Path | None) -> str:
    words = [f"{problem.where}: {problem.happening} on {problem.backend}", problem.circumstance]
    lines = [*problem.listing, problem.evidence]
    lines += [
        f"known {c.kind} ({c.id}): {c.cause}" if c else "cause: not known" for c in problem.causes
    ]
    lines.append(next_step(problem, report, folder))
    return explain.block(", ".join(filter(None, words)), lines)


def _section(heading: str, groups: Sequence[Group]) -> str:
    lines = []
    for group in groups[:SHOWN_REASONS]:
        lines.append(f"{_places(group.layers)} ({group.types}): {group.statement}")
        if group.followers:
            lines.append(f"  that {group.consequence}: {folded_titles(group.followers)}")
    if rest := groups[SHOWN_REASONS:]:
        lines.append(f"and {counted(len(rest), 'more reason')}; --report DIR lists them")
    return explain.block(heading, lines) if lines else ""


def _places(layers: Sequence[LayerId]) -> str:
    """The first with its file and line, as is any of another file."""
    first, *others = folds(layers)
    own = first.layers[0]
    names = (x.title if x.layers[0].document == own.document else str(x) for x in others)
    return listed([str(first), *names], SHOWN_LAYERS // 2)


def _our_failures(report: Report) -> Iterator[str]:
    """In full, since a layer's reason holds only one line of it."""
    failed = (r for r in report.results if r.verdict in OUR_FAILURES and "\n" in r.detail.strip())
    for result in {(r.backend, r.detail): r for r in failed}.values():
        yield explain.block(f"{result.verdict} on {result.backend}, {result.case}", [result.detail])


def _coverage(answer: Answer) -> Iterator[str]:
    for name, counts in answer.counts.items():
        total, untested = counts.total(), counts["untested"]
        invalid = sum(each.is_invalid for each in answer.standings if each.backend == name)
        diverging = total - untested - invalid - counts["right"]
        line = f"{total - untested} of {total} layers tested, {diverging} diverging"
        yield f"{name}: {line}, {untested} not tested" + f", {invalid} invalid" * bool(invalid)
