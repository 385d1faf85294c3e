"""Hypothesis's part of the hunt: seeded draws of valid cases, and shrinking one of them."""

import contextlib
import random
from collections.abc import Callable
from dataclasses import dataclass

import hypothesis
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import NoSuchExample

from opparity.harness.basics.paths import cache_root
from opparity.ops.case import Case
from opparity.ops.draws import Draws
from opparity.ops.operator import operators
from opparity.ops.tensor import OutOfScope


@st.composite
def cases(draw: st.DrawFn, op: str) -> Case | None:
    """None stands for a draw that is no valid case."""
    # Hypothesis always begins with all zeros. This spends that turn on nothing, and not on the
    # operator's smallest case over and over.
    if not draw(st.integers(0, 63)):
        return None
    draws = Draws(lambda low, high: draw(st.integers(low, high)))
    try:
        case = Case.of(*operators()[op].draw(draws))
    except OutOfScope:
        return None
    return None if case.invalid else case


@dataclass(frozen=True)
class Batch:
    """A few cases of one operator. Drawing needs no runtime, and the same seed repeats it."""

    op: str
    seed: str
    count: int

    def draw(self) -> list[Case]:
        drawn: dict[str, Case] = {}

        def collect(case: Case) -> bool:
            drawn[case.id] = case
            return False

        self._find(collect)
        return list(drawn.values())[: self.count]

    def shrink(self, found: Case, still_fails: Callable[[Case], bool]) -> Case:
        """Draws the batch again up to `found`, from where Hypothesis shrinks it."""
        answers: dict[str, bool] = {}
        reached = False

        def is_interesting(case: Case) -> bool:
            nonlocal reached
            reached = reached or case.id == found.id
            if reached and case.id not in answers:
                answers[case.id] = case.id == found.id or still_fails(case)
            return answers.get(case.id, False)

        return self._find(is_interesting) or found

    def _find(self, condition: Callable[[Case], bool]) -> Case | None:
        # Or Hypothesis would leave its own folder wherever the hunt was started.
        set_hypothesis_home_dir(cache_root() / "hypothesis")
        settings = hypothesis.settings(
            max_examples=self.count + 2,
            database=None,
            deadline=None,
            derandomize=False,
            verbosity=hypothesis.Verbosity.quiet,
        )
        with contextlib.suppress(NoSuchExample):
            return hypothesis.find(
                cases(self.op),
                lambda case: case is not None and condition(case),
                settings=settings,
                random=random.Random(self.seed),
            )
        return None
