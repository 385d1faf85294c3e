"""What a case's trials on one back end add up to."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from opparity.harness.basics.errors import BadInput, Unavailable
from opparity.harness.dialects.dialect import Unimplemented, Unsupported
from opparity.harness.judging.attempt import Attempt
from opparity.harness.judging.results import DIVERGENT, Cause, Finding, Result, Verdict, Yardstick


@dataclass
class Tally:
    findings: dict[tuple[object, ...], Finding] = field(default_factory=dict)
    stopped: tuple[Verdict, str] | None = None
    note: str = ""
    no_gradient: str = ""
    """Why none has been judged, though the run asks for it."""
    seconds: float = 0.0
    unjudged: list[float] = field(default_factory=list)
    """For each data set of a graph, the share of elements that neither yardstick can judge."""
    _composed: list[bool] = field(default_factory=list)
    _largest: tuple[float, str, Yardstick] | None = None
    _allowances: set[str] = field(default_factory=set)

    def count(self, attempt: Attempt) -> None:
        self._composed.append(attempt.program.composed)
        self._allowances.update(attempt.judgement.allowances)
        self.note = self.note or attempt.note
        if attempt.verdict == "pass" and (share := attempt.judgement.share) is not None:
            own = share, attempt.sample.dataset, attempt.judgement.yardstick
            self._largest = max(self._largest or own, own)
        if self.unjudged:
            self.unjudged[-1] = max(self.unjudged[-1], attempt.judgement.unjudged)

    def record(self, finding: Finding, causes: Sequence[Cause | None]) -> None:
        """Keeps a finding for each spelling and cause: the first, or the first on ordinary data."""
        for cause in causes or [None]:
            key = finding.spelling, finding.verdict, finding.gradient, finding.steps, cause
            earlier = self.findings.get(key)
            if earlier is None or (earlier.is_extreme and not finding.is_extreme):
                self.findings[key] = replace(finding, known=cause)

    def result(self, case: str, backend: str, stale: tuple[str, ...]) -> Result:
        result = Result(
            case=case,
            backend=backend,
            verdict="pass",
            composed=bool(self._composed) and all(self._composed),
            detail=self.note,
            share=self._largest[0] if self._largest else None,
            dataset=self._largest[1] if self._largest else None,
            yardstick=self._largest[2] if self._largest else "bound",
            allowances=tuple(sorted(self._allowances)),
            stale=stale,
            seconds=round(self.seconds, 3),
            unjudged=round(sum(self.unjudged) / max(len(self.unjudged), 1), 4),
        )
        stopped = self.stopped
        if not (stopped or self.findings) and min(self.unjudged, default=0) == 1:
            stopped = "unsupported", "rounding could move every element as far as it is large"
        if not (stopped or self.findings) and self.no_gradient:
            reason = f"the forward pass is right, but there is no gradient: {self.no_gradient}"
            stopped = "unsupported", reason
        findings = sorted(
            self.findings.values(),
            key=lambda f: (bool(f.known), bool(f.gradient), DIVERGENT.index(f.verdict)),
        )
        result = replace(result, findings=tuple(findings))
        if stopped:
            return replace(result, verdict=stopped[0], detail=stopped[1], share=None)
        if not findings:
            return result
        first = findings[0]
        return replace(
            result,
            verdict=first.verdict,
            known=bool(first.known),
            detail=f"{first.detail} [{first.trial}]",
            share=first.share,
            dataset=first.dataset,
            yardstick=first.yardstick,
        )


def verdict_of(failure: Exception) -> tuple[Verdict, str]:
    """The verdict and its detail for an exception that ended a run. Bad input is raised again."""
    match failure:
        case BadInput():
            raise failure
        case Unsupported():
            return "unsupported", str(failure)
        case Unimplemented():
            return "unimplemented", str(failure)
        case Unavailable():
            return "unavailable", str(failure)
    return "error", "".join(traceback.format_exception(failure, limit=-4))
