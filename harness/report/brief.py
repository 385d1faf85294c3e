"""The short answer: whether the model is right, which layer is not, and what to do next."""

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path

from opparity.harness.basics.errors import Exit
from opparity.harness.judging.results import OUR_FAILURES, Report
from opparity.harness.report import baseline, outcomes, repeat, verified
from opparity.harness.report.answer import Answer, Group
from opparity.harness.report.blame import GRAVEST_FIRST, LayerId, Problem
from opparity.harness.report.folding import folded_titles
from opparity.harness.report.gist import gist
from opparity.harness.report.machines import Machines
from opparity.harness.report.wording import counted, listed, one_line

LINES = 8
"""Between the headline and the line that says where the rest is."""
WIDTH = 300


class Need(IntEnum):
    """Where there are too many lines, the least needed go."""

    VERDICT = 0
    NEXT_STEP = 1
    REASON = 2
    DETAIL = 3
    BACKGROUND = 4


Lines = Iterator[tuple[Need, str]]


def brief(answer: Answer, folder: Path | None) -> list[str]:
    report = answer.report
    worse = {(row.backend, LayerId.of(row)) for row in baseline.worse(report)}
    # What a baseline excuses is no news.
    problems = sorted(
        answer.problems,
        key=lambda p: all((p.backend, x) not in worse for place in p.places for x in place),
    )
    said = [
        (Need.VERDICT, outcomes.against_baseline(report)),
        (Need.VERDICT, outcomes.incompleteness(report)),
        *_faulty(answer),
        *_explanations(problems),
        *_refusals(answer),
        *_our_failures(report),
        *_untested(answer),
        *_background(answer),
    ]
    if outcomes.status(report) == Exit.TOO_LITTLE_JUDGED:
        said += [(Need.NEXT_STEP, line) for line in outcomes.shortfalls(report)]
    lines: dict[str, Need] = {}
    for need, text in said:
        if text:
            lines.setdefault(one_line(text, WIDTH), need)
    if problems:
        lines[next_step(problems[0], report, folder)] = Need.NEXT_STEP
    kept = sorted(lines, key=lines.__getitem__)[:LINES]
    return [line for line in lines if line in kept]


def next_step(problem: Problem, report: Report, folder: Path | None) -> str:
    if problem.is_overflow:
        return "remedy: keep that layer in a wider precision, or scale its inputs down"
    if not folder:
        return f"reproducer: {report.run.command} again with --report DIR"
    return f"reproducer: {repeat.commands(report, folder, problem.backend)[-1].of(problem.case.id)}"


def _faulty(answer: Answer) -> Lines:
    """A line for each status, however many back ends differ."""
    named = list(answer.named())
    for status in GRAVEST_FIRST[:3]:
        groups = [group for each, group in named if each == status]
        if len(groups) > 3:
            names = dict.fromkeys(name for g in groups for name in g.backends or answer.counts)
            layers = sorted({layer for group in groups for layer in group.layers})
            yield (
                Need.VERDICT,
                f"{status}: {folded_titles(layers)}; each on some of {', '.join(names)}",
            )
        elif groups:
            parts = (f"{g.where}: {g.text or folded_titles(g.layers)}" for g in groups)
            yield Need.VERDICT, f"{status} {'; '.join(parts)}".replace(" :", ":", 1)


def _explanations(problems: list[Problem]) -> Lines:
    for at, problem in enumerate(problems[:3]):
        first, place = problem.findings[0], problem.places[0]
        types = listed([layer.type for layer in place], 3)
        what = f"{problem.titles(place)} ({types} at {place[0].whereabouts}) {problem.happening}"
        why = first.detail.partition(";")[0] if first.verdict == "mismatch" else gist(first.detail)
        why += "; the optimiser is the cause" * bool(first.optimiser)
        if not problem.is_located:
            what = f"{problem.titles(place)}, the model {problem.happening}"
        said = ", ".join(filter(None, (f"{what} on {problem.backend}", problem.circumstance)))
        yield Need.BACKGROUND if at else Need.REASON, f"{said}: {why}"
        if first.known and not at:
            yield Need.DETAIL, f"known {first.known.kind} ({first.known.id}): {first.known.cause}"


