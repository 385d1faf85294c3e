"""From jobs to a report: what `run`, `check` and the pytest plugin have in common."""

import argparse
import contextlib
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from opparity.harness.basics import interrupts
from opparity.harness.basics.errors import Unavailable
from opparity.harness.basics.status_line import StatusLine
from opparity.harness.judging.results import Report, Result, Run
from opparity.harness.report.layer_text import conclusion
from opparity.harness.report.recorder import Recorder
from opparity.harness.running.pool import RunnerPool
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import Job, Selection, largest_first
from opparity.harness.runtimes import cache
from opparity.harness.runtimes.info import BackendInfo, this_machine
from opparity.harness.runtimes.settings import Settings
from opparity.ops.suite.casefile import CaseRecord, Skipped


def describe_run(
    settings: Settings,
    selection: Selection,
    digest: str,
    planned: int,
    left_out: Sequence[Job] = (),
) -> Run:
    ids = {b: tuple(j.case.id for j in left_out if b in j.backends) for b in selection.backends}
    return Run(
        opparity=version("opparity"),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=settings.seed,
        options=settings.options,
        size=selection.size,
        operators=selection.ops,
        # `assemble` puts the workers' own words in their place.
        processor=settings.machine or str(this_machine()),
        platform="" if settings.machine else this_machine().system,
        selection=digest,
        shard=selection.shard,
        planned=planned,
        all_cases=selection.all_cases,
        left_out=sum(map(len, ids.values())),
        left_out_cases={backend: cases for backend, cases in ids.items() if cases},
    )


def start_recorder(
    args: argparse.Namespace,
    run: Run,
    skipped: Sequence[Skipped],
    cases: Sequence[CaseRecord] = (),
    backends: Sequence[str] = (),
) -> Recorder:
    folder, history = (Path(text) if text else None for text in (args.report, args.history))
    return Recorder(folder, run, skipped, history, cases, backends)


def install(runner: Runner, names: Iterable[str]) -> None:
    """Ahead of the run, where its progress shows. A failure comes back as `unavailable` results."""
    for name in dict.fromkeys(names):
        with contextlib.suppress(Unavailable):
            _ = runner.runtime(name).python


def run_job(runner: Runner, job: Job) -> list[tuple[Result, BackendInfo]]:
    results = runner.run(job.case, job.backends)
    return [(result, runner.runtime(result.backend).info) for result in results]


def run_jobs(jobs: Sequence[Job], runner: Runner, recorder: Recorder, processes: int) -> Report:
    """Whatever ends the run early, the finished results are reported first."""
    try:
        install(runner, (name for job in jobs for name in job.backends))
        with RunnerPool(runner, processes) as pool, StatusLine() as status:
            answers = pool.map(run_job, largest_first(jobs), last=True)
            work_done, work = 0, sum(job.work for job in jobs)
            for done, (job, results) in enumerate(answers, 1):
                record = CaseRecord.of(job.case)
                with interrupts.deferred():
                    for result, backend in results:
                        recorder.add(record, result, backend)
                work_done += job.work
                status.count(f"{done} of {len(jobs)} cases", work_done, work)
    except BaseException:
        with interrupts.deferred():
            print(conclusion(recorder.finish(complete=False), recorder.folder), file=sys.stderr)
        raise
    with interrupts.deferred():
        report = recorder.finish(complete=True)
    cache.prune(runner.settings.cache_mb)
    return report
