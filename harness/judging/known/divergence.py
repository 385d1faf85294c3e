"""Whether a known divergence explains what a trial showed."""

import ast
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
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
from opparity.harness.judging.backward import Backward
from opparity.harness.judging.known import comparison, facts, formula, predicate
from opparity.harness.judging.known.entry import FaultModel, KnownEntry, listed
from opparity.harness.judging.known.prediction import Predictor
from opparity.harness.judging.results import Cause
from opparity.harness.runtimes.modes import FACTS, OF_DEVICE, OF_PROCESSOR, Mode
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.sketch import as_graph, decomposition
from opparity.ops.graphs.step import Step
from opparity.ops.operator import GRAPH
from opparity.ops.oracle.expected import Expected
from opparity.ops.tensor import OutOfScope

OUTCOMES = frozenset({"got", "gradient", "second_only"})
"""The facts that only a failed trial has."""

Outputs = Sequence[Expected]
IN_ANY_SHAPE = FaultModel(compare="flat")
MISFITS = OutOfScope, ValueError, IndexError
"""What a model raises on a case that it does not fit, and so does not explain."""


@dataclass(frozen=True)
class Binding:
    """One thing that an entry could mean in a trial: a case, at one node or choice of steps."""

    case: Case
    names: facts.Facts
    steps: Sequence[Step] = ()


