"""Which of a model's layers answer for each finding."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Self

from opparity.harness.backend import record_of
from opparity.harness.judging.backward import inputs_named
from opparity.harness.judging.results import (
    ORACLE,
    Cause,
    Finding,
    LayerRow,
    Report,
    Result,
    Status,
)
from opparity.harness.judging.trials import is_bare
from opparity.harness.report.wording import listed, steps
from opparity.ops.case import Case, Chain, Origin
from opparity.ops.suite.casefile import CaseRecord, Skipped
from opparity.ops.tensor import OutOfScope, precision_of

GRAVEST_FIRST: tuple[Status, ...] = ("wrong", "fails", "fragile", "untested", "lossy", "right")

EXPORTED_PATH = re.compile(r"(/[^/]+){2,}")

WHAT_HAPPENS = {
    "mismatch": "comes out wrong",
    "refused": "is refused",
    "crash": "crashes",
    "timeout": "hangs",
}


@dataclass(frozen=True, order=True)
class LayerId:
    document: str
    line: int
    name: str
    type: str = field(compare=False)
    module: str = field(compare=False)

    @classmethod
    def of(cls, node: Origin | Skipped | LayerRow, op: str = "") -> Self:
        return cls(node.document, node.line, node.name, node.type or op, node.module or "")

    @property
    def title(self) -> str:
        """Its module's path and its own name, as in `layers.0.mlp.down_proj/MatMul`."""
        name = " ".join(self.name.split()) or f"{self.type} at {self.line}"
        if self.module:
            return f"{self.module}/{name}"
        if not EXPORTED_PATH.fullmatch(name):
            return name
        _, *scopes, own = name.split("/")
        # The exporter names a list of modules again in each of them: /layer1/layer1.0/conv1/Conv.
        pairs = itertools.pairwise([*scopes, ""])
        return ".".join(x for x, inner in pairs if not inner.startswith(f"{x}.")) + f"/{own}"

    @property
    def whereabouts(self) -> str:
        """Its line, with the name to search the file for if its title does not show that."""
        is_shown = self.module or not EXPORTED_PATH.fullmatch(self.name)
        return str(self.line) if is_shown else f"{self.line}, named {self.name}"

    def __str__(self) -> str:
        name = self.title if self.module else self.name
        return " ".join(f"{self.document}:{self.line} {name}".split())


Place = tuple[LayerId, ...]
"""One layer, or the fewest that fail together."""


@dataclass(frozen=True)
class Problem:
    """One way to fail on one back end, wherever the model has it."""

    backend: str
    case: CaseRecord
    findings: tuple[Finding, ...]
    """The gravest first."""
    in_chain: bool
    sample: str = ""
    places: list[Place] = field(default_factory=list)

    @property
    def status(self) -> Status:
        return status_of(self.findings[0])

    @property
    def is_located(self) -> bool:
        return self.findings[0].located

    @property
    def is_overflow(self) -> bool:
        return self.findings[0].kind == "overflow"

    @property
    def where(self) -> str:
        return listed([self.titles(place, str) for place in self.places])

    def titles(self, place: Place, name: Callable[[LayerId], str] = attrgetter("title")) -> str:
        if self.is_located or len(place) == 1:
            return " -> ".join(map(name, place))
        return f"somewhere in {name(place[0])} to {name(place[-1])} ({len(place):,} layers)"

    @property
    def listing(self) -> list[str]:
        """The case as lines. A stretch that only holds the fault may be the whole model."""
        return steps(self.case, self.findings[0].steps) if self.is_located else []

    @property
    def causes(self) -> list[Cause | None]:
        return list(dict.fromkeys(finding.known for finding in self.findings))

    @property
    def happening(self) -> str:
        first = self.findings[0]
        sample = f" for the sample {self.sample}" * bool(self.sample)
        if self.backend == ORACLE:
            return "is another function"
        if self.is_overflow:
            return f"overflows the model's own precision{sample}"
        what = WHAT_HAPPENS[first.verdict]
        if first.gradient and first.verdict == "mismatch":
            what = f"gives a wrong gradient for {inputs_named(first.gradient)}"
        elif first.gradient:
            what += " in the backward pass"
        if (precision := precision_of(self.case.inputs)) != "float32":
            what += f" in {precision}"
        if self.status == "fragile":
            sets = dict.fromkeys(finding.dataset for finding in self.findings)
            return f"{what} only on extreme data ({', '.join(sets)})"
        return what + sample

    @property
    def circumstance(self) -> str:
        if self.is_overflow:
            return "through no fault of the runtime"
        if not self.is_located:
            return "and no fewer layers show it"
        if len(self.places[0]) > 1:
            return "only together"
        return "on the values that a chain of the model gives it" if self.in_chain else ""

    @property
    def evidence(self) -> str:
        first = self.findings[0]
        yardstick = ", judged by the typical error" * (first.yardstick == "typical")
        return f"{first.detail} [{first.dataset} data{yardstick}]"


