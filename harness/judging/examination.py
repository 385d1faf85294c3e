"""One case on one back end: its trials, one data set at a time, and the result they add up to."""

import dataclasses
import time
import traceback
from collections.abc import Sequence

from opparity.harness.basics.errors import BadInput, Unavailable
from opparity.harness.dialects.dialect import (
    PLAIN,
    WRITTEN,
    Program,
    Trial,
    Unimplemented,
    Unsupported,
    Weights,
)
from opparity.harness.judging.judge import Judgement, judge
from opparity.harness.judging.known import Divergence
from opparity.harness.judging.results import DIVERGENT, Cause, Finding, Result, Verdict
from opparity.harness.runtimes.runtime import Runtime
from opparity.ops.case import Case
from opparity.ops.data import DataSet
from opparity.ops.oracle import Expected
from opparity.ops.tensor import Array

Variant = tuple[str, Weights]
"""A spelling, and a way to pass the weights."""

LARGE_CASE = 1 << 20
"""Past this many elements, the dialect's other spellings run on the first data set only."""


@dataclasses.dataclass(frozen=True)
class Sample:
    """One data set's inputs and right outputs, shared by all back ends."""

    dataset: DataSet
    values: Sequence[Array]
    expected: Sequence[Expected]


class Examination:
    def __init__(self, case: Case, runtime: Runtime, divergences: Sequence[Divergence]) -> None:
        self.divergences = divergences
        self.case = case
        self.runtime = runtime
        self._variants: list[Variant] | None = None
        self._findings: dict[tuple[object, ...], Finding] = {}
        self._stopped: tuple[Verdict, str] | None = None
        self._composed: list[bool] = []
        self._largest: tuple[float, str] | None = None
        self._allowances: set[str] = set()
        self._note = ""
        self._seconds = 0.0

    @property
    def wants_more(self) -> bool:
        return self._stopped is None and self._variants != []

    def take(self, sample: Sample) -> None:
        started = time.perf_counter()
        try:
            if self._variants is None:
                self._variants = self._distinct_variants(sample)
            for variant in list(self._variants):
                if variant in self._variants:
                    self._try(variant, sample)
            if self.case.size > LARGE_CASE:
                self._variants = [v for v in self._variants if self._is_own(v[0])]
        except Unsupported as reason:
            self._stopped = "unsupported", str(reason)
        except Unimplemented as reason:
            self._stopped = "unimplemented", str(reason)
        except Unavailable as reason:
            self._stopped = "unavailable", str(reason)
        except BadInput:
            raise
        except Exception:
            self.fail()
        self._seconds += time.perf_counter() - started

    def fail(self) -> None:
        """Record the exception being handled as our own fault."""
        self._stopped = "error", traceback.format_exc(limit=-4)

    def _lower(self, variant: Variant, sample: Sample) -> Program:
        spelling, weights = variant
        trial = Trial(self.case, spelling, sample.values, weights == "constant")
        return self.runtime.backend.language().lower(trial)

    def _spellings(self) -> list[str]:
        dialect = self.runtime.backend.language()
        origins = self.case.origins
        named = [o.spelling for o in origins if o.spelling and o.dialect == dialect.name]
        if origins and len(named) == len(origins):
            return list(dict.fromkeys(named))
        if not self.runtime.settings.as_written:
            return dialect.spellings(self.case)
        written = [*dialect.written(self.case), *dict.fromkeys(named)]
        all_written = all(origin.dialect == dialect.name and origin.written for origin in origins)
        return written if written and all_written else [PLAIN, *written]

    def _is_own(self, spelling: str) -> bool:
        """Whether it is plain, or the one in which a document or a hunt gave the case."""
        named = any(origin.spelling == spelling for origin in self.case.origins)
        return spelling == PLAIN or spelling.startswith(WRITTEN) or named

    def _distinct_variants(self, sample: Sample) -> list[Variant]:
        ways = self.runtime.backend.weights
        hunted = any(origin.spelling for origin in self.case.origins)
        # A model ships its weights as constants, so `check` has no need of the other way.
        as_shipped = self.runtime.settings.as_written and not hunted
        if as_shipped or not self.case.op.weights(self.case.inputs):
            ways = ways[:1]
        distinct: dict[object, Variant] = {}
        reasons = []
        for variant in ((spelling, way) for spelling in self._spellings() for way in ways):
            try:
                program = self._lower(variant, sample)
            except Unsupported as reason:
                reasons.append(reason)
                continue
            # `check` answers for each layer by its own spelling, so none may stand in for another.
            own = variant[0] if self.runtime.settings.as_written else None
            shape = own, program.source, str(program.settings), tuple(program.feeds)
            distinct.setdefault(shape, variant)
        if not distinct:
            raise reasons[0]
        return list(distinct.values())

    def _try(self, variant: Variant, sample: Sample) -> None:
        assert self._variants is not None
        try:
            program = self._lower(variant, sample)
        except Unsupported as reason:
            self._note = f"not run on the {sample.dataset} data set: {reason}"
            return
        self._composed.append(program.composed)
        reply = self.runtime.run(program)
        if reply.kind == "error":
            raise RuntimeError(reply.message)
        if reply.kind == "refused" and self.case.invalid:
            self._note = self._note or f"refused, rightly: {reply.message}"
        elif reply.kind != "outputs":
            self._record(reply.kind, Judgement(reply.message), variant, sample, program)
            # Other data would fail alike, at the price of another build, restart or wait.
            self._variants.remove(variant)
            if reply.kind == "timeout":
                self._variants.clear()
        elif (judgement := self._judge(reply.runs, sample)).problem:
            judgement = self._blame_optimiser(judgement, program, sample)
            self._record("mismatch", judgement, variant, sample, program)
        elif judgement.share is not None:
            self._largest = max(self._largest or (0.0, ""), (judgement.share, sample.dataset))

    def _judge(self, runs: Sequence[Sequence[Array]], sample: Sample) -> Judgement:
        if self.case.invalid:
            shapes = ", ".join(str(list(output.shape)) for output in runs[0])
            return Judgement(f"accepted an invalid case, giving {shapes}: {self.case.invalid}")
        first, *later = (self._judge_run(outputs, sample) for outputs in runs)
        if first.problem or not later or not later[0].problem:
            return first
        return dataclasses.replace(later[0], problem=f"{later[0].problem} (on the second run only)")

    def _judge_run(self, outputs: Sequence[Array], sample: Sample) -> Judgement:
        judgement = judge(self.case.outputs, sample.expected, outputs)
        if judgement.evidence is None:
            return judgement
        allowed = [a for a in self.runtime.backend.allowances if a.applies(self.case)]
        if not allowed:
            return judgement
        widened = self.runtime.backend.widen(self.case, sample.values, sample.expected)
        judgement = judge(self.case.outputs, widened, outputs)
        if not judgement.problem:
            self._allowances.update(allowance.name for allowance in allowed)
        return judgement

    def _blame_optimiser(self, judgement: Judgement, program: Program, sample: Sample) -> Judgement:
        unoptimised = self.runtime.backend.unoptimised
        if unoptimised is None or self.case.invalid:
            return judgement
        reply = self.runtime.run(program, **unoptimised)
        if reply.kind != "outputs":
            blame = f"without optimisations: {reply.kind}"
        elif self._judge(reply.runs, sample).problem:
            blame = "the optimiser is not the cause: it is wrong without optimisations too"
        else:
            blame = "the optimiser is the cause: it is right without optimisations"
        return dataclasses.replace(judgement, problem=f"{judgement.problem}; {blame}")

    def _record(
        self,
        verdict: Verdict,
        judgement: Judgement,
        variant: Variant,
        sample: Sample,
        program: Program,
    ) -> None:
        finding = Finding(
            verdict=verdict,
            detail=judgement.problem or "",
            spelling=variant[0],
            dataset=sample.dataset,
            weights=variant[1],
            share=judgement.share,
            evidence=judgement.evidence,
        )
        version = self.runtime.info.version
        causes: list[Cause | None] = [
            divergence.cause
            for divergence in self.divergences
            if divergence.covers_version(version)
            and divergence.explains(self.case, finding, program.source)
        ]
        for cause in causes or [None]:
            key = finding.spelling, verdict, cause
            self._findings.setdefault(key, dataclasses.replace(finding, known=cause))

    def result(self) -> Result:
        result = Result(
            case=self.case.id,
            backend=self.runtime.backend.name,
            verdict="pass",
            composed=bool(self._composed) and all(self._composed),
            detail=self._note,
            share=self._largest[0] if self._largest else None,
            dataset=self._largest[1] if self._largest else None,
            allowances=tuple(sorted(self._allowances)),
            stale=self._stale(),
            seconds=round(self._seconds, 3),
        )
        if self._stopped:
            verdict, detail = self._stopped
            return dataclasses.replace(result, verdict=verdict, detail=detail, share=None)
        if not self._findings:
            return result
        findings = sorted(
            self._findings.values(), key=lambda f: (bool(f.known), DIVERGENT.index(f.verdict))
        )
        first = findings[0]
        spelling = "as written" if first.spelling.startswith(WRITTEN) else first.spelling
        return dataclasses.replace(
            result,
            verdict=first.verdict,
            known=bool(first.known),
            detail=f"{first.detail} [{spelling}, {first.dataset} data, {first.weights} weights]",
            share=first.share,
            dataset=first.dataset,
            findings=tuple(findings),
        )

    def _stale(self) -> tuple[str, ...]:
        """The entries whose witness this case is, and which it no longer shows."""
        partly_run = any(origin.spelling for origin in self.case.origins) or (
            self._stopped and self._stopped[0] != "unsupported"
        )
        if self.runtime.settings.as_written or partly_run:
            return ()
        shown = {finding.known for finding in self._findings.values()}
        return tuple(
            f"{divergence.entry.id} ({divergence.place})"
            for divergence in self.divergences
            if divergence.witness.id == self.case.id
            and divergence.cause not in shown
            and divergence.covers_version(self.runtime.info.version)
        )
