"""A remote worker's parent. It is sent as text, and needs only the standard library.

It stands in for what a host does for a local worker: it gives it its files, says how it ended,
and ends it and all that it left as soon as standard input closes.
"""

from __future__ import annotations

import contextlib
import os
import runpy
import select
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path

BEAT, BEAT_MILLISECONDS = b"\0", 500
"""It shows the host that the link is alive, and makes TCP here notice one that is not."""
ENDED = b"\x02opparity: ended with %a\x03"


def watch(worker: int, hung_up: threading.Event) -> None:
    """Reads nothing: standard input is the worker's."""
    poller = select.poll()
    poller.register(0, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    with contextlib.suppress(OSError):
        while not poller.poll(BEAT_MILLISECONDS):
            os.write(2, BEAT)
    hung_up.set()
    kill_group(worker)


def kill_group(worker: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(worker, signal.SIGKILL)


def supervise(worker: int, folder: str) -> None:
    """Says nothing if it is ended itself, as by a shutdown, which is then a lost link."""
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(1))
    hung_up = threading.Event()
    try:
        with contextlib.suppress(OSError):
            os.setpgid(worker, worker)
        threading.Thread(target=watch, args=(worker, hung_up), daemon=True).start()
        status = os.waitpid(worker, 0)[1]
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    finally:
        kill_group(worker)
        shutil.rmtree(folder, ignore_errors=True)
    os.write(2, ENDED % (None if hung_up.is_set() and code == -signal.SIGKILL else code))


def main(files: dict[str, bytes], command: list[str]) -> None:
    """`command` is the worker's program and its arguments, all among `files`."""
    os.umask(0o077)
    folder = tempfile.mkdtemp(prefix="opparity-")
    try:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        worker = os.fork()
    except OSError:
        shutil.rmtree(folder)
        raise
    if worker:
        return supervise(worker, folder)
    # No new interpreter is started, so that a wrapper script as `--python` holds for the worker.
    os.setpgid(0, 0)
    os.chdir(folder)
    tempfile.tempdir = os.environ["TMPDIR"] = os.environ["OPPARITY_SCRATCH"] = folder
    sys.argv = [f"{folder}/{name}" for name in command]
    runpy.run_path(sys.argv[0], run_name="__main__")
    return None
