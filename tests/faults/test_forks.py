"""A driver can ask that nothing which one request does reaches the next."""

import contextlib
import sys
from pathlib import Path

import pytest

from opparity.harness.dialects.dialect import Program
from opparity.harness.runtimes.client import Worker

DRIVER = """
import os, signal
FORK_AFTER = (signal.SIGABRT,)
FORK_FOR_EACH_REQUEST = {each}
damaged = False

def versions():
    return {{"fragile": "1"}}

def build(source, constants, settings):
    global damaged
    if damaged or source == "abort":
        os.abort()
    damaged = source == "overrun"
    return lambda feeds: [0.0]
"""


@pytest.mark.parametrize(("each", "after_the_overrun"), [(True, "outputs"), (False, "crash")])
def test_damage_ends_with_its_fork(tmp_path, each, after_the_overrun):
    driver = tmp_path / "fragile_driver.py"
    driver.write_text(DRIVER.format(each=each))
    with contextlib.closing(Worker(Path(sys.executable), [driver], {})) as worker:
        sources = ("overrun", "sound", "abort", "sound")
        kinds = [worker.run(Program(source), timeout=30).kind for source in sources]
    assert kinds == ["outputs", after_the_overrun, "crash", "outputs"]
