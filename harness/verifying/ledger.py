"""What is known of each layer on one back end, and the results that this comes to."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from opparity.harness.judging.results import OWN_DATA, Finding, OutputRow, Result, Verdict
from opparity.ops.case import Case
from opparity.ops.tensor import Array

MOST_UNJUDGED = 0.5
"""Where the bound is too wide for this share of the elements, nothing counts as judged."""

ONLY_ALONE = "judged only by itself, so a fault of a rewrite with its neighbours would not show"


@dataclass(frozen=True)
class Fault:
    """One layer, or a chain of them, that comes out wrong on these values."""

    indices: Sequence[int]
    case: Case
    values: Sequence[Array]
    findings: Sequence[Finding]


@dataclass
class Ledger:
    backend: str
    shares: dict[int, float] = field(default_factory=dict)
    """For each layer, the largest error of a value that it gives, over its bound."""
    unjudged: dict[int, float] = field(default_factory=dict)
    """The least share of elements whose bound was too wide, alone or in any window."""
    allowances: dict[int, set[str]] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    in_place: set[int] = field(default_factory=set)
    """The layers of the windows that were judged."""
    blamed: set[int] = field(default_factory=set)
    stopped: dict[int, tuple[Verdict, str]] = field(default_factory=dict)
    """What overrules a layer's passes, or explains why it has none."""
    outputs: list[OutputRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def passed(
        self, indices: Sequence[int], share: float, unjudged: float, allowances: Iterable[str]
    ) -> None:
        """The last of the layers gives the value."""
        for index in indices:
            self.unjudged[index] = min(unjudged, self.unjudged.get(index, 1.0))
        if unjudged < MOST_UNJUDGED:
            self.shares[indices[-1]] = max(share, self.shares.get(indices[-1], 0.0))
            self.allowances.setdefault(indices[-1], set()).update(allowances)

    def results(self, ids: Sequence[str], reasons: Mapping[int, str]) -> Iterator[Result]:
        """One for each layer. `reasons` say why the oracle could not compute one."""
        alone = {fault.indices[0]: fault for fault in self.faults if not fault.case.chains}
        for index, case in enumerate(ids):
            result = Result(case=case, backend=self.backend, verdict="pass")
            unjudged = 0.0 if index in self.blamed else self.unjudged.get(index)
            if index in alone:
                yield self.result_of(alone[index], case)
            elif index in self.stopped:
                verdict, detail = self.stopped[index]
                yield dataclasses.replace(result, verdict=verdict, detail=detail)
            elif unjudged is None or unjudged >= MOST_UNJUDGED:
                why = "the bound is too wide to mean anything on these values"
                why = why if unjudged else reasons.get(index, "no value that it gives was seen")
                yield dataclasses.replace(result, verdict="unsupported", detail=why)
            else:
                yield dataclasses.replace(
                    result,
                    detail=ONLY_ALONE * (index not in self.in_place),
                    share=self.shares.get(index),
                    dataset=OWN_DATA,
                    allowances=tuple(sorted(self.allowances.get(index, ()))),
                    unjudged=round(unjudged, 4),
                )

    def result_of(self, fault: Fault, case: str) -> Result:
        first = fault.findings[0]
        return Result(
            case=case,
            backend=self.backend,
            verdict=first.verdict,
            known=bool(first.known),
            detail=f"{first.detail} [{first.trial}]",
            share=first.share,
            dataset=OWN_DATA,
            findings=tuple(fault.findings),
        )
