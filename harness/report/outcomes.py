"""How results are grouped and counted wherever they are shown."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

from opparity.harness.basics.errors import Exit
from opparity.harness.judging.results import DIVERGENT, OUR_FAILURES, Part, Report, Result, Status
from opparity.harness.report import baseline
from opparity.harness.report.blame import LayerId
from opparity.harness.report.folding import folded_titles
from opparity.harness.report.wording import counted, one_line, percent


@dataclass(frozen=True)
class Outcome:
    """A verdict, refined so that nothing else can be mistaken for a plain pass."""

    name: str
    letter: str
    """Follows a count in plain text. Capitals fail the run."""
    symbol: str
    meaning: str
    fails: bool = False

    @property
    def tone(self) -> str:
        """Its class on the page."""
        return "bad" if self.fails else self.name.replace(" ", "-")


OUTCOMES = {
    outcome.name: outcome
    for outcome in (
        Outcome("pass", "", "✓", "within the bound, or an invalid case refused"),
        Outcome("composed", "c", "◇", "passes, built from the runtime's other layers"),
        Outcome("untested", "?", "?", "it judged nothing of its layer; the reason is given"),
        Outcome("known failure", "f", "△", "a refusal, crash or hang, whose cause is recorded"),
        Outcome("known wrong", "w", "▲", "a silently wrong answer, whose cause is recorded"),
        Outcome("unsupported", "u", "∅", "the runtime cannot express the case"),
        Outcome("right only alone", "L", "⊗", "passes, but its layer is not right", fails=True),
        Outcome("invalid layer", "V", "⊘", "the runtime rightly refuses the layer", fails=True),
        Outcome("mismatch", "M", "≠", "a wrong dtype, shape or value", fails=True),
        Outcome("refused", "R", "⊣", "the runtime rejected a valid case", fails=True),
        Outcome("crash", "X", "✕", "the runtime died", fails=True),
        Outcome("timeout", "T", "∞", "the runtime hung", fails=True),
        Outcome("stale", "S", "↺", "a known divergence no longer shows", fails=True),
        Outcome("unimplemented", "I", "…", "nobody has written this lowering", fails=True),
        Outcome(
            "unavailable", "A", "↓", "the runtime could not be installed or reached", fails=True
        ),
        Outcome("error", "E", "!", "a fault of opparity", fails=True),
    )
}

OutcomeCounts = Counter[str]

MUCH_UNJUDGED = 0.1
IN_GRADIENT = "only in the gradient"

VERBS: dict[Status, tuple[str, str]] = {
    "wrong": ("is wrong", "are wrong"),
    "fails": ("fails", "fail"),
    "fragile": ("is fragile", "are fragile"),
    "untested": ("is untested", "are untested"),
    "lossy": ("is lossy", "are lossy"),
}
"""What a headline says of layers that are not right, the gravest first."""


def outcome(result: Result) -> Outcome:
    if result.status == Exit.DIVERGENCE and result.findings and result.verdict not in DIVERGENT:
        return OUTCOMES[result.findings[0].verdict]
    if result.status != Exit.OK:
        only_stale = result.known or result.verdict in ("pass", "unsupported")
        return OUTCOMES["stale" if result.stale and only_stale else result.verdict]
    if result.known:
        return OUTCOMES["known wrong" if result.verdict == "mismatch" else "known failure"]
    return OUTCOMES["composed" if result.composed and result.verdict == "pass" else result.verdict]


def ran(result: Result) -> bool:
    """Whether the runtime was put to the test."""
    return result.verdict == "pass" or result.diverges


def only_in_gradient(result: Result) -> bool:
    return bool(result.findings) and all(finding.gradient for finding in result.findings)


def gradient_note(result: Result) -> str:
    """What a result's first line says if its forward pass is right; otherwise empty."""
    verb = "wrong" if result.verdict == "mismatch" else "fails"
    return f"{verb} {IN_GRADIENT}" * only_in_gradient(result)


def is_partly_judged(result: Result) -> bool:
    return ran(result) and result.unjudged >= MUCH_UNJUDGED


def caveats(result: Result) -> list[str]:
    """What a verdict rests on."""
    notes = ["composed from the runtime's other layers, so not its own"] * result.composed
    notes += [f"needed the allowance {name}" for name in result.allowances]
    if result.yardstick == "typical":
        notes.append("decided by the typical error of whole tensors")
    if is_partly_judged(result):
        notes.append(f"{percent(result.unjudged)} of the output could not be judged")
    return notes


def partly_judged(report: Report) -> str:
    """A warning for passes that say little; otherwise empty."""
    count = sum(r.verdict == "pass" and is_partly_judged(r) for r in report.results)
    if not count:
        return ""
    share = f"{MUCH_UNJUDGED:.0%} or more of the output"
    return f"In {counted(count, 'passing result')}, {share} could not be judged."


