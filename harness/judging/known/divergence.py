"""Whether a known divergence explains what a trial showed."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion

from opparity.harness.backend import Allowance, Backend, widened
from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Spelling
from opparity.harness.judging.attempt import Attempt
from opparity.harness.judging.judge import judge
from opparity.harness.judging.known import facts, predicate
from opparity.harness.judging.known.entry import Entry, listed
from opparity.harness.judging.results import Cause
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.operator import GRAPH
from opparity.ops.oracle import Expected


@dataclass(frozen=True)
class Divergence:
    entry: Entry
    backend: str
    witness: Case
    place: str
    """The file and line of the entry."""
    record: Backend | None = None
    """For its ceilings and allowances. None if no such back end is installed."""

    @property
    def cause(self) -> Cause:
        return Cause(self.entry.id, self.entry.kind, self.entry.cause)

    @cached_property
    def predicate(self) -> ast.expr:
        return predicate.parse(self.entry)

    def covers_version(self, version: str) -> bool:
        try:
            return SpecifierSet(self.entry.versions).contains(version, prereleases=True)
        except InvalidVersion:
            return not self.entry.versions

    def explains(self, attempt: Attempt) -> bool:
        if not self._shows_in(attempt):
            return False
        culprits = [case for case in self._suspects(attempt) if self._holds(case, attempt)]
        return bool(culprits) and self._is_under_ceiling(attempt, culprits)

    def _shows_in(self, attempt: Attempt) -> bool:
        entry, verdicts = self.entry, listed(self.entry.verdict)
        is_mismatch = attempt.verdict == "mismatch"
        if attempt.verdict not in verdicts:
            return False
        if is_mismatch and entry.finding and attempt.judgement.kind not in listed(entry.finding):
            return False
        was_asked = is_mismatch or attempt.optimiser is not None
        if was_asked and entry.optimiser not in (None, attempt.optimiser):
            return False
        # Among several verdicts, the symptom is for those in which the runtime says something.
        is_silent = is_mismatch and len(verdicts) > 1
        return is_silent or bool(re.search(entry.symptom, attempt.judgement.problem or ""))

    def _suspects(self, attempt: Attempt) -> list[Case]:
        """The case, or else the steps of a graph that is one layer, and so was not reduced."""
        case, ops = attempt.sample.case, self.entry.operators
        cases = [case]
        if isinstance(graph := case.op, Graph) and GRAPH not in ops:
            spelling = Spelling.of(attempt.variant.spelling)
            is_layer = spelling.written or (len(graph.steps) == 1 and spelling.is_written)
            cases = [step.case for step in graph.leaves if is_layer or len(graph.leaves) == 1]
        return [case for case in cases if not ops or case.op.name in ops]

    def _holds(self, case: Case, attempt: Attempt) -> bool:
        try:
            return any(predicate.holds(self.predicate, n) for n in self._readings(case, attempt))
        except Exception as failure:
            raise BadInput(f"{self.place}: `when` fails on {case}: {failure}") from None

    def _readings(self, case: Case, attempt: Attempt) -> Iterator[facts.Facts]:
        """The names, once for each node and each choice of steps that the entry could mean."""
        entry = self.entry
        nodes: list[facts.Facts] = [
            {"node": node.type, "fields": node.fields}
            for node in attempt.program.nodes
            if node.type in listed(entry.node)
        ]
        own = facts.of_operator(case) if entry.operators else {}
        names = {**own, **facts.of_case(case), **facts.of_trial(attempt)}
        for node in nodes if entry.node else [{}]:
            if isinstance(case.op, Graph):
                for bound in facts.bindings(case.op.leaves, entry.choices):
                    yield {**names, **node, "s": facts.of_steps(case.op, bound)}
            else:
                yield {**names, **node}

    def _is_under_ceiling(self, attempt: Attempt, culprits: Sequence[Case]) -> bool:
        if self.entry.ceiling is None or attempt.verdict != "mismatch":
            return True
        if attempt.judgement.kind != "values":
            return False
        ceiling = self._ceiling(attempt, culprits)
        return judge(attempt.sample.case.outputs, ceiling, attempt.outputs).problem is None

    def _ceiling(self, attempt: Attempt, culprits: Sequence[Case]) -> Sequence[Expected]:
        """The right outputs, with bounds that leave room for this fault and no other."""
        sample, ceiling = attempt.sample, self.entry.ceiling
        case, values = sample.case, sample.values
        allowances = self.record.allowances if self.record else ()
        if isinstance(ceiling, str) and self.record:
            extra = self.record.ceilings[ceiling]
            if GRAPH in self.entry.operators:
                allowed = widened(allowances, case, values, sample.expected)
                return [e.widened(extra(case, values, e)) for e in allowed]
            fault = Allowance(ceiling, self.entry.cause, culprits.__contains__, extra)
            return widened([*allowances, fault], case, values, sample.expected)
        assert isinstance(ceiling, float)
        allowed = widened(allowances, case, values, sample.expected)
        return [e if e.bound is None else Expected(e.value, e.bound * ceiling) for e in allowed]
