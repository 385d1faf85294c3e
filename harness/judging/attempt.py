"""One trial, run and judged."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opparity.harness.backend import Backend, widening
from opparity.harness.dialects.dialect import Dialect
from opparity.harness.dialects.trial import Lower, Program, Spelling, Trial, Unsupported, Weights
from opparity.harness.judging import yardsticks
from opparity.harness.judging.judge import Judgement, judge
from opparity.harness.judging.results import Finding, Verdict
from opparity.harness.judging.second_looks import with_allowances, with_optimiser_blamed
from opparity.harness.runtimes.runtime import Runtime
from opparity.ops.case import Case
from opparity.ops.data import DataSet
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.walk import Widen
from opparity.ops.oracle.expected import Expected, expect, make_data, too_wide
from opparity.ops.oracle.typical import Typical
from opparity.ops.tensor import NARROW, Array, Tensor, Tensors, held

REMEMBERED_ELEMENTS = 1 << 20


class Declined(Unsupported):
    """The runtime would hand this program to another, whose answer would not be its own."""


@dataclass(frozen=True)
class Sample:
    """A case with one data set's inputs and right outputs, shared by all back ends."""

    case: Case
    dataset: DataSet
    values: Sequence[Array]
    expected: Sequence[Expected]
    wanted: tuple[int, ...] = ()
    """In a backward pass, the inputs whose gradients stand for the outputs."""
    resized_from: "Sample | None" = None
    """With `--dynamic`, the sample whose second shape this is."""
    is_part: bool = False
    """Whether it is cut out of a graph or a model, whose two yardsticks it keeps."""
    widen: Widen | None = None
    """The allowances that `expected` has."""

    @classmethod
    def of(cls, case: Case, dataset: DataSet, values: Sequence[Array]) -> "Sample":
        return cls(case, dataset, values, [] if case.invalid else expect(case, values, dataset))

    @classmethod
    def generated(cls, case: Case, dataset: DataSet, seed: int) -> "Sample":
        return cls.of(case, dataset, make_data(case, dataset, seed))

    def judged(self, outputs: Sequence[Array]) -> Judgement:
        """The judgement of these outputs. Many runs give the same bits, which are judged once."""
        if self.case.size > REMEMBERED_ELEMENTS:
            return self.judge(outputs)
        bits = tuple((output.dtype, output.shape, output.tobytes()) for output in outputs)
        if bits not in self._judgements:
            self._judgements[bits] = self.judge(outputs)
        return self._judgements[bits]

    @cached_property
    def _judgements(self) -> dict[object, Judgement]:
        return {}

    def like(self, other: "Sample") -> "Sample":
        """The other sample, for the same pass and the same yardsticks as this one."""
        return replace(other, is_part=self.typical is not None)

    def widened(self, backend: Backend) -> "Sample":
        expected = backend.widen(self.case, self.values, self.expected)
        return replace(self, expected=expected, widen=widening(backend.allowances))

    def lowered(self, trial: Trial, dialect: Dialect, lower: Lower) -> Program:
        return lower(trial)

    def judge(self, outputs: Sequence[Array]) -> Judgement:
        if self.typical:
            return yardsticks.by_both(self.declared, self.expected, outputs, self.typical)
        return judge(self.declared, self.expected, outputs)

    @cached_property
    def typical(self) -> Typical | None:
        """The typical error, for several steps or stages, over which the bound goes blunt."""
        op = self.case.op
        applies = self.is_part or isinstance(op, Graph) or op.has_stages
        if self.wanted or not (applies and self.expected):
            return None
        return Typical.of(self.case, self.values, self.widen)

    @property
    def declared(self) -> Tensors:
        return [self.case.inputs[at] for at in self.wanted] or self.case.outputs

    @cached_property
    def unjudged(self) -> float:
        if self.typical:
            return yardsticks.unjudged(self.declared, self.expected, self.typical)
        return too_wide(self.expected)

    @property
    def suits_compositions(self) -> bool:
        """False if the result fits the type, but a composition's intermediate values may not."""
        may_overflow = self.dataset == "edges" and self.case.precision == "float16"
        return self.dataset != "special" and not (self.case.has_empty or may_overflow)

    @property
    def is_undefined(self) -> bool:
        """Whether any answer would do, even a crash."""
        return self.unjudged == 1 and all(
            np.isinf(e.bound).all() for e in self.expected if e.bound is not None
        )


@dataclass(frozen=True)
class Variant:
    spelling: str
    weights: Weights

    def lower(self, sample: Sample, runtime: Runtime) -> Program:
        trial = Trial(sample.case, self.spelling, sample.values, self.weights == "constant")
        program = sample.lowered(trial, runtime.dialect, runtime.lower)
        if program.composed and not sample.suits_compositions:
            raise Unsupported(
                "the runtime lacks the operator, and opparity's composition of it is not meant "
                "for special values, empty tensors or the ends of float16"
            )
        return program