@dataclass(frozen=True)
class Divergence:
    entry: KnownEntry
    backend: str
    witness: Case
    place: str
    """The file and line of the entry."""
    record: Backend | None = None
    """For its ceilings and allowances. None if no such back end is installed."""
    mode: Mode | None = None
    """That of the run; None stands for a run without options."""
    is_inherited: bool = False
    """Whether the entry is another back end's, where alone it can go stale."""
    architecture: str = "x86_64"
    """The one that it is about, unless `when` speaks of the processor."""

    def inherited_by(self, backend: Backend) -> "Divergence":
        """The entry as `backend`'s own, for the failures that stay when the optimiser is off."""
        entry = msgspec.structs.replace(self.entry, optimiser=False)
        return replace(self, entry=entry, backend=backend.name, is_inherited=True)

    @property
    def cause(self) -> Cause:
        return Cause(self.entry.id, self.entry.kind, self.entry.cause)

    @property
    def is_erratic(self) -> bool:
        return {"mismatch", "crash"} <= set(listed(self.entry.verdict))

    @cached_property
    def predicate(self) -> ast.expr:
        return formula.parse(self.entry.when)

    def covers_version(self, version: str) -> bool:
        try:
            return SpecifierSet(self.entry.versions).contains(version, prereleases=True)
        except InvalidVersion:
            return not self.entry.versions

    def explains(self, attempt: Attempt) -> bool:
        if not self._shows_in(attempt):
            return False
        sample, suspects = self._suspects(attempt)
        readings = self._holds(suspects, attempt, self.predicate)
        return bool(readings) and self._admits(attempt, sample, readings)

    def concerns(self, attempt: Attempt) -> bool:
        """Whether the entry is about this trial, whatever came of that."""
        if self.entry.node and not self._nodes(attempt):
            return False
        if self.entry.gradient != bool(attempt.sample.wanted):
            return False
        if self.is_inherited or not self.is_about_mode:
            return False
        # A graph that fails may be reduced to any one of its steps.
        return self._selects(self._suspects(attempt)[1] or _steps(attempt.sample.case), attempt)

    def may_occur_in(self, attempt: Attempt) -> bool:
        """True if the fault may occur in any step of the attempt, in any mode, seen or not."""
        return self._selects([attempt.sample.case, *_steps(attempt.sample.case)], attempt)

    def _selects(self, cases: Sequence[Case], attempt: Attempt) -> bool:
        return bool(self._holds(cases, attempt, self._before_the_run))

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
    def _fitted(self) -> Backend | None:
        """The record, with the allowances of the run's processor."""
        return self.mode.record if self.mode and not self.is_inherited else self.record

    @cached_property
    def is_about_mode(self) -> bool:
        """False in a mode or on a machine that the entry does not name, which may avoid it."""
        when, told = self.predicate, self._mode_facts
        unusual = [FACTS[mode] for mode in (self.mode.active if self.mode else ())]
        unusual += [OF_PROCESSOR] * (told.get("arch", self.architecture) != self.architecture)
        unusual += [OF_DEVICE] * bool(told.get("device"))
        return all(map(_names(when).intersection, unusual)) and all(
            predicate.holds(term, told) for term in _terms(when) if _names(term) <= told.keys()
        )

    def _suspects(self, attempt: Attempt) -> tuple[Sample, list[Case]]:
        """The cases that the entry could mean, and the sample in which they stand."""
        sample = attempt.sample
        if GRAPH in self.entry.operators or self.entry.is_about_any_program:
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

    def _holds(self, cases: Sequence[Case], attempt: Attempt, when: ast.expr) -> list[Binding]:
        """The bindings in which `when` holds."""
        found = []
        for case in cases:
            if self.entry.operators and case.op.name not in self.entry.operators:
                continue
            try:
                readings = self._bindings(case, attempt)
                found += [each for each in readings if predicate.holds(when, each.names)]
            except Exception as failure:
                raise BadInput(f"{self.place}: `when` fails on {case}: {failure}") from None
        return found

    def _bindings(self, case: Case, attempt: Attempt) -> Iterator[Binding]:
        """A binding for each node and each choice of steps that the entry could mean."""
        entry = self.entry
        own = facts.of_operator(case) if entry.operators else {}
        names = {**self._mode_facts, **own, **facts.of_case(case), **facts.of_trial(attempt)}
        if self._reads_values:
            names |= facts.of_values(case, attempt.sample)
        if self.mode and any("generated" in text for m in entry.models for text in m.formulas):
            names |= facts.of_data_sets(case, self.mode.settings.seed)
        for node in self._nodes(attempt) if entry.node else [{}]:
            if isinstance(case.op, Graph):
                for bound in facts.bindings(case.op.leaves, entry.choices):
                    steps = facts.of_steps(case.op, bound)
                    yield Binding(case, {**names, **node, "s": steps}, bound)
            else:
                yield Binding(case, {**names, **node})

    @cached_property
    def _reads_values(self) -> bool:
        texts = [self.entry.when, *(text for model in self.entry.models for text in model.formulas)]
        names = set[str]().union(*(_names(formula.parse(text)) for text in texts))
        return predicate.reads_arrays(self.predicate) or bool(names & facts.OF_VALUES)

    def _admits(self, attempt: Attempt, sample: Sample, readings: Sequence[Binding]) -> bool:
        """Whether the outputs are wrong in the entry's own way, and in no other."""
        entry, judgement, outputs = self.entry, attempt.judgement, attempt.outputs
        if attempt.verdict != "mismatch" or judgement.kind == "accepted":
            return True
        right = (attempt.sample.widened(self._fitted) if self._fitted else attempt.sample).expected
        if entry.models:
            try:
                return any(
                    _agree(attempt, right, predicted, model, entry.nonfinite)
                    for model, predicted in self._predictions(attempt, sample, readings)
                )
            except Exception as failure:
                raise BadInput(f"{self.place}: `model` fails on {sample.case}: {failure}") from None
        if entry.ceiling:
            # Without evidence, a gradient's elements are right and only their total is not.
            if judgement.kind == "values" and attempt.sample.wanted and not judgement.evidence:
                return False
            ceiling = self._ceiling(attempt, sample, readings, right)
            return _agree(attempt, right, ceiling, IN_ANY_SHAPE, nonfinite=True)
        # Where only the dtype, the count or axes of one element differ, the values must be right.
        pairs = list(zip(right, outputs, strict=False))
        lines_up = all(np.squeeze(y.value).shape == np.squeeze(got).shape for y, got in pairs)
        if judgement.kind != "values" and lines_up and not entry.unbounded:
            return _agree(attempt, right, right, IN_ANY_SHAPE, nonfinite=True)
        names_nan = entry.nonfinite or "got" in _names(self.predicate)
        return names_nan or all(comparison.is_finite(got, y) for y, got in pairs)

    def predictions(self, attempt: Attempt) -> list[tuple[FaultModel, Outputs]]:
        """The wrong answers that its models give for this trial, whatever came of that."""
        sample, suspects = self._suspects(attempt)
        readings = self._holds(suspects, attempt, self._before_the_run)
        return list(self._predictions(attempt, sample, readings))

    def _predictions(
        self, attempt: Attempt, sample: Sample, readings: Sequence[Binding]
    ) -> Iterator[tuple[FaultModel, Outputs]]:
        sample = attempt.sample if attempt.sample.wanted else sample
        named, ceiling = self.record.models if self.record else {}, self.entry.ceiling
        culprits = [reading.case for reading in readings]
        allowances = self._allowances(lambda case: True)
        for reading, model in itertools.product(readings, self.entry.models):
            predictor = Predictor(model, named, allowances, reading.names, reading.steps)
            try:
                predicted = predictor.predict(sample, culprits)
            except MISFITS:
                continue
            yield model, _scaled(predicted, ceiling) if isinstance(ceiling, float) else predicted

    def _allowances(self, is_culprit: Callable[[Case], bool]) -> list[Allowance]:
        """The back end's, and a named ceiling as one more."""
        found, name = list(self._fitted.allowances if self._fitted else ()), self.entry.ceiling
        if isinstance(name, str) and self.record:
            found.append(Allowance(name, self.entry.cause, is_culprit, self.record.ceilings[name]))
        return found

    def _ceiling(
        self, attempt: Attempt, sample: Sample, readings: Sequence[Binding], right: Outputs
    ) -> Outputs:
        """The right outputs, with bounds that leave room for this fault and no other."""
        ceiling, is_backward = self.entry.ceiling, bool(attempt.sample.wanted)
        if isinstance(ceiling, str) and not (is_backward or GRAPH in self.entry.operators):
            allowances = self._allowances([reading.case for reading in readings].__contains__)
            return widened(allowances, sample.case, sample.values, sample.expected)
        sample = attempt.sample
        if isinstance(ceiling, float):
            return _scaled(right, ceiling)
        assert self.record and ceiling
        extra = self.record.ceilings[ceiling]
        with np.errstate(all="ignore"):
            return [y.widened(extra(sample.case, sample.values, y)) for y in right]