def _refusals(answer: Answer) -> Lines:
    """Failures that no test of single layers shows."""
    report = answer.report
    reasons = [f"{folded_titles(group.layers, 4)}: {group.text}" for group in answer.invalid]
    for some in report.run.unloaded.values():
        reasons += [f"{document}: {gist(why, 200)}" for document, why in some.items()]
    for result in {r.backend: r for r in report.results if r.diverges and not r.findings}.values():
        # `verify` quotes the runtime once, in a note, and not for each layer.
        own = f"{result.backend}: {result.detail}"
        reasons.append(gist(next((n for n in report.notes if own in n), own), WIDTH))
    reasons += [f"{r.verdict} on {r.backend}: {r.case}" for r in outcomes.unplaced(report)]
    yield from ((Need.BACKGROUND if at else Need.REASON, why) for at, why in enumerate(reasons[:3]))


def _our_failures(report: Report) -> Lines:
    failed = [result for result in report.results if result.verdict in OUR_FAILURES]
    if failed:
        first, kind = failed[0], outcomes.OUTCOMES[failed[0].verdict]
        names = dict.fromkeys(r.backend for r in failed if r.verdict == first.verdict)
        why, *rest = f"{kind.meaning if first.verdict == 'error' else first.detail}\n".splitlines()
        yield Need.NEXT_STEP, f"{first.verdict} on {', '.join(names)}: {gist(why, WIDTH)}"
        # An installer or an interpreter ends with what it lacked, after the address that it asked.
        asked = [line for line in rest if "://" in line]
        words = dict.fromkeys([*asked[-1:], *[line for line in rest if line.strip()][-1:]])
        yield Need.REASON, "; ".join(gist(line.strip()) for line in words)


def _untested(answer: Answer) -> Lines:
    gaps = [gap for gap in answer.gaps if not gap.text.startswith(OUR_FAILURES)]
    for at, gap in enumerate(gaps[:3]):
        more = f"; and {counted(len(gaps) - 3, 'more reason')}" if gaps[3:] else ""
        later = f"; that {gap.consequence}" if gap.followers else ""
        where = f"untested {gap.where}".rstrip()
        text = (
            f"{where}: {folded_titles(gap.layers, 4)} ({gap.types}): {gist(gap.text, 200)}{later}"
        )
        yield Need.DETAIL if at else Need.REASON, text + more * (at == 2)


def _background(answer: Answer) -> Lines:
    report = answer.report
    if report.outputs:
        yield Need.DETAIL, verified.output_statement(max(report.outputs, key=verified.gravity))
    alike = defaultdict[str, list[str]](list)
    for name, counts in answer.counts.items():
        tested = f"{counts.total() - counts['untested']:,} of {counts.total():,} layers tested"
        alike[f"{tested}, {counts['right']:,} right"].append(name)
    yield Need.DETAIL, "; ".join(f"{', '.join(names)}: {text}" for text, names in alike.items())
    yield Need.DETAIL, "; ".join(Machines(report).sentences())
    changed = {info.unlike_default: name for name, info in report.backends.items()}
    yield from ((Need.DETAIL, f"{name}: {text}") for text, name in changed.items() if text)
    caveats = [group for group in answer.caveats if group.text not in changed]
    if not answer.problems:
        yield from ((Need.BACKGROUND, _caveat(group)) for group in caveats[:2])
    yield from ((Need.BACKGROUND, gist(note, WIDTH)) for note in report.notes[:2])
    yield from ((Need.BACKGROUND, note) for note in answer.chains_not_run)


def _caveat(group: Group) -> str:
    return f"{folded_titles(group.layers, 2)} {group.where}".rstrip() + f": {gist(group.text)}"
