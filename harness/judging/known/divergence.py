"""Whether a known divergence explains what a trial showed."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

import msgspec
import numpy as np
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion

from opparity.harness.backend import Allowance, Backend, widened
from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import PLAIN, Spelling, Trial
from opparity.harness.dialects.expansion import expanded
from opparity.harness.judging.attempt import Attempt, Sample
from opparity.harness.judging.judge import judge
from opparity.harness.judging.known import facts, predicate
from opparity.harness.judging.known.entry import Entry, listed
from opparity.harness.judging.results import Cause
from opparity.harness.runtimes.modes import FACTS, Mode
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import as_graph, decomposition
from opparity.ops.operator import GRAPH
from opparity.ops.oracle import Expected
from opparity.ops.tensor import Array

OUTCOMES = frozenset({"got", "gradient", "second_only"})
"""The facts that only a failed trial has."""


@dataclass(frozen=True)
class Divergence:
    entry: Entry
    backend: str
    witness: Case
    place: str
    """The file and line of the entry."""
    record: Backend | None = None
    """For its ceilings and allowances. None if no such back end is installed."""
    mode: Mode | None = None
    """That of the run; None stands for a run without options."""
    is_lent: bool = False
    """Whether it is another back end's, where alone it can go stale."""

    def lent_to(self, backend: Backend) -> "Divergence":
        """For the failures that stay when the optimiser is off."""
        entry = msgspec.structs.replace(self.entry, optimiser=False)
        return replace(self, entry=entry, backend=backend.name, is_lent=True)

    @property
    def cause(self) -> Cause:
        return Cause(self.entry.id, self.entry.kind, self.entry.cause)

    @property
    def is_erratic(self) -> bool:
        return {"mismatch", "crash"} <= set(listed(self.entry.verdict))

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
        sample, suspects = self._suspects(attempt)
        culprits = [case for case in suspects if self._holds(case, attempt, self.predicate)]
        return bool(culprits) and self._is_under_ceiling(attempt, sample, culprits)

    def concerns(self, attempt: Attempt) -> bool:
        """Whether it is about this trial, whatever came of that."""
        if self.entry.node and not self._nodes(attempt):
            return False
        if self.entry.gradient != bool(attempt.sample.wanted):
            return False
        if self.is_lent or not self.is_about_mode:
            return False
        # A graph that fails may be reduced to any one of its steps.
        cases = self._suspects(attempt)[1] or _steps(attempt.sample.case)
        return any(self._holds(case, attempt, self._before_the_run) for case in cases)

    def may_occur_in(self, attempt: Attempt) -> bool:
        """In any of its steps and in any mode, seen or not."""
        cases = attempt.sample.case, *_steps(attempt.sample.case)
        return any(self._holds(case, attempt, self._before_the_run) for case in cases)

    @cached_property
    def _before_the_run(self) -> ast.expr:
        """The part of `when` that does not depend on what came out."""
        terms = [term for term in _terms(self.predicate) if _names(term).isdisjoint(OUTCOMES)]
        return ast.BoolOp(ast.And(), [ast.Constant(True), *terms])

    @cached_property
    def _mode_facts(self) -> facts.Facts:
        mode = self.mode or (self.record and Mode(self.record, Settings()))
        return mode.facts if mode else {}

    @cached_property
    def is_about_mode(self) -> bool:
        """A mode that it does not name may take the runtime past the fault."""
        when, active = self.predicate, self.mode.active if self.mode else ()
        return all(_names(when).intersection(FACTS[mode]) for mode in active) and all(
            predicate.holds(term, self._mode_facts)
            for term in _terms(when)
            if _names(term) <= self._mode_facts.keys()
        )

    def _suspects(self, attempt: Attempt) -> tuple[Sample, list[Case]]:
        """The cases that it could mean, and the sample in which they stand."""
        sample = attempt.sample
        if GRAPH in self.entry.operators:
            return sample, [sample.case]
        if not _is_one_layer(attempt):
            return sample, []
        if self.entry.ops and self.entry.node and attempt.program.composed:
            sample = _decomposed(sample, self.entry.ops)
        return sample, _steps(sample.case)

    def _shows_in(self, attempt: Attempt) -> bool:
        entry, verdicts = self.entry, listed(self.entry.verdict)
        is_mismatch = attempt.verdict == "mismatch"
        if attempt.verdict not in verdicts or (entry.node and not self._nodes(attempt)):
            return False
        if entry.gradient != bool(attempt.sample.wanted):
            return False
        if is_mismatch and entry.finding and attempt.judgement.kind not in listed(entry.finding):
            return False
        was_asked = is_mismatch or attempt.optimiser is not None
        if was_asked and entry.optimiser not in (None, attempt.optimiser):
            return False
        # Among several verdicts, the symptom is for those in which the runtime says something.
        is_silent = is_mismatch and len(verdicts) > 1
        return is_silent or bool(re.search(entry.symptom, attempt.judgement.problem or ""))

    def _nodes(self, attempt: Attempt) -> list[facts.Facts]:
        return [
            {"node": node.type, "fields": node.fields}
            for node in attempt.program.nodes
            if any(fnmatchcase(node.type, wanted) for wanted in listed(self.entry.node))
        ]

    def _holds(self, case: Case, attempt: Attempt, when: ast.expr) -> bool:
        if self.entry.operators and case.op.name not in self.entry.operators:
            return False
        try:
            return any(predicate.holds(when, n) for n in self._readings(case, attempt))
        except Exception as failure:
            raise BadInput(f"{self.place}: `when` fails on {case}: {failure}") from None

    def _readings(self, case: Case, attempt: Attempt) -> Iterator[facts.Facts]:
        """The names, once for each node and each choice of steps that the entry could mean."""
        entry = self.entry
        own = facts.of_operator(case) if entry.operators else {}
        names = {**self._mode_facts, **own, **facts.of_case(case), **facts.of_trial(attempt)}
        for node in self._nodes(attempt) if entry.node else [{}]:
            if isinstance(case.op, Graph):
                for bound in facts.bindings(case.op.leaves, entry.choices):
                    yield {**names, **node, "s": facts.of_steps(case.op, bound)}
            else:
                yield {**names, **node}

    def _is_under_ceiling(self, attempt: Attempt, sample: Sample, culprits: Sequence[Case]) -> bool:
        if self.entry.ceiling is None or attempt.verdict != "mismatch":
            return True
        if attempt.judgement.kind != "values":
            return False
        if attempt.sample.wanted:
            return self._raised(attempt.sample).judge(attempt.outputs).problem is None
        ceiling = self._ceiling(sample, culprits)
        return judge(attempt.sample.case.outputs, ceiling, attempt.outputs).problem is None

    def _raised(self, backward: Sample) -> Sample:
        """The right gradients, with bounds that leave room for this fault."""
        sample, ceiling = (
            backward.widened(self.record) if self.record else backward,
            self.entry.ceiling,
        )

        def extra(e: Expected) -> Array | float:
            if isinstance(ceiling, str) and self.record:
                return self.record.ceilings[ceiling](sample.case, sample.values, e)
            assert isinstance(ceiling, float)
            return 0.0 if e.bound is None else e.bound * (ceiling - 1)

        with np.errstate(all="ignore"):
            return replace(sample, expected=[e.widened(extra(e)) for e in sample.expected])

    def _ceiling(self, sample: Sample, culprits: Sequence[Case]) -> Sequence[Expected]:
        """The right outputs, with bounds that leave room for this fault and no other."""
        case, values, ceiling = sample.case, sample.values, self.entry.ceiling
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


