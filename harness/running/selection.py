"""Which cases run on which back ends."""

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opparity.harness.backend import record_of
from opparity.harness.basics.errors import BadInput
from opparity.harness.basics.places import bare
from opparity.harness.judging.results import Size
from opparity.harness.running.runner import Runner
from opparity.ops.case import Case, merge
from opparity.ops.operator import GRAPH, operators
from opparity.ops.oracle.precisions import in_float32, suite_in
from opparity.ops.suite.casefile import Skipped, corpus, corpus_chains, designed_cases

QUICK_CHAIN = 1 << 18
"""A chain of more elements than this, which a reshape keeps from shrinking, is not quick."""

BUILD_WORK = 1 << 20
"""A case's builds take about as long as running and judging this many elements."""

CHOICE = Path(__file__).with_name("left_out.json")
"""What `tools/choose_suite.py` leaves out, so that a case or back end that it never saw runs."""


@dataclass(frozen=True)
class Selection:
    ops: tuple[str, ...]
    backends: tuple[str, ...]
    size: Size = "quick"
    cases: tuple[str, ...] = ()
    """Case ids, or their beginnings; none means all."""
    sample: int | None = None
    """At most this many cases of each operator."""
    shard: tuple[int, int] | None = None
    all_cases: bool = False

    @property
    def is_chosen(self) -> bool:
        """Whether it is the chosen suite. Naming or counting cases reaches all of them."""
        return self.size == "quick" and not (self.all_cases or self.cases or self.sample)


@dataclass(frozen=True)
class Job:
    """A case and its back ends, which share one computation of the oracle."""

    case: Case
    backends: tuple[str, ...]

    @property
    def work(self) -> int:
        """Roughly in proportion to the time that it takes."""
        return BUILD_WORK + self.case.size

    def test_id(self, backend: str) -> str:
        return f"{self.case.id}-{self.case.hint}-{backend}"


def builtin_cases(ops: Sequence[str] | None = None, size: Size = "quick") -> list[Case]:
    """The operators' designed cases, then those derived from the documents."""
    names = list(ops or operators())
    derived = [record.case() for file in corpus() for record in file.cases if record.op in names]
    designed = [case for name in names for case in designed_cases(name, size == "quick")]
    chains = corpus_chains() if GRAPH in names else []
    if size == "quick":
        # Chains of the same operators differ mostly in their channels.
        small = sorted((c for c in chains if c.size <= QUICK_CHAIN), key=lambda c: -c.size)
        chains = list({tuple(case.op.keywords()): case for case in small}.values())
    return merge([*designed, *at_size(derived, size), *chains])


@functools.cache
def choice() -> Mapping[str, Sequence[str]]:
    """By case id, the back ends on which the chosen suite leaves the case out."""
    groups: dict[str, list[str]] = json.loads(CHOICE.read_text())
    return {case: names.split() for names, cases in groups.items() for case in cases}


def builtin_skipped() -> list[Skipped]:
    return [node for file in corpus() for node in file.skipped]


def at_size(cases: Iterable[Case], size: Size) -> list[Case]:
    return merge(case.shrunk() if size == "quick" else case for case in cases)


def suite(selection: Selection, runner: Runner) -> list[Job]:
    return split_suite(selection, runner)[0]


def split_suite(selection: Selection, runner: Runner) -> tuple[list[Job], list[Job]]:
    """The jobs that run, and those that the choice leaves out. No witness is ever left out."""
    witnesses = {(d.witness.id, b) for b in selection.backends for d in runner.divergences(b)}
    kept, left_out = list[Job](), list[Job]()
    for job in _all_jobs(selection, runner):
        wide = in_float32(job.case) if runner.settings.precisions else job.case
        listed = choice().get(job.case.id) or choice().get(wide.id, ())
        out = [b for b in job.backends if selection.is_chosen and bare(b) in listed]
        out = [b for b in out if (job.case.id, b) not in witnesses]
        kept.append(Job(job.case, tuple(b for b in job.backends if b not in out)))
        left_out.append(Job(job.case, tuple(b for b in job.backends if b in out)))
    return [job for job in kept if job.backends], [job for job in left_out if job.backends]


def _all_jobs(selection: Selection, runner: Runner) -> list[Job]:
    """The built-in cases, and each known divergence's witness on its own back end."""
    usual = builtin_cases(selection.ops, selection.size)
    precisions = runner.settings.precisions or ("float32",)
    cases = [c for p in precisions for c in (usual if p == "float32" else suite_in(usual, p))]
    jobs = {case.id: Job(case, backends_for(case, selection)) for case in cases}
    for name in selection.backends:
        for divergence in runner.divergences(name):
            job = jobs.get(divergence.witness.id, Job(divergence.witness, ()))
            is_selected = job.case.op.name in selection.ops and job.case.precision in precisions
            if is_selected and name not in job.backends:
                jobs[job.case.id] = Job(job.case, (*job.backends, name))
    wanted = [job for job in jobs.values() if job.backends]
    if jobs and selection.backends and not wanted:
        names = " and ".join(selection.backends)
        raise BadInput(f"on {names}, these operators are composed, and run only at --size full")
    return narrow(sorted(wanted, key=lambda job: job.case.op.name), selection)


def backends_for(case: Case, selection: Selection) -> tuple[str, ...]:
    if selection.size != "quick" or selection.cases:
        return selection.backends
    return tuple(name for name in selection.backends if record_of(name).is_quick(case))


def narrow(jobs: Sequence[Job], selection: Selection) -> list[Job]:
    """Apply `--op`, `--case` and `--sample`."""
    jobs = [job for job in jobs if job.case.op.name in selection.ops]
    for wanted in selection.cases:
        if not any(is_named(job.case, (wanted,)) for job in jobs):
            raise BadInput(f"--case: no selected case is named {wanted} at --size {selection.size}")
    by_op: dict[tuple[str, str], list[Job]] = {}
    for job in jobs:
        if is_named(job.case, selection.cases):
            by_op.setdefault((job.case.op.name, job.case.precision), []).append(job)
    return [job for some in by_op.values() for job in some[: selection.sample]]


def is_named(case: Case, wanted: tuple[str, ...]) -> bool:
    """The id of a float32 case stands for its narrow forms too."""
    return case.id.startswith(wanted or "") or in_float32(case).id.startswith(wanted)


def matching(jobs: Iterable[Job], keyword: str) -> list[Job]:
    """The tests whose id holds the text."""
    kept = (
        Job(job.case, tuple(b for b in job.backends if keyword.lower() in job.test_id(b).lower()))
        for job in jobs
    )
    return [job for job in kept if job.backends]


def shard_of(jobs: Sequence[Job], shard: tuple[int, int] | None) -> list[Job]:
    """Dealt out by size, so that the shards take about as long as each other."""
    if shard is None:
        return list(jobs)
    index, count = shard
    ours = {job.case.id for job in largest_first(jobs)[index - 1 :: count]}
    return [job for job in jobs if job.case.id in ours]


def largest_first(jobs: Iterable[Job]) -> list[Job]:
    return sorted(jobs, key=lambda job: -job.case.size)


def digest(jobs: Iterable[Job], keyword: str = "") -> str:
    listed = sorted((job.case.id, sorted(job.backends)) for job in jobs)
    return hashlib.sha256(json.dumps([listed, keyword]).encode()).hexdigest()[:16]
