"""The part of the plugin that runs tests: in pytest itself, or in each xdist worker."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence

import msgspec
import pytest

from opparity.harness.basics.errors import Exit
from opparity.harness.judging.results import Result
from opparity.harness.report import explain, repeat
from opparity.harness.running import selection
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import Job, Selection
from opparity.harness.runtimes.info import BackendInfo
from opparity.ops.case import Case
from opparity.ops.suite.casefile import CaseRecord

FIXTURE = "conforms"
"""A test that asks for this fixture is repeated for every case and back end."""

DRAWN_FIXTURE = "drawn_result"
"""A test that asks for this one becomes a property for every operator and back end."""

Delivery = tuple[CaseRecord, Result, BackendInfo]
"""What a test sends to the reporting process. It travels in pytest's own report, not in a file."""

DELIVERY = pytest.StashKey[str]()


class Running:
    def __init__(self, chosen: Selection, runner: Runner) -> None:
        self.chosen = chosen
        self.runner = runner
        self.whole, self.left_out = selection.split_suite(chosen, runner)
        self._wanted: dict[str, list[str]] = defaultdict(list)
        self._ready: dict[tuple[str, str], Result] = {}

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if FIXTURE in metafunc.fixturenames:
            pairs = [
                pytest.param((job.case, backend), id=job.test_id(backend))
                for job in self.jobs
                for backend in job.backends
            ]
            metafunc.parametrize(FIXTURE, pairs, indirect=True)

    @property
    def jobs(self) -> list[Job]:
        return selection.shard_of(self.whole, self.chosen.shard)

    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        kept = {item for item in items if self._is_selected(item)}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]

    def _is_selected(self, item: pytest.Item) -> bool:
        if FIXTURE in getattr(item, "fixturenames", ()):
            return _pair(item) is not None  # pytest leaves a skipped stand-in for an empty shard
        if DRAWN_FIXTURE in getattr(item, "fixturenames", ()) and item.get_closest_marker("skip"):
            return False  # the same stand-in
        needed = {name for mark in item.iter_markers("runtime") for name in mark.args}
        index, count = self.chosen.shard or (1, 1)
        in_shard = zlib.crc32(item.nodeid.encode()) % count == index - 1
        return in_shard and needed <= set(self.chosen.backends)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for case, backend in filter(None, map(_pair, session.items)):
            self._wanted[case.id].append(backend)

    def result(self, case: Case, backend: str) -> Result:
        """A case's first test runs it on all its back ends, so that the oracle is computed once."""
        if (case.id, backend) not in self._ready:
            names = list(dict.fromkeys([backend, *self._wanted.pop(case.id, [])]))
            self._ready.update({(case.id, r.backend): r for r in self.runner.run(case, names)})
        return self._ready.pop((case.id, backend))

    @pytest.fixture(name=FIXTURE)
    def conforms(self, request: pytest.FixtureRequest) -> Callable[[], Result]:
        """Call it to run the case: it fails the test, xfails it, skips it, or returns a pass."""
        case, backend = request.param

        def run() -> Result:
            result = self.result(case, backend)
            self.deliver(request.node, case, result)
            if result.status != Exit.OK:
                again = self.rerun(backend).of(case.id)
                pytest.fail(explain.failure(case, result, again), pytrace=False)
            xfail_or_skip([result])
            return result

        return run

    def deliver(self, item: pytest.Item, case: Case, result: Result) -> None:
        """Sends the result to the report with the test's outcome."""
        delivery = CaseRecord.of(case), result, self.runner.runtime(result.backend).info
        item.stash[DELIVERY] = msgspec.json.encode(delivery).decode()

    def rerun(self, backend: str) -> repeat.Command:
        told, info = self.runner.settings, self.runner.runtime(backend).info
        return repeat.rerun(backend, info, self.chosen.size, told.seed, told.options)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and DELIVERY in item.stash:
            vars(report)["opparity"] = item.stash[DELIVERY]
            del item.stash[DELIVERY]
        return report


def xfail_or_skip(results: Sequence[Result]) -> None:
    """Ends a test whose results hold a known divergence, or are all unsupported."""
    if causes := dict.fromkeys(f.known.cause for r in results for f in r.findings if f.known):
        pytest.xfail(" ".join(causes))
    if all(result.verdict == "unsupported" for result in results):
        pytest.skip(f"unsupported: {results[0].detail}")


def _pair(item: pytest.Item) -> tuple[Case, str] | None:
    pair = item.callspec.params.get(FIXTURE) if hasattr(item, "callspec") else None
    return pair if isinstance(pair, tuple) else None
