"""The plugin's entry: its options, and which parts this pytest process needs."""

import contextlib
from collections.abc import Iterator

import pytest

from opparity.harness.basics import interrupts
from opparity.harness.basics.errors import OpparityError
from opparity.harness.commands import options
from opparity.harness.plugin.properties import Properties
from opparity.harness.plugin.reporting import Reporting
from opparity.harness.plugin.running import Running
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.ssh import log_in


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("opparity").addoption
    options.add_suite_options(add)
    options.add_choice_option(add)


def pytest_configure(config: pytest.Config) -> None:
    if config.option.help:
        return
    with exit_on_error():
        runner = Runner(options.settings_from(config.option))
        running = Running(options.selection_from(config.option), runner)
        config.pluginmanager.register(running, "opparity-running")
        config.pluginmanager.register(Properties(running), "opparity-properties")
        config.add_cleanup(runner.close)
        if not hasattr(config, "workerinput"):
            for host in () if config.option.collectonly else runner.settings.hosts:
                log_in(host)  # before xdist starts its workers, which then share it
            config.pluginmanager.register(Reporting(config, running), "opparity-reporting")
            interrupts.interrupt_on_sigterm()


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    """pytest's own usage errors exit 4; ours keep the statuses of the commands."""
    try:
        yield
    except OpparityError as failure:
        pytest.exit(f"opparity: {failure}", returncode=failure.status)