def _scaled(expected: Outputs, factor: float) -> list[Expected]:
    return [y if y.bound is None else Expected(y.value, y.bound * factor) for y in expected]


def _agree(
    attempt: Attempt, right: Outputs, predicted: Outputs, model: FaultModel, nonfinite: bool
) -> bool:
    sample, outputs = attempt.sample, attempt.outputs
    if len(predicted) != len(outputs) and attempt.judgement.kind != "count":
        return False
    left_out = sample.left_out(outputs) if isinstance(sample, Backward) else []
    found = zip(right, predicted, outputs, sample.declared, strict=False)
    for index, (usual, wrong, got, tensor) in enumerate(found):
        y = comparison.or_right(wrong, usual, got, model.partly)
        is_judged = not (left_out and sample.wanted[index] in left_out)
        y = comparison.in_dtype_of(y, got, tensor)
        if is_judged and not comparison.agrees(y, got, model.compare, nonfinite):
            return False
    return True


def _terms(when: ast.expr) -> list[ast.expr]:
    """The terms of `when` that must all hold."""
    return when.values if isinstance(when, ast.BoolOp) and type(when.op) is ast.And else [when]


def _names(expression: ast.expr) -> set[str]:
    return {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}


def _steps(case: Case) -> list[Case]:
    return [step.case for step in case.op.leaves] if isinstance(case.op, Graph) else [case]


def _is_one_layer(attempt: Attempt) -> bool:
    """Whether the trial is of one step, or of a graph that is replayed whole and not reduced."""
    graph, spelling = attempt.sample.case.op, Spelling.of(attempt.variant.spelling)
    if not isinstance(graph, Graph) or len(graph.leaves) == 1:
        return True
    return bool(spelling.written) or (len(graph.steps) == 1 and spelling.is_written)


def _decomposed(sample: Sample, kept: Sequence[str]) -> Sample:
    """The sample in simpler steps, if that brings out one of the `kept` operators."""
    trial = Trial(sample.case, PLAIN, sample.values, constant_weights=False)
    while not sample.case.invalid:
        steps = enumerate(step.case for step in as_graph(trial.case).steps)
        if not (others := [at for at, c in steps if c.op.name not in kept and decomposition(c)]):
            break
        trial = expanded(trial, others)
    if trial.case is sample.case or not any(c.op.name in kept for c in _steps(trial.case)):
        return sample
    return Sample.of(trial.case, sample.dataset, trial.values)
