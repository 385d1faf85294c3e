"""Running opparity as a user does, and watching the processes that it leaves."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
OPPARITY = [sys.executable, "-P", "-m", "opparity.harness"]
PYTEST = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
SUITE = str(ROOT / "tests" / "test_suite.py")


def environment(extra=None):
    ours = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    return {**ours, **{name: str(value) for name, value in (extra or {}).items()}}


def start(command, env=None, **options):
    # A script's background job ignores SIGINT, and so would its children. They inherit no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(
        list(map(str, command)),
        env=environment(env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process):
    """The time limit only keeps a hang from blocking the whole test run."""
    try:
        stdout, stderr = process.communicate(timeout=600)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def opparity(*arguments, env=None, under=(), **options):
    done = finish(start([*under, *OPPARITY, *arguments], env, **options))
    assert "Traceback" not in done.stderr, done.stderr
    return done


def results(folder):
    return json.loads(Path(folder, "report.json").read_text())["results"]


def verdicts(folder):
    return {(r["case"], r["backend"]): (r["verdict"], r["known"]) for r in results(folder)}


def wait_until(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.02)
    raise AssertionError("it never happened")


def marked_processes(mark):
    """The live processes that inherited TEST_MARK=mark, whoever their parent is now."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("TEST_MARK") == str(mark):
                found.append(process)
    return found


def assert_no_orphans(mark):
    wait_until(lambda: not marked_processes(mark))
