"""The status of each of a model's layers on each back end."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from msgspec import UNSET

from opparity.harness.judging.results import (
    DIVERGENT,
    ORACLE,
    LayerRow,
    Pair,
    Report,
    Result,
    Status,
)
from opparity.harness.judging.trials import is_bare
from opparity.harness.report import blame, outcomes
from opparity.harness.report.blame import LayerId, Place, Problem
from opparity.harness.report.wording import listed, one_line
from opparity.ops.case import Origin
from opparity.ops.suite.casefile import CaseRecord, Skipped
from opparity.ops.tensor import precision_of

INVALID = "the layer is invalid"


@dataclass(frozen=True)
class Standing:
    """A row of `layers`, with what lies behind it."""

    layer: LayerId
    backend: str
    status: Status
    reason: str
    case: str = ""
    """The id of the case whose result decides, if there is one."""
    follows: int | None = None
    caveats: tuple[str, ...] = ()
    """What the verdict rests on."""
    stretch: str = ""
    """Where a fault that was not located is, if this layer is wrong only for standing there."""
    pair: Pair | None = None

    @property
    def is_invalid(self) -> bool:
        return self.status == "fails" and self.reason.startswith(INVALID)

    def row(self) -> LayerRow:
        reason = "; ".join(filter(None, (self.reason, *self.caveats)))
        layer = {**vars(self.layer), "module": self.layer.module or UNSET}
        row = LayerRow(**layer, backend=self.backend, status=self.status, reason=reason)
        if pair := self.pair:
            return replace(row, source=pair.source, snr=pair.snr, effect=pair.effect)
        return replace(row, source="", snr=None, effect=None) if self.backend == ORACLE else row


def standings(report: Report, problems: list[Problem]) -> list[Standing]:
    """In the order of the files."""
    blamed: dict[tuple[str, LayerId], list[tuple[Problem, Place]]] = defaultdict(list)
    for problem in problems:
        for place in problem.places:
            for layer in place:
                blamed[problem.backend, layer].append((problem, place))
    found = []
    for alone in _alone(report):
        # Two files of one name can have different layers in the same place.
        own = blamed.get((alone.backend, alone.layer), ())
        gravest = next(((p, at) for p, at in own if p.in_chain or p.case.id == alone.case), None)
        found.append(_blamed(alone, *gravest) if gravest else alone)
    if len(report.run.options.precisions) > 1 or report.run.command == "verify":
        found = _gravest(found)
    return sorted(_unloaded(report, found), key=lambda each: each.layer)


def _unloaded(report: Report, found: list[Standing]) -> Iterator[Standing]:
    """Every layer of a file that does not load fails, unless one that is not right explains it.

    An untested layer that the refusal names may be a custom one, which its owners plug in.
    """

    def refusal(each: Standing) -> str:
        return report.run.unloaded.get(each.backend, {}).get(each.layer.document, "")

    def explains(each: Standing) -> bool:
        is_named = each.layer.type in re.findall(r"\w+", refusal(each))
        return each.status == "fails" or (each.status == "untested" and is_named)

    explained = {(each.backend, each.layer.document) for each in found if explains(each)}
    for each in found:
        is_told = each.status == "wrong" or (each.backend, each.layer.document) in explained
        if refusal(each) and not is_told:
            yield Standing(each.layer, each.backend, "fails", one_line(refusal(each), 600))
        else:
            yield each


def _gravest(found: list[Standing]) -> list[Standing]:
    """A layer has a case for each precision, sample or iteration, and the worst counts."""
    kept: dict[tuple[LayerId, str], Standing] = {}
    for each in sorted(found, key=lambda each: blame.GRAVEST_FIRST.index(each.status)):
        kept.setdefault((each.layer, each.backend), each)
    return list(kept.values())


def rows(report: Report) -> tuple[LayerRow, ...]:
    return tuple(standing.row() for standing in standings(report, blame.problems(report)))


def title(case: CaseRecord) -> str:
    """A model's case by the names of its layers, or of its first chain's."""
    if names := [LayerId.of(origin, case.op).title for origin in case.origins]:
        return listed(list(dict.fromkeys(names)), 3)
    chain = case.chains[0] if case.chains else ()
    names = list(dict.fromkeys(LayerId.of(origin).title for origin in chain if origin))
    shown = " -> ".join([names[0], "...", names[-1]] if names[4:] else names)
    return listed([shown] * len(case.chains), 1) if shown else case.id


def _alone(report: Report) -> Iterator[Standing]:
    """Each layer's standing, but for the findings."""
    results = {(result.case, result.backend): result for result in report.results}
    skipped = [node for node in report.skipped if node.computes]
    named = {*map(LayerId.of, skipped), *(LayerId.of(o) for c in report.cases for o in c.origins)}
    chained = {LayerId.of(o) for c in report.cases for chain in c.chains for o in chain if o}
    for backend in report.backends:
        for case in report.cases:
            result = results.get((case.id, backend))
            for origin in case.origins:
                status, reason = _verdict(report, case, origin, result)
                if result and result.sample and status != "right":
                    reason += f" (for the sample {result.sample})"
                caveats = _caveats(case, result) if result and status == "right" else ()
                layer, decides = LayerId.of(origin, case.op), case.id if result else ""
                pair = result.pair if result else None
                yield Standing(layer, backend, status, reason, decides, caveats=caveats, pair=pair)
        yield from (_skipped(node, backend) for node in skipped)
        for layer in chained - named:
            yield Standing(layer, backend, "untested", "the file holds it only within a chain")


