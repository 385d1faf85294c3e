"""The suite's Hypothesis properties: an operator's drawn cases conform on a back end."""

import dataclasses
import shlex
from collections.abc import Generator

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

from opparity.harness.backend import record_of
from opparity.harness.basics.errors import Exit
from opparity.harness.dialects.dialect import PLAIN
from opparity.harness.judging.results import Result
from opparity.harness.plugin.running import DRAWN_FIXTURE, Running, xfail_or_skip
from opparity.harness.report import explain
from opparity.ops.case import Case, Origin
from opparity.ops.strategies import past_simplest, valid_cases

RESULTS = pytest.StashKey[dict[Case, Result]]()


class Properties:
    def __init__(self, running: Running) -> None:
        self._running = running

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if DRAWN_FIXTURE in metafunc.fixturenames:
            chosen = self._running.chosen
            jobs = [] if chosen.cases or chosen.sample else self._running.whole
            pairs = dict.fromkeys((j.case.op.name, name) for j in jobs for name in j.backends)
            # Hypothesis gives a test with this mark its own key in the example database.
            mark = pytest.mark.parametrize((), ())
            each = [pytest.param(pair, id="-".join(pair), marks=mark) for pair in pairs]
            metafunc.parametrize(DRAWN_FIXTURE, each, indirect=True)

    @pytest.fixture(name=DRAWN_FIXTURE)
    def drawn_result(self, request: pytest.FixtureRequest) -> None:
        """Puts the test under `given`, which calls it with each drawn case's result."""
        (op, backend), item, test = request.param, request.node, request.function
        told, results = self._running.runner.settings, item.stash.setdefault(RESULTS, {})
        seed = request.config.getoption("hypothesis_seed", None) or told.seed
        cases = valid_cases(op, told.precisions).flatmap(lambda case: _spelt(case, backend))

        # `seed` switches the database off, so the settings come after it.
        @hypothesis.settings(
            database=hypothesis.settings().database,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.seed(f"{seed}/{op}/{backend}")
        @hypothesis.given(case=past_simplest(cases))
        def conforms(case: Case, drawn_result: None) -> None:
            if case not in results:
                # Shrinking would wait for each hang, or try each time to install the runtime.
                hypothesis.assume(
                    all(r.verdict not in ("timeout", "unavailable") for r in results.values())
                )
                (results[case],) = self._running.runner.run(case, [backend])
            result = results[case]
            hypothesis.event("known divergence" if result.known else result.verdict)
            if result.status != Exit.OK:
                drawn = dataclasses.replace(result, drawn=True)
                self._running.deliver(item, case, drawn)  # the last is the shrunk one
                words = ["pytest", item.nodeid, f"--hypothesis-seed={seed}"]
                if profile := request.config.getoption("hypothesis_profile", None):
                    words.append(f"--hypothesis-profile={profile}")
                again = f"{shlex.join(words)} {self._running.rerun(backend).after}"
                pytest.fail(explain.failure(case, result, again), pytrace=False)
            test(result)

        item.obj = conforms

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        """A property that met a known divergence, or judged nothing, is no plain pass."""
        if RESULTS not in pyfuncitem.stash:
            return (yield)
        try:
            answer = yield
        except Unsatisfiable:
            pytest.skip("no drawn case has this precision")
        xfail_or_skip(list(pyfuncitem.stash[RESULTS].values()))
        return answer


def _spelt(case: Case, name: str) -> st.SearchStrategy[Case]:
    """The case, in one drawn spelling where each would cost a slow build."""
    if not record_of(name).build_cache:
        return st.just(case)
    dialect = record_of(name).language()
    origins = [
        Origin("", 2, "", dialect.name, spelling=s) for s in (PLAIN, *dialect.spellings(case))
    ]
    return st.sampled_from(origins).map(lambda origin: dataclasses.replace(case, origins=(origin,)))
