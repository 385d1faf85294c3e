"""The hunt's rounds. Each is settled in the order drawn, so that a seed repeats it on any cores."""

import itertools
import math
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from opparity.harness.basics.errors import Unavailable
from opparity.harness.judging.results import OUR_FAILURES, Finding, Result
from opparity.harness.running.hunt import finds
from opparity.harness.running.hunt.batch import HuntBatch, shrink_graph
from opparity.harness.running.pool import RunnerPool
from opparity.harness.running.runner import Runner
from opparity.ops.case import Case
from opparity.ops.operator import GRAPH
from opparity.ops.tensor import DTypes

ROUND_BATCHES = 16
BATCH_SIZES = (2, 4, 8, 10, 10, 24)
"""By turn. Every operator comes up soon; then the last three repeat. Hypothesis draws ten cases
freely and only then varies the best, so a long batch goes deep and a short one wide."""
REMEMBERED_CASES = 4096
"""So many of an operator's latest cases are not drawn again."""
SHRINK_TRIALS = 80
SHRINK_GRACE_SECONDS = 60.0
"""How long past `--time` the last finds may still be shrunk."""


@dataclass(frozen=True)
class Task:
    batch: HuntBatch
    backends: tuple[str, ...]
    deadline: float


@dataclass
class BatchRun:
    """What a task's cases gave."""

    task: Task
    shares: dict[str, float] = field(default_factory=dict)
    results: list[tuple[Case, list[Result]]] = field(default_factory=list)
    rewrites: list[tuple[str, dict[str, bool]]] = field(default_factory=list)
    """A back end, and what is new of its runtime's rewrites."""


@dataclass(frozen=True)
class Lead:
    """A symptom as first seen, before shrinking."""

    run: BatchRun
    case: Case
    symptom: finds.Symptom
    finding: Finding


def run_batch(runner: Runner, task: Task) -> BatchRun:
    run = BatchRun(task)

    def share_of(case: Case) -> float:
        """The largest of a pass. To steer by a failure would only find its cause again."""
        if time.time() >= task.deadline:
            return 0.0
        if case.op.name == GRAPH:
            case = finds.in_one_spelling(case, task.backends, task.batch.seed)
        results = runner.run(case, task.backends)
        run.results.append((case, results))
        run.rewrites += [(name, runner.runtime(name).new_rewrites()) for name in task.backends]
        return max((r.share or 0.0 for r in results if r.verdict == "pass"), default=0.0)

    if time.time() < task.deadline:
        run.shares = task.batch.explore(share_of)
    return run


def shrink_lead(runner: Runner, lead: Lead) -> finds.Find:
    task, backend = lead.run.task, lead.symptom.backend
    shown: dict[str, Finding | None] = {lead.case.id: lead.finding}
    # Each trial of a hang would cost a whole timeout.
    allowed = 0 if lead.finding.verdict == "timeout" else SHRINK_TRIALS

    def still_fails(case: Case) -> bool:
        is_late = time.time() > task.deadline + SHRINK_GRACE_SECONDS
        if case.id not in shown and len(shown) <= allowed and not is_late:
            (result,) = runner.run(finds.in_spelling(case, lead.symptom), [backend])
            new = (finding for finding in result.findings if not finding.known)
            same = (f for f in new if finds.symptom_of(case, backend, f) == lead.symptom)
            shown[case.id] = next(same, None)
        return bool(shown.get(case.id))

    if lead.case.op.name != GRAPH:
        smallest = task.batch.shrink(lead.case, lead.run.shares, still_fails)
    elif still_fails(part := finds.failing_part(lead.case, lead.finding)):
        smallest = shrink_graph(part, still_fails) if part.op.name == GRAPH else part
    else:
        smallest = lead.case  # the part fails only on the data that the whole gives it
    return finds.Find(lead.symptom, smallest, shown[smallest.id] or lead.finding)


