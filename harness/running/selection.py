"""Which cases run on which back ends."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opparity.harness.backend import backends
from opparity.harness.basics.errors import BadInput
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


def builtin_skipped() -> list[Skipped]:
    return [node for file in corpus() for node in file.skipped]


def at_size(cases: Iterable[Case], size: Size) -> list[Case]:
    return merge(case.shrunk() if size == "quick" else case for case in cases)


def suite(selection: Selection, runner: Runner) -> list[Job]:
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
    return tuple(name for name in selection.backends if backends()[name].is_quick(case))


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