@dataclass(frozen=True)
class Attempt:
    sample: Sample
    variant: Variant
    program: Program
    verdict: Verdict
    judgement: Judgement
    outputs: Sequence[Array] = ()
    """Those of the run that `judgement` is about."""
    note: str = ""
    optimiser: bool | None = None
    """Whether it is right without optimisations; None where that was not seen."""
    is_repeat: bool = False
    """Whether the first run or backward pass was right, and only the second is not."""

    def finding(self) -> Finding:
        return Finding(
            verdict=self.verdict,
            detail=self.judgement.problem or "",
            spelling=self.variant.spelling,
            dataset=self.sample.dataset,
            weights=self.variant.weights,
            share=self.judgement.share,
            evidence=self.judgement.evidence,
            kind=self.judgement.kind,
            optimiser=self.optimiser,
            gradient=self.judgement.gradient or self.sample.wanted,
            second_shape=self.sample.resized_from is not None,
            yardstick=self.judgement.yardstick,
        )


def attempt(
    sample: Sample, variant: Variant, program: Program, runtime: Runtime, **settings: object
) -> Attempt:
    reply, case = runtime.run(program, **settings), sample.case
    passed = Attempt(sample, variant, program, "pass", Judgement())
    if reply.kind == "error":
        raise RuntimeError(reply.message)
    is_declined = reply.kind == "refused" and runtime.backend.means_declined(reply.message)
    if reply.kind == "refused" and case.invalid and not (is_declined and runtime.backend.device):
        return replace(passed, note=f"refused, rightly: {reply.message}")
    if is_declined:
        raise Declined(runtime.backend.why_declined(reply.message))
    for death in map(now_and_then, runtime.new_deaths()[:1]):
        if is_of_a_model(case, runtime):
            return Attempt(sample, variant, program, "crash", Judgement(death))
        passed = replace(passed, note=death)
    if reply.kind != "outputs":
        return Attempt(sample, variant, program, reply.kind, Judgement(reply.message))
    if case.invalid:
        shapes = ", ".join(str(list(output.shape)) for output in reply.runs[0])
        problem = f"accepted an invalid case, giving {shapes}: {case.invalid}"
        return Attempt(sample, variant, program, "mismatch", Judgement(problem, kind="accepted"))
    first, *later = (_judged(passed, outputs, runtime) for outputs in reply.runs)
    if first.verdict == "pass" and later and later[0].verdict != "pass":
        repeat = replace(later[0], is_repeat=True)
        return remarked(repeat, f" (on the second {'pass' if sample.wanted else 'run'} only)")
    return first


def now_and_then(death: str) -> str:
    return f"it crashes now and then, though not on a second try in a new process: {death}"


def is_of_a_model(case: Case, runtime: Runtime) -> bool:
    """Whether all that the worker runs is of a user's model, which then answers for any fault."""
    is_layer = bool(case.chains) or any(origin.type for origin in case.origins)
    return is_layer and runtime.settings.as_written


def lack_in(tried: Attempt, runtime: Runtime) -> str | None:
    """The kernel or operator that the runtime says it lacks. A model's node fails for that."""
    case, problem = tried.sample.case, tried.judgement.problem or ""
    is_own = Spelling.of(tried.variant.spelling).is_written and not runtime.settings.precisions
    if tried.verdict != "refused" or is_own:
        return None
    if (pattern := runtime.backend.lacks_operator) and re.search(pattern, problem):
        return f"it has no such operator: {problem}"
    is_usual = all(tensor.dtype == "float32" for tensor in (case.inputs[0], *case.outputs))
    lacks_dtype = (case.is_narrow or not is_usual) and runtime.backend.means_no_kernel(problem)
    return f"it has no kernel for the dtype: {problem}" if lacks_dtype else None


def blame_optimiser(failed: Attempt, runtime: Runtime) -> Attempt:
    """Run a mismatch again without optimisations, where the runtime can."""

    def again(settings: Mapping[str, Any]) -> Verdict:
        return attempt(failed.sample, failed.variant, failed.program, runtime, **settings).verdict

    blamed = with_optimiser_blamed(failed.judgement, failed.verdict, runtime.backend, again)
    return replace(failed, judgement=blamed[0], optimiser=blamed[1])


def _judged(passed: Attempt, outputs: Sequence[Array], runtime: Runtime) -> Attempt:
    sample, backend = passed.sample, runtime.backend
    if passed.program.in_float32 and len(outputs) == len(sample.case.outputs):
        outputs = list(map(_as_stored, outputs, sample.case.outputs))

    def judged(widen: Widen | None) -> Judgement:
        return sample.widened(backend).judge(outputs) if widen else sample.judged(outputs)

    judgement = with_allowances(judged, backend, [sample.case])
    verdict: Verdict = "mismatch" if judgement.problem else "pass"
    return replace(passed, verdict=verdict, judgement=judgement, outputs=outputs)


def _as_stored(output: Array, tensor: Tensor) -> Array:
    """An output in its narrow type: a runtime that hands back float32 may not have rounded it."""
    return (
        held(output, tensor.dtype)
        if output.dtype == "float32" and tensor.dtype in NARROW
        else output
    )


def remarked(failed: Attempt, remark: str) -> Attempt:
    return replace(failed, judgement=failed.judgement.remarked(remark))