def status_of(finding: Finding) -> Status:
    if finding.verdict != "mismatch":
        return "fails"
    return "fragile" if finding.is_extreme else "wrong"


def is_invalid_layer(case: Case | CaseRecord, origin: Origin) -> bool:
    """Whether a model's layer is invalid. A case file may hold such a case on purpose."""
    return bool(case.invalid) and not is_bare(origin)


def problems(report: Report) -> list[Problem]:
    """The problems, gravest first. A chain does not repeat what its layers show alone."""
    cases = {case.id: case for case in report.cases}
    shown = [
        pair
        for result in report.results
        if result.findings or (result.diverges and cases[result.case].chains)
        for pair in _shown(cases[result.case], result)
    ]
    shown.sort(key=lambda pair: _precedence(*pair))
    told: dict[tuple[str, LayerId], list[set[LayerId]]] = defaultdict(list)
    kept: dict[object, Problem] = {}
    for problem, place in shown:
        backend, layers = problem.backend, set(place)
        if problem.is_located:
            if problem.in_chain and any(e <= layers for one in place for e in told[backend, one]):
                continue
            told[backend, place[0]].append(layers)
        key = backend, problem.case.id, problem.findings, problem.in_chain
        kept.setdefault(key, problem).places.append(place)
    return sorted(
        kept.values(), key=lambda p: (GRAVEST_FIRST.index(p.status), not p.is_located, p.places[0])
    )


def _precedence(problem: Problem, place: Place) -> tuple[object, ...]:
    length = len(problem.case.chains[0]) if problem.in_chain else 0
    gravity = GRAVEST_FIRST.index(problem.status)
    return gravity, len(place), length, place, problem.case.id, problem.backend


def _shown(case: CaseRecord, result: Result) -> Iterator[tuple[Problem, Place]]:
    origins = _answering(case.origins)
    of_origins, of_chains = _own_findings(case, origins, result)
    for origin, own in zip(origins, of_origins, strict=True):
        if own and not is_invalid_layer(case, origin):
            yield (
                Problem(result.backend, case, own, False, result.sample),
                (LayerId.of(origin, case.op),),
            )
    for chain, own in zip(case.chains, of_chains, strict=True):
        for failing, located in dict.fromkeys((f.steps, f.located) for f in own):
            if place := failing_layers(chain, failing):
                alike = tuple(f for f in own if (f.steps, f.located) == (failing, located))
                yield Problem(result.backend, case, alike, True, result.sample), place


def failing_layers(chain: Chain, failing: Sequence[int]) -> Place:
    """The layers of these steps. A step that only joins two counts for the later one."""
    chosen = set(failing or range(len(chain)))
    origins = [origin for at, origin in enumerate(chain) if origin and at in chosen]
    later = [origin for origin in chain[min(chosen, default=0) :] if origin]
    answering = _answering(origins or later[:1] or [origin for origin in chain if origin])
    return tuple(dict.fromkeys(map(LayerId.of, answering)))


def _answering(origins: Sequence[Origin]) -> Sequence[Origin]:
    """The origins whose result the standard defines, unless that leaves a finding no layer."""
    return [origin for origin in origins if not origin.unspecified] or origins


def _own_findings(
    record: CaseRecord, origins: Sequence[Origin], result: Result
) -> tuple[list[tuple[Finding, ...]], list[tuple[Finding, ...]]]:
    """The findings of each origin and chain: of equal layers, only one spelling may fail."""
    spellings = _spellings(record, origins, result.backend)
    claimed = set(spellings)
    whole = Finding(
        verdict=result.verdict, detail=result.detail, spelling="", dataset="any", weights="constant"
    )
    ordered = sorted(result.findings or [whole], key=lambda f: GRAVEST_FIRST.index(status_of(f)))

    def is_own(finding: Finding, spelling: str | None) -> bool:
        # A finding that nobody claims must not get lost.
        is_unclaimed = None not in claimed and finding.spelling not in claimed
        return spelling in (None, finding.spelling) or is_unclaimed

    own = [tuple(f for f in ordered if is_own(f, spelling)) for spelling in spellings]
    return own[: len(origins)], own[len(origins) :]


def _spellings(record: CaseRecord, origins: Sequence[Origin], backend: str) -> list[str | None]:
    """An origin's spellings; None for all, as where the back end or operator is not installed."""
    try:
        dialect, case = record_of(backend).language(), record.outline()
    except (KeyError, OutOfScope):
        return [None] * (len(origins) + len(record.chains))
    return [
        *(None if is_bare(o) else str(dialect.spelling_of(case, o)) for o in origins),
        *(str(dialect.spelling_of_chain(case, chain)) for chain in record.chains),
    ]