class Hunt:
    def __init__(
        self,
        pool: RunnerPool,
        ops: Sequence[str],
        backends: Sequence[str],
        seed: int,
        precisions: DTypes = (),
    ) -> None:
        self._precisions = precisions
        self._seen = {op: deque[str](maxlen=REMEMBERED_CASES) for op in ops}
        self._pool, self._ops, self._backends, self._seed = pool, ops, tuple(backends), seed
        self.examples = 0
        self.unsupported = 0
        """The examples that no back end could run."""
        self.finds: list[finds.Find] = []
        self.known = Counter[str]()
        """How often each known divergence was stepped over."""
        self.unjudged: list[float] = []
        """For each result, the share of elements whose bound was too wide."""
        self.tried: dict[str, set[str]] = {name: set() for name in backends}
        self.fired: dict[str, set[str]] = {name: set() for name in backends}
        """The rewrites that changed some model, where a runtime tells."""
        self.our_failures: dict[tuple[str, str], tuple[Case, Result]] = {}

    def run(self, seconds: float | None, examples: int | None) -> Iterator[finds.Find | None]:
        """Yields each new find, and None after each batch. It ends early if no case is new."""
        deadline = time.time() + (math.inf if seconds is None else seconds)
        batches, barren = self._batches(), 0
        while time.time() < deadline and barren <= len(self._ops):
            left, tasks = (examples or sys.maxsize) - self.examples, list[Task]()
            while left and len(tasks) < ROUND_BATCHES:
                batch = next(batches)
                tasks.append(
                    Task(replace(batch, size=min(batch.size, left)), self._backends, deadline)
                )
                left -= tasks[-1].batch.size
            if not tasks:
                return
            runs, before = {}, self.examples
            for task, run in self._pool.map(run_batch, tasks):
                runs[task] = run
                self.examples += len(run.results)
                yield None
            yield from self._follow([lead for task in tasks for lead in self._settle(runs[task])])
            barren = 0 if self.examples > before else barren + len(tasks)

    def _batches(self) -> Iterator[HuntBatch]:
        """The operators take turns."""
        turns = itertools.count()
        for size in itertools.chain(BATCH_SIZES, itertools.cycle(BATCH_SIZES[-3:])):
            for turn in itertools.islice(turns, max(len(self._ops), ROUND_BATCHES)):
                # A short hunt must not always spend itself on the first names of the alphabet.
                op = self._ops[(turn + self._seed * ROUND_BATCHES) % len(self._ops)]
                seen = frozenset(self._seen[op])
                yield HuntBatch(op, f"{self._seed}/{turn}", size, self._precisions, seen)

    def _settle(self, run: BatchRun) -> Iterator[Lead]:
        for name, rewrites in run.rewrites:
            self.tried[name].update(rewrites)
            self.fired[name].update(filter(rewrites.get, rewrites))
        self._seen[run.task.batch.op].extend(run.shares)
        for case, results in run.results:
            self.unsupported += all(result.verdict == "unsupported" for result in results)
            for result in results:
                self._note(case, result)
                yield from (
                    Lead(run, case, *shown) for shown in finds.unexplained(case, result).items()
                )

    def _note(self, case: Case, result: Result) -> None:
        if result.verdict == "unavailable":
            raise Unavailable(f"{result.backend}: {result.detail}")
        if result.verdict in OUR_FAILURES:
            self.our_failures.setdefault((result.backend, case.op.name), (case, result))
        if result.verdict not in ("unsupported", *OUR_FAILURES) or result.unjudged:
            self.unjudged.append(result.unjudged)
        self.known.update({f"{result.backend}/{f.known.id}" for f in result.findings if f.known})

    def _follow(self, leads: list[Lead]) -> Iterator[finds.Find]:
        """Shrink one lead of each symptom at a time: its find may account for the others."""
        while leads := [lead for lead in leads if not self._count(lead.symptom, lead.case)]:
            first: dict[finds.Symptom, Lead] = {}
            for lead in leads:
                first.setdefault(lead.symptom, lead)
            leads = [lead for lead in leads if lead is not first[lead.symptom]]
            shrunk = {f.symptom: f for _, f in self._pool.map(shrink_lead, first.values())}
            for find in map(shrunk.__getitem__, first):
                if not self._count(find.symptom, find.case):
                    self.finds.append(find)
                    yield find

    def _count(self, symptom: finds.Symptom, case: Case) -> bool:
        """Count it toward the earlier find that accounts for it, if there is one."""
        for find in self.finds:
            if find.accounts_for(symptom, case):
                find.times += 1
                return True
        return False
