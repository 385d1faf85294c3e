"""A part's own work. It runs in a process of its own, and sends the night what it finds."""

import contextlib
import dataclasses
import re
import signal
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal

from night import caps
from night.news import record_of
from night.plan import Plan
from opparity.harness.basics import interrupts
from opparity.harness.basics.errors import Exit, OpparityError
from opparity.harness.basics.status_line import StatusLine
from opparity.harness.commands import hunt
from opparity.harness.judging.results import Part, Result
from opparity.harness.running import selection
from opparity.harness.running.hunt.finds import Find
from opparity.harness.running.pool import RunnerPool
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import Job
from opparity.harness.running.suite import install, run_job
from opparity.harness.runtimes.info import BackendInfo
from opparity.harness.worker.lifetime import die_with_parent
from opparity.ops.suite.casefile import CaseRecord

HUNT_TIMEOUT = 60.0
"""A hunt's cases are small, and the usual wait for one hang would take all its time."""

Key = tuple[str, str, str]


@dataclass(frozen=True)
class Answered:
    case: CaseRecord
    results: list[tuple[Result, BackendInfo]]


@dataclass(frozen=True)
class Ended:
    state: Literal["done", "broke"]
    detail: str = ""


def serve(work: Callable[[Connection], str], pipe: Connection) -> None:
    die_with_parent()
    caps.volunteer_for_oom_kill()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the night hears it, and sends SIGTERM
    interrupts.interrupt_on_sigterm()
    with contextlib.suppress(interrupts.Terminated):
        try:
            pipe.send(Ended("done", work(pipe)))
        except OpparityError as failure:
            pipe.send(Ended("broke", str(failure)))


def run_suite(
    plan: Plan,
    part: Part,
    runners: int,
    finished: Collection[Key],
    last_run: Mapping[str, str],
    pipe: Connection,
) -> str:
    """`last_run` has the night of each case's last result: those that were cut off go first."""
    runner, (whole, _) = plan.runner(part), plan.jobs(part)
    jobs = []
    for job in selection.largest_first(whole):
        keys = ((job.case.id, name, part.mode) for name in job.backends)
        if names := tuple(key[1] for key in keys if part.holds(*key) and key not in finished):
            jobs.append(Job(job.case, names))
    jobs.sort(key=lambda job: last_run.get(job.case.id, ""))

    def lost(job: Job, why: str) -> list[tuple[Result, BackendInfo]]:
        failed = (Result(case=job.case.id, backend=b, verdict="error") for b in job.backends)
        return [
            (dataclasses.replace(r, detail=why), runner.runtime(r.backend).info) for r in failed
        ]

    install(runner, (name for job in jobs for name in job.backends))
    with (
        RunnerPool(runner, max(1, runners // runner.settings.threads)) as pool,
        StatusLine() as status,
    ):
        for done, (job, results) in enumerate(pool.map(run_job, jobs, last=True, lost=lost), 1):
            named = [(dataclasses.replace(r, mode=part.mode), backend) for r, backend in results]
            with interrupts.deferred():
                pipe.send(Answered(CaseRecord.of(job.case), named))
            status.show(f"{part.name}: {done} of {len(jobs)} cases")
    return ""


def try_earlier_seeds(
    plan: Plan, seeds: Mapping[tuple[str, int], Sequence[Answered]], pipe: Connection
) -> str:
    """By mode and seed, the known divergences that passed with it. Sends those that still do."""
    for (mode, seed), suspects in seeds.items():
        with Runner(dataclasses.replace(plan.settings(mode), seed=seed)) as runner:
            for suspect in suspects:
                ((result, backend),) = suspect.results
                if runner.run(suspect.case.case(), [result.backend])[0].verdict == "pass":
                    cleared = dataclasses.replace(result, by_seed=True)
                    with interrupts.deferred():
                        pipe.send(Answered(suspect.case, [(cleared, backend)]))
    return ""


def run_hunt(
    plan: Plan, part: Part, runners: int, seconds: float, folder: Path, pipe: Connection
) -> str:
    """What the hunt prints goes to a file, since it knows nothing of earlier nights."""
    settings = plan.settings(part.mode, part.kind)
    settings = dataclasses.replace(settings, timeout=min(settings.timeout, HUNT_TIMEOUT))
    ops, names = plan.hunted(part.kind), plan.selection(part).backends
    runners, log = (
        max(1, runners // settings.threads),
        folder / re.sub(r"[^\w.]", "-", f"{part.name}.log"),
    )

    def tell(find: Find, command: str) -> None:
        with interrupts.deferred():
            pipe.send(record_of(find, part.mode, command))

    with log.open("w", 1, errors="backslashreplace") as file, contextlib.redirect_stdout(file):
        out = folder / "finds"
        status = hunt.search(settings, ops, names, runners, seconds, plan.examples, out, tell)
    if status == Exit.HARNESS_FAILED:
        raise OpparityError(f"opparity failed on a drawn case: see {log}")
    return log.read_text().splitlines()[-1]
