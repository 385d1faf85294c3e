"""Hypothesis's part of the hunt: it draws a batch of cases, steers it, and shrinks what fails."""

import contextlib
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import hypothesis
from hypothesis import Phase
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import NoSuchExample, Unsatisfiable

from opparity.harness.basics.paths import cache_root
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import as_graph, cut
from opparity.ops.strategies import past_simplest, valid_cases
from opparity.ops.tensor import DTypes, OutOfScope, Tensor

SMALLER_GRAPHS = 32
"""How many smaller forms of a graph are drawn, in search of one that still fails."""


@dataclass(frozen=True)
class HuntBatch:
    """One seeded run of Hypothesis on one operator. The same shares give the same cases."""

    op: str
    seed: str
    size: int
    precisions: DTypes = ()
    seen: frozenset[str] = frozenset()
    """The ids of earlier batches' cases, which it leaves out."""

    def explore(self, share_of: Callable[[Case], float]) -> dict[str, float]:
        """Runs up to `size` new cases, steered to larger shares. Returns the shares by case id."""
        shares: dict[str, float] = {}

        def run(case: Case) -> bool:
            hypothesis.assume(case.id not in self.seen)
            if case.id not in shares:  # Hypothesis repeats cases, and needs the same answer
                shares[case.id] = share_of(case)
            return _steer(shares[case.id])

        self._find(run)
        return shares

    def shrink(
        self, found: Case, shares: Mapping[str, float], still_fails: Callable[[Case], bool]
    ) -> Case:
        """Replays `explore` from its shares up to `found`, from where Hypothesis shrinks it."""
        replayed: set[str] = set()

        def fails(case: Case) -> bool:
            if found.id in replayed and case.id not in replayed:
                return still_fails(case)
            replayed.add(case.id)
            hypothesis.assume(case.id in shares)
            return case.id == found.id or _steer(shares[case.id])

        return self._find(fails) or found

    def _find(self, condition: Callable[[Case], bool]) -> Case | None:
        cases = past_simplest(valid_cases(self.op, self.precisions))
        return _smallest(cases, condition, self.seed, self.size)


def shrink_graph(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    """For a graph that has its fewest steps already: fewer outputs, and smaller extents."""
    return _smallest(_smaller_graphs(case), still_fails, case.id, SMALLER_GRAPHS) or case


@st.composite
def _smaller_graphs(draw: st.DrawFn, case: Case) -> Case:
    graph = as_graph(case)
    fixed = {n for x in graph.operands if x.values for n in x.tensor.shape}
    free = sorted({n for t in case.inputs for n in t.shape} - fixed, reverse=True)
    extents = {n: draw(st.sampled_from([*range(1, min(n, 4)), n, n])) for n in free}
    inputs = [Tensor(tuple(extents.get(n, n) for n in t.shape), t.dtype) for t in case.inputs]
    try:
        graph = graph.resized(inputs)
        whole = Case.of(graph, inputs)
        return whole if draw(st.booleans()) else cut(graph, range(len(graph.steps)))[0]
    except OutOfScope:
        hypothesis.reject()


def _steer(share: float) -> bool:
    """Tells Hypothesis the share of a case, and that it does not fail. Exact ones give no lead."""
    if share:
        hypothesis.target(float(share), label="share of the bound")
    return False


def _smallest(
    cases: st.SearchStrategy[Case], condition: Callable[[Case], bool], seed: str, examples: int
) -> Case | None:
    """The smallest case that meets the condition, if one of so many examples does."""
    set_hypothesis_home_dir(cache_root() / "hypothesis")  # and not the user's folder
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=examples,
        phases=[Phase.generate, Phase.target, Phase.shrink],
        database=None,
        deadline=None,
        verbosity=hypothesis.Verbosity.quiet,
    )
    with contextlib.suppress(NoSuchExample, Unsatisfiable):
        return hypothesis.find(cases, condition, settings=settings, random=random.Random(seed))
    return None
