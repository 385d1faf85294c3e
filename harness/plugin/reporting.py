"""The part of the plugin that lives in the controlling process, and leaves the report."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import pytest
from xdist.scheduler import LoadScopeScheduling

from opparity.harness.basics import interrupts
from opparity.harness.basics.errors import Exit, OpparityError
from opparity.harness.plugin.running import Delivery, Running
from opparity.harness.report import outcomes
from opparity.harness.report.recorder import Recorder
from opparity.harness.report.terminal import matrix
from opparity.harness.running import selection
from opparity.harness.running.suite import describe_run, install, start_recorder
from opparity.harness.runtimes import cache


class Reporting:
    def __init__(self, config: pytest.Config, running: Running) -> None:
        self._config = config
        self._running = running
        self._tests = {
            job.test_id(backend): (job.case.id, backend)
            for job in running.jobs
            for backend in job.backends
        }
        self._recorder: Recorder | None = None
        self._awaited = 0
        self._closing_words = ""

    def _pair(self, nodeid: str) -> tuple[str, str] | None:
        return self._tests.get(nodeid.partition("[")[2].removesuffix("]"))

    def _begin(self, nodeids: Iterable[str], runs_here: bool) -> None:
        args = self._config.option
        if self._recorder or args.collectonly:
            return
        tests = {nodeid: pair for nodeid in nodeids if (pair := self._pair(nodeid))}
        names = [backend for _, backend in tests.values()]
        self._awaited = len(names)
        digest = selection.digest(self._running.whole, args.keyword)
        # An expression in -k is pytest's to read, so only a plain word narrows the count.
        is_word = all(args.keyword.lower() in nodeid.partition("[")[2].lower() for nodeid in tests)
        left_out = selection.matching(self._running.left_out, args.keyword * is_word)
        try:
            settings, chosen = self._running.runner.settings, self._running.chosen
            run = describe_run(settings, chosen, digest, len(names), left_out if names else ())
            self._recorder = start_recorder(args, run, selection.builtin_skipped())
        except OpparityError as failure:
            pytest.exit(f"opparity: {failure}", returncode=failure.status)
        if runs_here:
            install(self._running.runner, names)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if not self._config.pluginmanager.has_plugin("dsession") and not session.testsfailed:
            self._begin((item.nodeid for item in session.items), runs_here=True)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        self._begin(ids, runs_here=bool(node.gateway.spec.popen))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        """Keeps a case's back ends on one worker, which then computes its oracle once."""
        pair = self._pair

        class ByCase(LoadScopeScheduling):  # type: ignore[misc]
            def _split_scope(self, nodeid: str) -> str:
                return (pair(nodeid) or [nodeid])[0]

        return ByCase(config, log) if config.getvalue("dist") == "load" else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._recorder and (delivery := vars(report).pop("opparity", None)):
            with interrupts.deferred():
                self._recorder.add(*msgspec.json.decode(delivery, type=Delivery))
            self._awaited -= self._pair(report.nodeid) is not None  # a failed property is extra

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._recorder is None:
            return
        try:
            with interrupts.deferred():
                report = self._recorder.finish(complete=self._awaited <= 0)
        except OpparityError as failure:
            self._closing_words, session.exitstatus = f"opparity: {failure}", failure.status
            return
        if report.run.planned:
            self._closing_words = matrix(report)
            cache.prune(self._running.runner.settings.cache_mb)
        if outcomes.status(report) == Exit.HARNESS_FAILED:
            session.exitstatus = Exit.HARNESS_FAILED

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Any:
        # After pytest's own list of failures, so that the table is what stays on the screen.
        answer = yield
        if self._closing_words:
            terminalreporter.section("opparity")
            terminalreporter.write_line(self._closing_words)
        return answer
