"""Runs cases on back ends within one process, computing the oracle once for all of them."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

from opparity.harness.backend import record_of
from opparity.harness.basics.errors import Unavailable
from opparity.harness.judging.attempt import Sample, is_of_a_model
from opparity.harness.judging.backward import Backward
from opparity.harness.judging.case_run import CaseRun
from opparity.harness.judging.known import Divergence, divergences_of
from opparity.harness.judging.results import Result
from opparity.harness.judging.trials import datasets
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.data import DataSet

IDLE_SECONDS = 60.0


class Runner:
    """Workers start on first use; close the runner, or use it in a `with`, to end them."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self._runtimes: dict[str, Runtime] = {}
        self._divergences: dict[str, list[Divergence]] = {}

    def runtime(self, name: str) -> Runtime:
        if name not in self._runtimes:
            self._runtimes[name] = Runtime(record_of(name), self.settings.of(name), name)
        return self._runtimes[name]

    def divergences(self, name: str) -> list[Divergence]:
        if name not in self._divergences:
            self._divergences[name] = divergences_of(self.runtime(name).mode)
        return self._divergences[name]

    def run(self, case: Case, names: Sequence[str]) -> list[Result]:
        self._close_idle(keep=names)
        used = {n for n in names if self.runtime(n).backend.may_overrun and self.runtime(n).is_used}
        case_runs = [CaseRun(case, self.runtime(n), self.divergences(n)) for n in names]
        for dataset in datasets(case, "special" in self.settings.data):
            self._run_dataset(case, dataset, [e for e in case_runs if e.wants(dataset)])
        for case_run in case_runs:
            if case_run.may_have_damaged_memory:
                case_run.runtime.close()
        results = [case_run.result() for case_run in case_runs]
        return [self._confirmed(case, r) if r.backend in used else r for r in results]

    def _confirmed(self, case: Case, result: Result) -> Result:
        """An earlier case may have damaged the worker, so a new mismatch is tried in a new one."""
        if not _has_new_mismatch(result):
            return result
        runtime = self.runtime(result.backend)
        runtime.close()
        [again] = self.run(case, [result.backend])
        if _has_new_mismatch(again):
            return again
        print(f"{result.backend} was wrong on {case.id}, but not in a new process", file=sys.stderr)
        said = f"it is wrong now and then, though not in a new process: {result.detail}"
        if is_of_a_model(case, runtime):
            return replace(result, detail=said)
        return replace(again, detail="\n".join(filter(None, (again.detail, said))))

    def _run_dataset(self, case: Case, dataset: DataSet, case_runs: list[CaseRun]) -> None:
        seed = self.settings.seed
        if sample := _hand_out(lambda: Sample.generated(case, dataset, seed), case_runs):
            waiting = [case_run for case_run in case_runs if case_run.wants_gradients]
            _hand_out(lambda: Backward.after(sample, seed), waiting)

    def _close_idle(self, keep: Sequence[str]) -> None:
        for name, runtime in self._runtimes.items():
            if name not in keep and time.monotonic() - runtime.last_used > IDLE_SECONDS:
                runtime.close()

    def close(self) -> None:
        for runtime in self._runtimes.values():
            runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def as_deployed(settings: Settings, names: Sequence[str]) -> Settings:
    """The settings for a user's model: on one back end, in the precision that it defaults to."""
    settings = replace(settings, as_written=True)
    if len(names) == 1 and not settings.precisions:
        with Runner(settings) as runner, suppress(Unavailable):
            if precision := runner.runtime(names[0]).mode.record.default_precision:
                said = f"{names[0]} computes in {precision} here by default, so that is judged"
                print(f"opparity: {said}; see --precision float32", file=sys.stderr)
                return replace(settings, precisions=(precision,))
    return settings


def _has_new_mismatch(result: Result) -> bool:
    return any(finding.verdict == "mismatch" and not finding.known for finding in result.findings)


def _hand_out(make: Callable[[], Sample], case_runs: list[CaseRun]) -> Sample | None:
    if not case_runs:
        return None
    try:
        sample = make()
    except Exception as failure:
        for case_run in case_runs:
            case_run.stop(failure)
        return None
    for case_run in case_runs:
        case_run.take(sample)
    return sample
