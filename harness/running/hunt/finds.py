"""What a hunt finds, and when two finds count as one cause."""

import random
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from opparity.harness.backend import record_of
from opparity.harness.dialects.dialect import PLAIN
from opparity.harness.judging.results import Finding, Result
from opparity.ops.binary import Div, Pow, Sub
from opparity.ops.case import Case, Origin
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import cut
from opparity.ops.operator import GRAPH
from opparity.ops.reductions.reduce import Reduction
from opparity.ops.reductions.softmax import SoftmaxFamily
from opparity.ops.unary import Unary


@dataclass(frozen=True)
class Symptom:
    backend: str
    op: str
    """For a graph, the outline of its fewest failing steps."""
    verdict: str
    spelling: str
    words: str
    """The kind of mismatch, or the start of the runtime's message without its numbers."""


@dataclass
class Find:
    symptom: Symptom
    case: Case
    finding: Finding
    times: int = 1

    def accounts_for(self, symptom: Symptom, case: Case) -> bool:
        """A mode or flag that survived shrinking is part of the cause, so it must agree."""
        if self.case.op.name == GRAPH or case.op.name == GRAPH:
            # A rewrite does not depend on how its steps are spelt, or on which others are near.
            own, steps = self.symptom, iter(symptom.op.split())
            alike = replace(symptom, op=own.op, spelling=own.spelling) == own
            return alike and all(step in steps for step in own.op.split())
        needed = {
            name: value
            for name, value in self.case.stated_attributes().items()
            if isinstance(value, bool | str)
        }
        return symptom == self.symptom and all(getattr(case.op, n) == v for n, v in needed.items())


def failing_part(case: Case, finding: Finding) -> Case:
    if isinstance(case.op, Graph) and finding.steps:
        return cut(case.op, finding.steps, case.op.outputs)[0]
    return case


def outline(graph: Graph) -> str:
    """A word for each step. Rewrites take a family's members alike, but may overlook a flag."""
    kinds = {Unary: "activation", Reduction: "reduction", SoftmaxFamily: "softmax"}
    made = {name: at for at, step in enumerate(graph.leaves) for name in step.outputs}
    words = []
    for step in graph.leaves:
        op, order = step.case.op, [made.get(name, -1) for name in step.inputs]
        family = next((name for kind, name in kinds.items() if isinstance(op, kind)), op.name)
        is_swapped = isinstance(op, Sub | Div | Pow) and (op.scalar_first or order[0] > order[-1])
        words.append(family + "'" * (is_swapped or getattr(op, "keepdims", False)))
    return " ".join(words)


def symptom_of(case: Case, backend: str, finding: Finding) -> Symptom:
    op = failing_part(case, finding).op
    name = outline(op) if isinstance(op, Graph) else op.name
    words = finding.kind or " ".join(re.findall(r"\b[A-Za-z_]{3,}\b", finding.detail)[:24])
    words = f"gradient: {words}" if finding.gradient else words
    return Symptom(backend, name, finding.verdict, finding.spelling, words)


def unexplained(case: Case, result: Result) -> dict[Symptom, Finding]:
    """Each new symptom of a result, in the first spelling that shows it."""
    first: dict[Symptom, tuple[Symptom, Finding]] = {}
    for finding in result.findings:
        if not finding.known:
            symptom = symptom_of(case, result.backend, finding)
            first.setdefault(replace(symptom, spelling=""), (symptom, finding))
    return dict(first.values())


def in_spelling(case: Case, symptom: Symptom, document: str = "") -> Case:
    """The case, tied to the spelling that failed; it runs in no other on that back end."""
    dialect = record_of(symptom.backend).language().name
    origin = Origin(document, 2, case.id, dialect, spelling=symptom.spelling)
    return replace(case, origins=(origin,))


def in_one_spelling(case: Case, names: Iterable[str], seed: str) -> Case:
    """The case, tied to a spelling for each back end: more graphs find more than more spellings."""
    rng = random.Random(f"{seed}/{case.id}")
    dialects = {(dialect := record_of(name).language()).name: dialect for name in names}
    chosen = {name: rng.choice([PLAIN, *d.spellings(case)]) for name, d in dialects.items()}
    origins = (Origin("", 2, "", name, spelling=spelling) for name, spelling in chosen.items())
    return replace(case, origins=tuple(origins))