def left_out(report: Report) -> str:
    """What the chosen suite did not run; empty if nothing."""
    if not report.run.left_out:
        return ""
    count = counted(report.run.left_out, "more result")
    return f"This is the chosen suite. It leaves out {count}, which --all-cases would give."


def tally(results: Iterable[Result]) -> OutcomeCounts:
    return Counter(outcome(result).name for result in results)


def in_order(counts: OutcomeCounts) -> list[tuple[Outcome, int]]:
    return [(kind, counts[name]) for name, kind in OUTCOMES.items() if counts[name]]


def in_words(counts: OutcomeCounts) -> str:
    return ", ".join(f"{count:,} {kind.name}" for kind, count in in_order(counts)) or "no results"


def status(report: Report) -> Exit:
    """The exit status of the run. For a model, what was seen to be wrong comes before all else."""
    if report.run.command == "run":
        found = [result.status for result in report.results] + [s for s, _ in setbacks(report)]
        # That too little was judged must not hide what was seen.
        return max(found, default=Exit.OK, key=lambda s: (s and s != Exit.TOO_LITTLE_JUDGED, s))
    if any(row.status != "untested" for row in baseline.worse(report)) or unplaced(report):
        return Exit.DIVERGENCE
    if baseline.is_too_noisy(report):
        return Exit.DIVERGENCE
    if any(result.verdict in OUR_FAILURES for result in report.results) or not report.run.complete:
        return Exit.HARNESS_FAILED
    return Exit.TOO_LITTLE_JUDGED if shortfalls(report) else Exit.OK


def setbacks(report: Report) -> list[tuple[Exit, str]]:
    """What fails a night beside its results. Only its first suite must run to its end."""
    if not (night := report.run.night):
        return []
    found = [
        (Exit.HARNESS_FAILED, f"the {p.name} broke") for p in night.parts if p.state == "broke"
    ]
    if night.regressions:
        found.append((Exit.DIVERGENCE, counted(night.regressions, "regression")))
    if night.finds_fail and night.news:
        found.append((Exit.DIVERGENCE, counted(len(night.news), "new find")))
    late = [p for p in night.parts[:1] if p.state in ("waits", "cut short")]
    return found + [(Exit.TOO_LITTLE_JUDGED, f"the {p.name} did not finish") for p in late]


def parts(report: Report) -> Iterator[tuple[Part, str]]:
    """A night's parts, each with what came of it."""
    night = report.run.night
    for part in night.parts if night else ():
        told = in_words(tally(r for r in report.results if part.holds(*r.key)))
        yield part, "; ".join(filter(None, (told * (part.kind == "suite"), part.detail)))


def unfinished(report: Report) -> list[Part]:
    return [p for p in report.run.night.parts if p.state != "done"] if report.run.night else []


def unplaced(report: Report) -> list[Result]:
    """The divergences of cases that name no layer."""
    placed = {
        c.id for c in report.cases if report.layers and (c.origins or any(map(any, c.chains)))
    }
    return [result for result in report.results if result.diverges and result.case not in placed]


def layer_counts(report: Report) -> dict[str, Counter[Status]]:
    counts = {backend: Counter[Status]() for backend in report.backends}
    for row in report.layers:
        counts[row.backend][row.status] += 1
    return counts


def shortfalls(report: Report) -> list[str]:
    """How too little of a model was judged. A shard leaves that to `merge`."""
    run = report.run
    if run.command == "run" or run.shard or not run.complete:
        return []
    shares = {
        name: 100 - Fraction(100 * counts["untested"], counts.total())
        for name, counts in layer_counts(report).items()
        if counts
    }
    if not any(shares.values() if shares else map(ran, report.results)):
        return ["No layer was tested, which no option accepts"]
    found, least = [], 100 if run.min_coverage is None else run.min_coverage
    lowest = min(shares, key=shares.__getitem__, default="")
    if lowest and shares[lowest] < Fraction(str(least)):
        enough = f"{10 * shares[lowest] // 1 / 10:g}"
        tested = f"{lowest} tested {enough}% of the layers, and {least:g}% are required"
        found.append(f"{tested}: --min-coverage {enough} accepts that")
    outputs = report.conversion.outputs if report.conversion and least == 100 else ()
    if not found and any(y.snr is None for y in outputs):
        found.append("An output's error is not known: a --min-coverage below 100 accepts that")
    if run.baseline and any(row.status == "untested" for row in baseline.worse(report)):
        found.append("A layer is newly untested: a report of this run as --baseline accepts that")
    return found