def _terms(when: ast.expr) -> list[ast.expr]:
    """Those that must all hold."""
    return when.values if isinstance(when, ast.BoolOp) and type(when.op) is ast.And else [when]


def _names(expression: ast.expr) -> set[str]:
    return {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}


def _steps(case: Case) -> list[Case]:
    return [step.case for step in case.op.leaves] if isinstance(case.op, Graph) else [case]


def _is_one_layer(attempt: Attempt) -> bool:
    """Whether it is a single step, or a graph that is replayed whole and so was not reduced."""
    graph, spelling = attempt.sample.case.op, Spelling.of(attempt.variant.spelling)
    if not isinstance(graph, Graph) or len(graph.leaves) == 1:
        return True
    return bool(spelling.written) or (len(graph.steps) == 1 and spelling.is_written)


def _decomposed(sample: Sample, kept: Sequence[str]) -> Sample:
    """The same in simpler steps, if that brings out one of the operators that are `kept`."""
    trial = Trial(sample.case, PLAIN, sample.values, constant_weights=False)
    while not sample.case.invalid:
        steps = enumerate(step.case for step in as_graph(trial.case).steps)
        if not (others := [at for at, c in steps if c.op.name not in kept and decomposition(c)]):
            break
        trial = expanded(trial, others)
    if trial.case is sample.case or not any(c.op.name in kept for c in _steps(trial.case)):
        return sample
    return Sample.of(trial.case, sample.dataset, trial.values)
