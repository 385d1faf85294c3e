"""What is known of each layer on one back end, and the results that this comes to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opparity.harness.judging.judge import Judgement
from opparity.harness.judging.results import OWN_DATA, Finding, OutputRow, Result, Verdict
from opparity.ops.case import Case
from opparity.ops.oracle.expected import Expected
from opparity.ops.tensor import Array

MOST_UNJUDGED = 0.5
"""Where both yardsticks are too wide for this share of the elements, nothing counts as judged."""

NO_ELEMENT = "it gives no element on this input"
ONLY_ALONE = "judged only by itself, so a fault of a rewrite with its neighbours would not show"


@dataclass(frozen=True)
class Fault:
    """One layer, or a chain of them, that comes out wrong on these values."""

    indices: Sequence[int]
    case: Case
    values: Sequence[Array]
    findings: Sequence[Finding]


@dataclass
class LayerLedger:
    backend: str
    iterations: Mapping[int, Sequence[int]] = field(default_factory=dict)
    closest: dict[int, Judgement] = field(default_factory=dict)
    """For each layer, the pass of a value that it gives with the largest share of its yardstick."""
    unjudged: dict[int, float] = field(default_factory=dict)
    """The least share of elements that neither yardstick could judge, alone or in any window."""
    why_unjudged: dict[int, str] = field(default_factory=dict)
    allowances: dict[int, set[str]] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    in_place: set[int] = field(default_factory=set)
    """The layers of the windows that were judged."""
    blamed: set[int] = field(default_factory=set)
    stopped: dict[int, tuple[Verdict, str]] = field(default_factory=dict)
    """What overrules a layer's passes, or explains why it has none."""
    outputs: list[OutputRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def passed(self, indices: Sequence[int], judgement: Judgement, right: Expected) -> None:
        """Records that these layers pass. `right` is the value that the last of them gives."""
        last, unjudged = indices[-1], judgement.unjudged if right.value.size else 1.0
        for index in indices:
            self.unjudged[index] = min(unjudged, self.unjudged.get(index, 1.0))
        if unjudged < MOST_UNJUDGED:
            earlier = self.closest.get(last, judgement)
            self.closest[last] = max(judgement, earlier, key=lambda each: each.share or 0.0)
            self.allowances.setdefault(last, set()).update(judgement.allowances)
        else:
            self.why_unjudged.setdefault(last, _why_unjudged(right))

    def blame(self, fault: Fault) -> None:
        self.faults.append(fault)
        for index in fault.indices:
            if index not in self.blamed:
                self.blamed.update(self.iterations.get(index, [index]))

    def is_untested(self, index: int) -> bool:
        return index not in self.blamed and self.unjudged.get(index, 1.0) >= MOST_UNJUDGED

    def results(self, ids: Sequence[str], reasons: Mapping[int, str]) -> Iterator[Result]:
        """A result for each layer. `reasons` say why the oracle could not compute one."""
        for index, case in enumerate(ids):
            result = Result(case=case, backend=self.backend, verdict="pass")
            alone = [f for f in self.faults if not f.case.chains and f.indices[0] == index]
            if alone:
                findings = [finding for fault in alone for finding in fault.findings]
                yield self.result_of(replace(alone[0], findings=findings), case)
            elif index in self.stopped:
                verdict, detail = self.stopped[index]
                yield replace(result, verdict=verdict, detail=detail)
            elif self.is_untested(index):
                why = self.why_unjudged.get(index) or reasons.get(index)
                why = why or "no value that it gives could be judged"
                yield replace(result, verdict="unsupported", detail=why)
            else:
                closest = self.closest.get(index, Judgement())
                yield replace(
                    result,
                    detail=ONLY_ALONE * (index not in self.in_place),
                    share=closest.share,
                    yardstick=closest.yardstick,
                    dataset=OWN_DATA,
                    allowances=tuple(sorted(self.allowances.get(index, ()))),
                    unjudged=round(self.unjudged.get(index, 0.0) * (index not in self.blamed), 4),
                )

    def summed_up(self, results: Sequence[Result]) -> list[Result]:
        """`results`, but that each iteration without a finding has its whole loop's."""
        found = list(results)
        for row in (row for index, row in self.iterations.items() if index == row[0]):
            own = [results[index] for index in row if not results[index].findings]
            passes = [each for each in own if each.verdict == "pass"]
            stopped = [results[index] for index in row if index in self.stopped]
            failing = [x for x in (*stopped, *own) if x.verdict != "pass" and not x.findings]
            if failing and (stopped or len(passes) <= MOST_UNJUDGED * len(own)):
                summary = failing[0]
            elif passes:
                summary = max(passes, key=lambda each: each.share or 0.0)
                partly = f"judged in {len(passes)} of its {len(own)} iterations" * bool(failing)
                summary = replace(
                    summary,
                    detail=partly or max(each.detail for each in passes),
                    allowances=tuple(sorted({name for x in passes for name in x.allowances})),
                )
            for index in (index for index in row if not results[index].findings):
                found[index] = replace(summary, case=results[index].case)
        return found

    def result_of(self, fault: Fault, case: str) -> Result:
        first = fault.findings[0]
        return Result(
            case=case,
            backend=self.backend,
            verdict=first.verdict,
            known=bool(first.known),
            detail=f"{first.detail} [{first.trial}]",
            share=first.share,
            yardstick=first.yardstick,
            dataset=OWN_DATA,
            findings=tuple(fault.findings),
        )


def _why_unjudged(right: Expected) -> str:
    if not right.value.size:
        return NO_ELEMENT
    is_open = np.isinf(right.tolerance)
    if is_open.mean() >= MOST_UNJUDGED:
        return "no specification defines its result on these values"
    if ((right.value != right.value) & ~is_open).mean() >= MOST_UNJUDGED:
        return "it gives NaN, as it must for the NaN in its input, and that shows nothing"
    return "on these values, rounding alone could move its result by as much as it is large"
