"""The backward pass of a trial: what the runtime is asked, and how its gradients are judged."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from opparity.harness.backend import Backend, widening
from opparity.harness.dialects.dialect import Dialect, Program, Trial, Unsupported
from opparity.harness.dialects.trial import Lower
from opparity.harness.judging.attempt import Attempt, Sample, Variant, attempt
from opparity.harness.judging.judge import Judgement, judge
from opparity.harness.judging.tally import Tally
from opparity.harness.runtimes.runtime import Runtime
from opparity.ops.case import Case
from opparity.ops.data import EXTREME, DataSet
from opparity.ops.graphs.walk import Widen
from opparity.ops.operator import GRAPH
from opparity.ops.oracle import gradients
from opparity.ops.oracle.gradients import Cotangents
from opparity.ops.tensor import Array

DATA_SETS: tuple[DataSet, ...] = ("integers", "normal", "wide", "edges")


class NoGradient(Unsupported):
    """The runtime has no gradient for this program, on any data."""


@dataclass(frozen=True, kw_only=True)
class Backward(Sample):
    """A sample whose right outputs are the gradients of the inputs that are `wanted`."""

    forward: Sample
    seed: int
    optional: tuple[int, ...]
    """The wanted inputs that a runtime may answer with zeros, because it has no gradient."""
    cotangents: Cotangents
    total: tuple[float, float] | None

    @classmethod
    def after(cls, forward: Sample, seed: int, widen: Widen | None = None) -> Self:
        case, values = forward.case, forward.values
        if not (wanted := gradients.differentiable(case)):
            raise Unsupported("no input has a gradient")
        cotangents = gradients.make_cotangents(case, values, seed)
        every = gradients.expect_gradients(case, values, forward.expected, cotangents, widen)
        expected = [every[at] for at in wanted]
        return cls(
            case,
            forward.dataset,
            values,
            expected,
            wanted=tuple(wanted),
            forward=forward,
            seed=seed,
            optional=tuple(filter(wanted.get, wanted)),
            cotangents=cotangents,
            total=gradients.expect_total(case, expected, cotangents),
        )

    def like(self, other: Sample) -> Sample:
        return self.after(other, self.seed)

    def widened(self, backend: Backend) -> Sample:
        return self.after(self.forward.widened(backend), self.seed, widening(backend.allowances))

    def lowered(self, trial: Trial, dialect: Dialect, lower: Lower) -> Program:
        """The program with its cotangents. Weights are fed, since a constant is not trained."""
        program = lower(replace(trial, constant_weights=False))
        if dialect.copies_weights(self.case, trial.spelling):
            raise NoGradient("the layer trains copies of its weights")
        if program.composed and self.dataset != "normal":
            # Its parts have kinks and poles where the whole has none.
            raise Unsupported("a composition's gradient is judged on normal data only")
        if dialect.name == "onnx" and program.fed_inputs is None:
            raise NoGradient("the model takes an input in another layout than the case")
        fed = {f"dy{at}": dy for at, dy in enumerate(self.cotangents) if dy is not None}
        settings = {
            "gradients": {f"x{at}": self.case.inputs[at].shape for at in self.wanted},
            "optional": [f"x{at}" for at in self.optional],
            "cotangents": [f"dy{at}" * (dy is not None) for at, dy in enumerate(self.cotangents)],
            "cotangent_types": {name: (dy.shape, dy.dtype.name) for name, dy in fed.items()},
            **({"holders": program.holders} if program.holders else {}),
        }
        return replace(
            program,
            feeds={**program.feeds, **fed},
            settings={**program.settings, **settings},
            fed_inputs=None,
        )

    def left_out(self, outputs: Sequence[Array]) -> list[int]:
        found = zip(self.wanted, self.expected, outputs, strict=False)
        return [at for at, e, got in found if at in self.optional and e.value.any() > got.any()]

    def judge(self, outputs: Sequence[Array]) -> Judgement:
        if len(outputs) != len(self.wanted):
            return super().judge(outputs)
        left_out = self.left_out(outputs)
        judged = {
            at: judge([self.case.inputs[at]], [right], [got])
            for at, right, got in zip(self.wanted, self.expected, outputs, strict=True)
            if at not in left_out
        }
        if wrong := {at: each for at, each in judged.items() if each.problem}:
            return _first_of(wrong)
        if self.total:
            (right, bound), got = self.total, sum(g.sum(dtype=np.float64) for g in outputs)
            if not abs(got - right) <= bound:
                problem = (
                    f"wrong gradient of {inputs_named(self.wanted)}: tied values must share their "
                    f"cotangent; in all expected {right:.9g}, got {got:.9g}, bound {bound:.3g}"
                )
                return Judgement(problem, kind="values", gradient=self.wanted)
        # At a kink the bound is half the range of the subgradients, so either end uses all of it.
        return Judgement()


def _first_of(wrong: Mapping[int, Judgement]) -> Judgement:
    at, first = next(iter(wrong.items()))
    what = str(first.problem).removeprefix("wrong values: ")
    also = f"; that of {inputs_named(list(wrong)[1:])} is wrong too" if len(wrong) > 1 else ""
    return replace(
        first,
        problem=f"wrong gradient of input {at}: {what}{also}",
        evidence=first.evidence and replace(first.evidence, output=at),
        gradient=tuple(wrong),
    )


def inputs_named(positions: Sequence[int]) -> str:
    return f"input{'s' * (len(positions) > 1)} {', '.join(map(str, positions))}"


def attempt_backward(sample: Backward, spelling: str, runtime: Runtime) -> Attempt:
    variant = Variant(spelling, runtime.backend.weights[-1])
    tried = attempt(sample, variant, variant.lower(sample, runtime), runtime)
    backend, problem = runtime.backend, tried.judgement.problem or ""
    lacks_gradient = backend.lacks_gradient and re.search(backend.lacks_gradient, problem)
    if tried.verdict in ("refused", "crash") and (
        lacks_gradient or backend.means_no_kernel(problem)
    ):
        raise NoGradient(problem)
    if left_out := sample.left_out(tried.outputs):
        note = f"the runtime gives no gradient for {inputs_named(left_out)}"
        if len(left_out) == len(sample.wanted):
            raise NoGradient(note)
        return replace(tried, note=note)
    return tried


class Backlog:
    """The spellings of one case whose backward pass is due on one back end."""

    def __init__(self, case: Case, runtime: Runtime, tally: Tally) -> None:
        self.due: list[str] = []
        self._closed: set[str] = set()
        self._runtime, self._tally = runtime, tally
        self._is_on = runtime.settings.grad and bool(gradients.differentiable(case))
        if self._is_on and runtime.backend.lacks_gradient is None:
            self._is_on, tally.no_gradient = False, "the back end computes none"
        elif self._is_on and not gradients.has_bound(case):
            self._is_on, tally.note = False, "gradients are judged in float32 and float64 only"
        elif self._is_on:
            tally.no_gradient = "none is defined on this data"

    def follow(self, forward: Sequence[Attempt]) -> None:
        """Makes due the spellings with a right forward pass: a wrong one spoils the gradients."""
        failed = [tried for tried in forward if tried.verdict != "pass"]
        self._closed.update(t.variant.spelling for t in failed if t.sample.dataset not in EXTREME)
        barred = self._closed.union(tried.variant.spelling for tried in failed)
        ran = (t.variant.spelling for t in forward if self._is_on and t.sample.dataset in DATA_SETS)
        self.due = [spelling for spelling in dict.fromkeys(ran) if spelling not in barred]

    def attempts(self, sample: Backward) -> Iterator[Attempt]:
        due, self.due = self.due, []
        for spelling in () if sample.is_undefined else due:
            try:
                tried = attempt_backward(sample, spelling, self._runtime)
            except NoGradient as reason:
                self._closed.add(spelling)
                self._tally.no_gradient = self._tally.no_gradient and str(reason)
                continue
            except Unsupported:
                continue
            self._tally.no_gradient = ""
            yield tried
            if tried.verdict == "timeout":
                self._is_on = False
                return
            # Other data would fail alike, at the price of another restart or reduction.
            if tried.verdict != "pass" and (
                tried.verdict != "mismatch" or sample.case.op.name == GRAPH
            ):
                self._closed.add(spelling)