def against_baseline(report: Report) -> str:
    """How the layers compare with the run's baseline; empty if it has none."""
    run = report.run
    if not run.baseline:
        return ""
    is_whole = run.complete and not run.shard
    rows = [row for row in baseline.worse(report) if is_whole or row.status != "untested"]
    names = sorted(set(map(LayerId.of, rows)))
    if not names:
        return f"No layer is worse than in {run.baseline}" + " so far" * (not is_whole)
    some = f"{counted(len(names), 'layer')} {'are' if names[1:] else 'is'}"
    return f"{some} worse than in {run.baseline}: {folded_titles(names)}"


def notices(report: Report, quote: Callable[[str, int], str] = one_line) -> list[str]:
    """What bears on a model's exit status, beside its layers."""
    unloaded = (
        f"{document}: {quote(why, 600)}"
        for some in report.run.unloaded.values()
        for document, why in some.items()
    )
    return list(filter(None, (against_baseline(report), *unloaded, *shortfalls(report))))


def tone(report: Report) -> str:
    """Good only if nothing is left unknown."""
    if found := status(report):
        is_unfinished = found == Exit.HARNESS_FAILED and not (failures(report) or setbacks(report))
        return "warn" if found == Exit.TOO_LITTLE_JUDGED or is_unfinished else "bad"
    is_whole = report.run.complete and any(map(ran, report.results)) and not unfinished(report)
    if report.run.command != "run":
        # Earlier releases did not record the layers that an option left out.
        is_whole &= bool(report.run.documents) and all(r.status == "right" for r in report.layers)
    return "good" if is_whole else "warn"


def fails(report: Report, result: Result) -> bool:
    """A user's model is wrong all the same when the cause is known."""
    return result.status != Exit.OK or (report.run.command != "run" and result.diverges)


def failures(report: Report) -> list[Result]:
    """The results that fail the run, those without a known cause first."""
    return sorted((r for r in report.results if fails(report, r)), key=lambda r: r.known)


def headline(report: Report) -> str:
    if report.layers:
        now = report.conversion
        noisy = f"; an output has only {now.snr:g} dB" if now and now.noisy else ""
        return _layer_headline(report) + noisy
    failed, known = len(failures(report)), sum(result.known for result in report.results)
    attention = f"{counted(failed, 'result')} {'needs' if failed == 1 else 'need'} attention"
    if reasons := ", ".join([attention] * bool(failed) + [text for _, text in setbacks(report)]):
        return reasons[0].upper() + reasons[1:]
    if not any(map(ran, report.results)):
        return "Nothing ran"
    found = "No unexplained divergence" if known else "No divergence"
    if report.run.command != "run":
        found = "The layers that were tested are right"
    if late := unfinished(report):
        return f"{found} in what ran; {counted(len(late), 'part')} did not finish"
    return found if report.run.complete else f"{found} so far"


def divergences(report: Report) -> list[tuple[bool, str]]:
    """Whether they are silent, and their count in words. A failure at least shows itself."""
    diverging = [result for result in report.results if result.verdict in DIVERGENT]
    found = []
    for silent, noun in ((True, "silently wrong answer"), (False, "failure")):
        if known := [r.known for r in diverging if (r.verdict == "mismatch") == silent]:
            found.append((silent, f"{counted(len(known), noun)} ({sum(known):,} known)"))
    return found


def _layer_headline(report: Report) -> str:
    """A layer counts once, by its gravest status on any back end."""
    by_backend = [[r.status for r in report.layers if r.backend == b] for b in report.backends]
    gravest = Counter(
        next((status for status in VERBS if status in statuses), "right")
        for statuses in zip(*by_backend, strict=False)
    )
    total = counted(gravest.total(), "layer")
    wrong = [f for result in report.results for f in result.findings if f.verdict == "mismatch"]
    only = f" {IN_GRADIENT}" * bool(wrong and all(finding.gradient for finding in wrong))
    parts = [
        (f"{n:,}", verbs[n > 1] + only * (status in ("wrong", "fragile")))
        for status, verbs in VERBS.items()
        if (n := gravest[status])
    ]
    if not parts:
        everything = f"All {total} are right" if gravest.total() > 1 else "Its one layer is right"
        found = everything if report.run.documents else "The layers that were tested are right"
        return found if report.run.complete else f"{found} so far"
    (count, verb), *others = parts
    return ", ".join([f"{count} of {total} {verb}", *map(" ".join, others)])


def incompleteness(report: Report) -> str:
    """A warning for a run that stopped early; otherwise empty."""
    if report.run.complete:
        return ""
    planned = f" of {report.run.planned:,}" if report.run.planned else ""
    return f"Incomplete: the run stopped after {len(report.results):,}{planned} results."
