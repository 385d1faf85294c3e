"""What a hunt finds, and when two finds count as one cause."""

import dataclasses
import re
from dataclasses import dataclass

from opparity.harness.backend import backends
from opparity.harness.judging.results import Finding, Result
from opparity.ops.case import Case, Origin


@dataclass(frozen=True)
class Symptom:
    backend: str
    op: str
    verdict: str
    spelling: str
    words: str
    """The start of the runtime's or the judge's message, without its numbers."""


@dataclass
class Find:
    symptom: Symptom
    case: Case
    finding: Finding
    times: int = 1

    def accounts_for(self, symptom: Symptom, case: Case) -> bool:
        """A mode or flag that survived shrinking is part of the cause, so it must agree."""
        needed = {
            name: value
            for name, value in self.case.stated_attributes().items()
            if isinstance(value, bool | str)
        }
        return symptom == self.symptom and all(getattr(case.op, n) == v for n, v in needed.items())


def symptom_of(case: Case, backend: str, finding: Finding) -> Symptom:
    message = finding.detail.partition(":")[0] if finding.verdict == "mismatch" else finding.detail
    words = " ".join(re.findall(r"\b[A-Za-z_]{3,}\b", message)[:24])
    return Symptom(backend, case.op.name, finding.verdict, finding.spelling, words)


def unexplained(case: Case, result: Result) -> dict[Symptom, Finding]:
    """Each new symptom of a result, in the first spelling that shows it."""
    first: dict[Symptom, tuple[Symptom, Finding]] = {}
    for finding in result.findings:
        if not finding.known:
            symptom = symptom_of(case, result.backend, finding)
            first.setdefault(dataclasses.replace(symptom, spelling=""), (symptom, finding))
    return dict(first.values())


def in_spelling(case: Case, symptom: Symptom, document: str = "") -> Case:
    """The case, tied to the spelling that failed; it runs in no other on that back end."""
    dialect = backends()[symptom.backend].language().name
    origin = Origin(document, 2, case.id, dialect, spelling=symptom.spelling)
    return dataclasses.replace(case, origins=(origin,))