def _skipped(node: Skipped, backend: str) -> Standing:
    if node.invalid:
        return Standing(LayerId.of(node), backend, "fails", f"{INVALID}: {node.reason}")
    return Standing(LayerId.of(node), backend, "untested", node.reason, follows=node.follows)


def _verdict(
    report: Report, case: CaseRecord, origin: Origin, result: Result | None
) -> tuple[Status, str]:
    if origin.unspecified:
        reason = "the standard leaves the result open, and runtimes differ"
        return "untested", f"{reason}: {origin.unspecified}"
    if blame.is_invalid_layer(case, origin):
        return "fails", f"{INVALID}: {case.invalid}"
    if result is None:
        return "untested", absence(report)
    if result.verdict not in ("pass", *DIVERGENT):
        where = f"in {precision_of(case.inputs)}, " * (len(report.run.options.precisions) > 1)
        return "untested", where + why_not_run(result)
    if result.verdict in DIVERGENT and not result.findings:
        return "fails", result.detail
    if case.outputs and not any(tensor.size for tensor in case.outputs) and not is_bare(origin):
        return "untested", "its outputs are empty, so no element was judged"
    if result.unjudged == 1 and result.yardstick == "bound":
        return "untested", "no element could be judged"
    if any(finding.verdict == "timeout" for finding in result.findings):
        return "untested", "its trials ended when an equal layer or a chain hung"
    if (pair := result.pair) and pair.lossy:
        return "lossy", "; ".join(filter(None, (f"its own ratio is {pair.snr:g} dB", pair.cause)))
    return "right", "an invalid case, rightly refused" if case.invalid else ""


def absence(report: Report) -> str:
    """Why a case has no result."""
    reasons = {
        "it is in another shard": report.run.shard,
        "the run stopped before it": not (report.run.shard and report.run.complete),
    }
    return ", or ".join(reason for reason, holds in reasons.items() if holds)


def why_not_run(result: Result) -> str:
    """The last line of a traceback is the one that says what happened."""
    detail = result.detail.strip()
    detail = detail.rpartition("\n")[2] if result.verdict == "error" else detail
    # "unsupported" would blame the runtime for what may be a limit of ours.
    words = [result.verdict] * (result.verdict != "unsupported" or not detail)
    return ": ".join(filter(None, [*words, one_line(detail, 600)]))


def _caveats(case: CaseRecord, result: Result) -> tuple[str, ...]:
    partly = [result.detail] if result.detail and not (result.findings or case.invalid) else []
    return (*outcomes.caveats(result), *partly, *(f"assumed: {note}" for note in case.assumed))


def _blamed(alone: Standing, problem: Problem, place: Place) -> Standing:
    if alone.pair:
        return replace(
            alone, status=problem.status, reason=one_line(problem.findings[0].detail, 600)
        )
    what = ", ".join(filter(None, (problem.happening, problem.circumstance)))
    stretch = "" if problem.is_located else problem.titles(place)
    if stretch:
        what = f"{stretch}, the model {problem.happening}"
    elif len(place) > 1:
        what = f"the chain {problem.titles(place)} {problem.happening}"
    causes = [f"known {c.kind} ({c.id}): {c.cause}" for c in problem.causes if c]
    reason = "; ".join([f"{what}: {one_line(problem.evidence, 600)}", *causes])
    found = Standing(alone.layer, alone.backend, problem.status, reason, problem.case.id)
    return replace(found, caveats=alone.caveats, stretch=stretch)
