"""One case on one back end: its trials, one data set at a time."""

import dataclasses
import time
from collections.abc import Iterator, Sequence

from opparity.harness.dialects.dialect import Program, Unsupported
from opparity.harness.judging import trials
from opparity.harness.judging.attempt import (
    Attempt,
    Declined,
    Sample,
    Variant,
    blame_optimiser,
    lack_in,
)
from opparity.harness.judging.backward import Backlog, Backward
from opparity.harness.judging.known import Divergence
from opparity.harness.judging.reduction import failing_parts
from opparity.harness.judging.results import Result
from opparity.harness.judging.shapes import attempt_shapes
from opparity.harness.judging.tally import Tally, verdict_of
from opparity.harness.judging.witness import WitnessCoverage
from opparity.harness.runtimes.runtime import Runtime
from opparity.ops.case import Case
from opparity.ops.data import DataSet
from opparity.ops.operator import GRAPH
from opparity.ops.tensor import Array


class CaseRun:
    def __init__(self, case: Case, runtime: Runtime, divergences: Sequence[Divergence]) -> None:
        self.case = case
        self.runtime = runtime
        self._divergences = divergences
        self._variants: list[Variant] | None = None
        self._last: dict[Variant, tuple[Program, Sequence[Array]]] = {}
        self._tally = Tally()
        self._wrong_on_normal = set[Variant]()
        self._overruns = [d for d in divergences if d.entry.overruns]
        self._may_have_overrun = False
        self._backlog = Backlog(case, runtime, self._tally)
        is_whole = not (runtime.settings.as_written or any(o.spelling for o in case.origins))
        witnessed = [entry for entry in divergences if is_whole and entry.witness.id == case.id]
        self._coverage = WitnessCoverage(witnessed, runtime)

    def wants(self, dataset: DataSet) -> bool:
        ways = trials.weight_ways(self.case, self.runtime)
        is_open = self._tally.stopped is None and self._variants != []
        return is_open and any(trials.takes(way, dataset, self.case, self.runtime) for way in ways)

    @property
    def wants_gradients(self) -> bool:
        """True if gradients are due for the sample just taken."""
        return self._tally.stopped is None and bool(self._backlog.due)

    def take(self, sample: Sample) -> None:
        started = time.perf_counter()
        try:
            if isinstance(sample, Backward):
                self._take_gradients(sample)
            else:
                self._take(sample)
        except Exception as failure:
            self.stop(failure)
        self._tally.seconds += time.perf_counter() - started

    def stop(self, failure: Exception) -> None:
        """Ends the trials. What they have found stays."""
        self._variants = []
        if not (isinstance(failure, Unsupported) and self._tally.findings):
            self._tally.stopped = verdict_of(failure)

    def result(self) -> Result:
        return self._tally.result(self.case.id, self.runtime.name, self._stale())

    @property
    def may_have_damaged_memory(self) -> bool:
        """True if a known bug in this case may have corrupted the worker's memory."""
        shown = {finding.known for finding in self._tally.findings.values()}
        was_erratic = any(d.cause in shown and d.is_erratic for d in self._divergences)
        return was_erratic or self._may_have_overrun

    def _take(self, sample: Sample) -> None:
        if sample.typical:
            self._tally.unjudged.append(sample.unjudged)
            if sample.is_undefined:
                return
        self._coverage.expect(sample)
        lowered: dict[Variant, Program] = {}
        if self._variants is None:
            lowered = trials.distinct_variants(sample, self.runtime)
            self._variants = list(lowered)
        attempts = []
        for variant in list(self._variants):
            # Special values stand among normal ones, where the same fault would only show again.
            if sample.dataset == "special" and variant in self._wrong_on_normal:
                continue
            if not trials.takes(variant.weights, sample.dataset, self.case, self.runtime):
                continue
            try:
                program = self._program(variant, sample, lowered.pop(variant, None))
            except Unsupported as reason:
                self._tally.note = f"not run on the {sample.dataset} data set: {reason}"
                continue
            self._renew_worker()
            try:
                tried = attempt_shapes(sample, variant, program, self.runtime)
            except Declined as reason:
                # `check` answers for each layer by its own spelling, so none may stand in.
                if self.runtime.settings.as_written:
                    raise
                self._tally.note = f"not run in the spelling {variant.spelling}: {reason}"
                self._drop(variant, str(reason))
                continue
            self._may_have_overrun = any(d.may_occur_in(tried) for d in self._overruns)
            self._renew_worker()
            parts = self._parts(tried)
            steps, part = next(parts)
            if lack := lack_in(part, self.runtime):
                self._drop(variant, lack)
                continue
            self._tally.count(tried)
            self._coverage.note(tried)
            attempts.append(dataclasses.replace(tried, outputs=()))
            if tried.verdict == "pass":
                continue
            for each in ((steps, part), *parts):
                self._record(tried, *each)
            if sample.dataset == "normal":
                self._wrong_on_normal.add(variant)
            if tried.verdict == "timeout":
                self._variants = []
                return
            if tried.verdict != "mismatch" or self.case.op.name == GRAPH:
                # Other data would fail alike, at the price of another build, restart or reduction.
                self._variants.remove(variant)
        if self.case.size > trials.LARGE_CASE:
            self._variants = [v for v in self._variants if trials.is_own(v.spelling, self.case)]
        self._backlog.follow(attempts)

    def _renew_worker(self) -> None:
        """After a trial that may have written past a buffer, and after the reruns that judge it."""
        if self._may_have_overrun:
            self.runtime.close()

    def _drop(self, variant: Variant, reason: str) -> None:
        """Gives up a variant. Raises `Unsupported` if no other can answer for the case."""
        self._variants = [other for other in self._variants or () if other != variant]
        if not (self._variants or self._tally.findings):
            raise Unsupported(reason)

    def _take_gradients(self, sample: Backward) -> None:
        self._coverage.expect(sample)
        for tried in self._backlog.attempts(sample):
            self._tally.count(tried)
            self._coverage.note(tried)
            if tried.verdict != "pass":
                self._record(tried, *next(self._parts(tried)))

    def _program(self, variant: Variant, sample: Sample, program: Program | None) -> Program:
        """The last program with new feeds if it fits: lowering costs more than a small run."""
        if program is None and variant in self._last and sample.suits_compositions:
            earlier, values = self._last[variant]
            program = earlier.refed(values, sample.values)
        program = program or variant.lower(sample, self.runtime)
        if self.case.size <= trials.LARGE_CASE:
            self._last[variant] = program, sample.values
        return program

    def _parts(self, tried: Attempt) -> Iterator[tuple[tuple[int, ...], Attempt]]:
        """The attempt, or a graph's fewest failing steps, to which a cause is then matched."""
        is_final = tried.verdict == "pass" or lack_in(tried, self.runtime)
        if is_final or self.case.op.name != GRAPH:
            return iter([((), tried)])
        return failing_parts(tried, self.runtime)

    def _record(self, failed: Attempt, steps: tuple[int, ...], part: Attempt) -> None:
        part = blame_optimiser(part, self.runtime)
        causes = [entry.cause for entry in self._current() if entry.explains(part)]
        finding = dataclasses.replace(part.finding(), spelling=failed.variant.spelling, steps=steps)
        self._tally.record(finding, causes)

    def _current(self) -> list[Divergence]:
        version = self.runtime.info.version
        return [entry for entry in self._divergences if entry.covers_version(version)]

    def _stale(self) -> tuple[str, ...]:
        """The entries whose witness this case is, and which it no longer shows."""
        if self._tally.stopped:
            return ()
        shown = {finding.known for finding in self._tally.findings.values()}
        return tuple(
            f"{entry.entry.id} ({entry.place})"
            for entry in self._coverage.fully_run()
            if entry.cause not in shown
            and entry in self._current()
            and not entry.entry.intermittent
        )
