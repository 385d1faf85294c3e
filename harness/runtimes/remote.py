"""A worker on another host. Only its supervisor's word makes a crash or a timeout the runtime's."""

import contextlib
import dataclasses
import re
import select
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opparity.harness.dialects.dialect import Program
from opparity.harness.runtimes import ssh
from opparity.harness.runtimes.client import SERVE, START_SECONDS, Reply, Worker
from opparity.harness.worker import supervisor

REMOTE_COMMAND = """exec sh -c 'read -r line && eval "$line"'"""
"""It means the same to every login shell. All that varies follows on standard input."""
BOOT = "import sys; sys.path[:] = filter(None, sys.path); exec(input())"
"""Not `-I`: there, the user's site and PYTHONPATH may be how the runtime is installed."""

ENDED = re.compile(re.escape(supervisor.ENDED).replace(b"%a", rb"(?:None|(-?\d+))"))
MARK = b"\x02opparity: mark\x03"
SILENT_SECONDS = 45
"""A link that carries no beat for so long is lost."""
CLOSE_SECONDS = 5
PART_BYTES = 16 << 20


class RemoteWorker(Worker):
    def __init__(
        self, machine: str, python: Path, files: Sequence[Path], environ: Mapping[str, str]
    ) -> None:
        super().__init__(python, files, {})
        self._login = ssh.log_in(machine)
        self._command = self._login.command(REMOTE_COMMAND)
        self._opening = _opening(python, files, environ)
        self._folders: dict[str, str] = {}
        """The place there of each folder whose files have been sent."""
        self._has_greeted = self._is_silent = False
        self._ended: re.Match[bytes] | None = None

    def start(self) -> None:
        if self._login.failure:
            raise self._login.failure
        super().start()

    def _greeting(self) -> dict[str, Any]:
        self._folders, self._has_greeted, self._ended = {}, False, None
        self._write([memoryview(self._opening)])
        greeting = super()._greeting()
        self._has_greeted = True
        return greeting

    def _run(self, program: Program, timeout: float) -> Reply:
        if folder := program.settings.get("folder"):
            self.start()
            if folder not in self._folders:
                self._folders[folder] = self._send_files(folder, program.settings["files"])
            settings = {**program.settings, "folder": self._folders[folder]}
            program = dataclasses.replace(program, settings=settings)
        return super()._run(program, timeout)

    def _send_files(self, folder: str, names: Sequence[str]) -> str:
        """A model's external data, in parts. It lasts as long as this worker."""
        self._timeout, place = START_SECONDS, {"folder": f"model{len(self._folders)}"}
        try:
            for name in names:
                with Path(folder, name).open("rb") as file:
                    while (part := np.fromfile(file, np.uint8, PART_BYTES)).size:
                        answer = self._exchange({**place, "file": name}, [part])[0]
                        if "folder" not in answer:
                            raise EOFError(answer.get("error", ""))
        except (EOFError, BrokenPipeError, TimeoutError) as failure:
            why = f"{failure} {self._end(0)[1]}"
            raise ssh.told(f"cannot store the model on {self._login.machine}", why) from None
        except BaseException:
            self.close()
            raise
        return str(answer["folder"])

    def printed(self) -> str:
        """ssh carries the log apart from the replies, so a reply may have overtaken it."""
        with contextlib.suppress(EOFError, BrokenPipeError, TimeoutError):
            self._exchange({"mark": MARK.decode()})
            if self._read_log_until(lambda: MARK in self._words, SILENT_SECONDS):
                self._words = self._words.replace(MARK, b"")
                return self._said()
        return self._end(0)[1]

    def close(self) -> None:
        """Waits until the supervisor has cleared up, which it does even if this gives up."""
        try:
            if self._process and not self._login.failure:
                self._hang_up(CLOSE_SECONDS)
        finally:
            super().close()

    def _end(self, seconds: float) -> tuple[int | None, str]:
        self._hang_up(0 if self._is_silent else SILENT_SECONDS)
        super().close()
        if self._ended:
            return int(self._ended[1]) if self._ended[1] else None, self._said()
        said = f"nothing came in {SILENT_SECONDS} s. " * self._is_silent + self._said()
        # A runtime that cannot start says why. A link that breaks before the greeting may not.
        if self._has_greeted or self._is_silent or not said:
            raise self._login.lose(said)
        raise ssh.told(f"cannot start the runtime on {self._login.machine}", said)

    def _hang_up(self, seconds: float) -> None:
        assert self._process
        assert self._process.stdin
        self._process.stdin.close()
        self._read_log_until(lambda: self._ended, seconds)

    def _read_log_until(self, is_there: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not is_there() and time.monotonic() < deadline:
            if _ready({self._log: select.POLLIN}) and not self._read_log():
                break
        return bool(is_there())

    def _wait(self, descriptor: int, event: int) -> None:
        """Time counts against the runtime only while the supervisor's beats arrive."""
        waited, silent, last = 0.0, 0, time.monotonic()
        while waited < self._timeout:
            ready = _ready({self._log: select.POLLIN, descriptor: event})
            if descriptor in ready:
                return
            silent = 0 if ready else silent + 1
            self._is_silent = silent > SILENT_SECONDS
            # A login script's child may hold the pipes open after the supervisor is gone.
            if self._is_silent or self._ended or (ready and not self._read_log()):
                raise EOFError
            now = time.monotonic()
            waited, last = waited + bool(ready) * min(now - last, 1.0), now
        raise TimeoutError

    def _read_log(self) -> bool:
        has_more = super()._read_log()
        self._words = self._words.replace(supervisor.BEAT, b"")
        self._ended = self._ended or ENDED.search(self._words)
        return has_more

    def _said(self) -> str:
        return ENDED.sub(b"", self._words).decode(errors="replace").strip()


def _ready(events: Mapping[int, int]) -> dict[int, int]:
    """Waits for a second at most."""
    poller = select.poll()
    for descriptor, event in events.items():
        poller.register(descriptor, event)
    return dict(poller.poll(1000))


def _opening(python: Path, files: Sequence[Path], environ: Mapping[str, str]) -> bytes:
    """A line for `sh` that starts Python, and one for Python that starts the supervisor."""
    paths = dict.fromkeys([*SERVE.parent.glob("*.py"), *files])
    folders = [path.parent for path in paths]
    names = {path: f"{folders.index(path.parent)}/{path.name}" for path in paths}
    contents = {name: path.read_bytes() for path, name in names.items()}
    call = f"main({contents!a}, {[names[path] for path in (SERVE, *files)]!a})"
    exports = "".join(f"export {name}={shlex.quote(text)}; " for name, text in environ.items())
    shell = f"{exports}exec {ssh.shell_word(python)} -B -c {shlex.quote(BOOT)}"
    program = f"exec({Path(supervisor.__file__).read_bytes()!a}); {call}"
    return f"{shell}\n{program}\n".encode(errors="surrogateescape")
