"""The hunt's rounds. Each is settled in the order drawn, so that a seed repeats it on any cores."""

import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opparity.harness.basics.errors import Unavailable
from opparity.harness.judging.results import OUR_FAILURES, Finding, Result
from opparity.harness.running.hunt.drawing import Drawn, draw_seeded, shrink, shrink_graph
from opparity.harness.running.hunt.finds import (
    Find,
    Symptom,
    failing_part,
    in_one_spelling,
    in_spelling,
    symptom_of,
    unexplained,
)
from opparity.harness.running.pool import Pool
from opparity.harness.running.runner import Runner
from opparity.ops.case import Case
from opparity.ops.operator import GRAPH
from opparity.ops.tensor import DTypes

ROUND_CASES = 32
SHRINK_TRIALS = 80
SHRINK_GRACE_SECONDS = 60.0
"""How long past `--time` the last finds may still be shrunk."""


@dataclass(frozen=True)
class Example:
    drawn: Drawn
    backends: tuple[str, ...]
    deadline: float

    @property
    def case(self) -> Case:
        return self.drawn.case


@dataclass(frozen=True)
class Lead:
    """A symptom as first seen, before shrinking."""

    example: Example
    symptom: Symptom
    finding: Finding


def try_example(runner: Runner, example: Example) -> list[tuple[Result, dict[str, bool]]]:
    """Each result, and what is new of its runtime's rewrites."""
    results = runner.run(example.case, example.backends) if time.time() < example.deadline else []
    return [(result, runner.runtime(result.backend).new_rewrites()) for result in results]


def shrink_lead(runner: Runner, lead: Lead) -> Find:
    example, backend = lead.example, lead.symptom.backend
    shown, trials = {example.case.id: lead.finding}, itertools.count(1)
    # Each trial of a hang would cost a whole timeout.
    allowed = 0 if lead.finding.verdict == "timeout" else SHRINK_TRIALS

    def still_fails(case: Case) -> bool:
        if next(trials) > allowed or time.time() > example.deadline + SHRINK_GRACE_SECONDS:
            return False
        (result,) = runner.run(in_spelling(case, lead.symptom), [backend])
        for finding in result.findings:
            if not finding.known and symptom_of(case, backend, finding) == lead.symptom:
                shown[case.id] = finding
                return True
        return False

    if example.case.op.name != GRAPH:
        smallest = shrink(example.drawn, still_fails)
    elif still_fails(part := failing_part(example.case, lead.finding)):
        smallest = shrink_graph(part, still_fails)
    else:
        smallest = example.case  # the part fails only on the data that the whole gives it
    return Find(lead.symptom, smallest, shown[smallest.id])


class Hunt:
    def __init__(
        self,
        pool: Pool,
        ops: Sequence[str],
        backends: Sequence[str],
        seed: int,
        precisions: DTypes = (),
    ) -> None:
        self._precisions = precisions or ("float32",)
        self._pool, self._ops, self._backends, self._seed = pool, ops, tuple(backends), seed
        self.examples = 0
        self.unsupported = 0
        """The examples that no back end could run."""
        self.finds: list[Find] = []
        self.known = Counter[str]()
        """How often each known divergence was stepped over."""
        self.unjudged: list[float] = []
        """For each result, the share of elements whose bound was too wide."""
        self.tried: dict[str, set[str]] = {name: set() for name in backends}
        self.fired: dict[str, set[str]] = {name: set() for name in backends}
        """The rewrites that changed some model, where a runtime tells."""
        self.our_failures: dict[tuple[str, str], tuple[Case, Result]] = {}

    def run(self, seconds: float | None, examples: int | None) -> Iterator[Find | None]:
        """Yields each new find, and None after each example."""
        deadline = time.time() + (math.inf if seconds is None else seconds)
        drawn = itertools.islice(self._draw(deadline), examples)
        while time.time() < deadline and (round_ := list(itertools.islice(drawn, ROUND_CASES))):
            leads: dict[str, list[Lead]] = {example.case.id: [] for example in round_}
            for example, results in self._pool.map(try_example, round_):
                self.examples += bool(results)
                self.unsupported += bool(results) and all(
                    result.verdict == "unsupported" for result, _ in results
                )
                for result, rewrites in results:
                    self.tried[result.backend].update(rewrites)
                    self.fired[result.backend].update(filter(rewrites.get, rewrites))
                    leads[example.case.id] += self._leads(example, result)
                yield None
            yield from self._follow([lead for some in leads.values() for lead in some])

    def _draw(self, deadline: float) -> Iterator[Example]:
        """The operators take turns. It ends if they have no new case left to give."""
        seen: set[str] = set()
        barren = 0
        for turn in itertools.count():
            # A short hunt must not always spend itself on the first names of the alphabet.
            op, seed = (
                self._ops[(turn + self._seed * ROUND_CASES) % len(self._ops)],
                f"{self._seed}/{turn}",
            )
            precision = random.Random(f"{seed}/precision").choice(self._precisions)
            drawn = draw_seeded(op, seed, precision)
            if drawn and drawn.case.id not in seen:
                seen.add(drawn.case.id)
                barren = 0
                if op == GRAPH:
                    case = in_one_spelling(drawn.case, self._backends, random.Random(f"{seed}/"))
                    drawn = Drawn(case, ())
                yield Example(drawn, self._backends, deadline)
            elif (barren := barren + 1) > 200 * len(self._ops):
                return

    def _leads(self, example: Example, result: Result) -> list[Lead]:
        if result.verdict == "unavailable":
            raise Unavailable(f"{result.backend}: {result.detail}")
        if result.verdict in OUR_FAILURES:
            key = result.backend, example.case.op.name
            self.our_failures.setdefault(key, (example.case, result))
        if result.verdict not in ("unsupported", *OUR_FAILURES) or result.unjudged:
            self.unjudged.append(result.unjudged)
        self.known.update({f"{result.backend}/{f.known.id}" for f in result.findings if f.known})
        return [Lead(example, *shown) for shown in unexplained(example.case, result).items()]

    def _follow(self, leads: list[Lead]) -> Iterator[Find]:
        """Shrink one lead of each symptom at a time: its find may account for the others."""
        while leads := [lead for lead in leads if not self._count(lead.symptom, lead.example.case)]:
            first: dict[Symptom, Lead] = {}
            for lead in leads:
                first.setdefault(lead.symptom, lead)
            leads = [lead for lead in leads if lead is not first[lead.symptom]]
            shrunk = {f.symptom: f for _, f in self._pool.map(shrink_lead, first.values())}
            for find in map(shrunk.__getitem__, first):
                if not self._count(find.symptom, find.case):
                    self.finds.append(find)
                    yield find

    def _count(self, symptom: Symptom, case: Case) -> bool:
        """Count it toward the earlier find that accounts for it, if there is one."""
        for find in self.finds:
            if find.accounts_for(symptom, case):
                find.times += 1
                return True
        return False
