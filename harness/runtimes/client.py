"""The host's end of a worker process. A worker's death is an ordinary reply."""

import contextlib
import hashlib
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from opparity.harness.basics.errors import Unavailable
from opparity.harness.dialects.dialect import Program
from opparity.harness.runtimes.info import Machine
from opparity.harness.worker import wire
from opparity.ops.tensor import Array

SERVE = Path(wire.__file__).with_name("serve.py")
LAST_WORDS_BYTES = 8192
MOST_NOISE_BYTES = 1 << 20
START_SECONDS = 300.0

SENT_BY_OTHERS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
KILLED = {status for number in SENT_BY_OTHERS for status in (-number, 128 + number)}
"""The exit statuses after the worker, or its fork, got a signal that no faulty kernel raises."""

Message = tuple[dict[str, Any], list[Array]]


@dataclass(frozen=True)
class Reply:
    kind: Literal["outputs", "refused", "crash", "timeout", "error"]
    runs: Sequence[Sequence[Array]] = ()
    """The first run's outputs, and of any later ones that differ, the farthest."""
    message: str = ""
    rewrites: Sequence[str] = ()
    """With the setting `rewrites`: those that changed the model, where the runtime tells."""
    rewrites_tried: Sequence[str] = ()
    """Likewise all that it tried, whether they changed the model or not."""
    on_host: Sequence[str] = ()
    """With the setting `fallback`: the layers that ran on the processor, not on the device."""
    earlier_refusal: str = ""
    """Why the build did not take the program's `earlier` feeds."""


class Worker:
    """A runtime's process. It starts on first use, and again after it dies."""

    def __init__(
        self,
        python: Path,
        files: Sequence[Path],
        environ: Mapping[str, str],
        launcher: Sequence[str] = (),
    ) -> None:
        self._command = [*launcher, str(python), "-I", str(SERVE), *map(str, files)]
        self._environ = environ
        self._process: subprocess.Popen[bytes] | None = None
        self._requests = self._replies = self._log = -1
        self._words = b""
        self._timeout = 0.0
        self._was_killed = False
        self.versions: dict[str, str] = {}
        self.machine: Machine | None = None

    def start(self) -> None:
        if self._process and self._process.poll() is None:
            return
        try:
            self._start()
        except Unavailable:
            if not self._was_killed:
                raise
            self._start()

    def run(self, program: Program, timeout: float) -> Reply:
        """Sends one request. A worker that was killed from outside gets a second try."""
        reply = self._run(program, timeout)
        return self._run(program, timeout) if reply.kind == "crash" and self._was_killed else reply

    def _start(self) -> None:
        self.close()
        self._was_killed = False
        pipe = subprocess.PIPE
        try:
            # Its own session: Ctrl-C reaches the host alone, and one signal ends all it spawns.
            process = subprocess.Popen(
                self._command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env={**os.environ, **self._environ},
                start_new_session=True,
            )
        except OSError as failure:
            raise Unavailable(f"cannot start {self._command[0]}: {failure.strerror}") from None
        self._process, self._words = process, b""
        self._requests, self._replies, self._log = (
            stream.fileno() for stream in (process.stdin, process.stdout, process.stderr) if stream
        )
        for descriptor in (self._requests, self._replies, self._log):
            os.set_blocking(descriptor, False)
        self._timeout = START_SECONDS
        try:
            greeting = self._greeting()
        except (EOFError, BrokenPipeError, TimeoutError, ValueError, MemoryError):
            raise Unavailable(f"the runtime did not start: {self._reap()}") from None
        self.versions = greeting["versions"]
        self.machine = msgspec.convert(greeting["machine"], Machine)

    def _greeting(self) -> dict[str, Any]:
        """What a wrapper or a login script printed before its marker joins the log."""
        before, byte = bytearray(), bytearray(1)
        try:
            while not before.endswith(wire.MARKER):
                if len(before) > MOST_NOISE_BYTES:
                    raise ValueError
                self._fill(memoryview(byte))
                before += byte
        finally:
            self._words = bytes(before[-LAST_WORDS_BYTES:].removesuffix(wire.MARKER)) + self._words
        return wire.decode(self._fill)[0]

    def _run(self, program: Program, timeout: float) -> Reply:
        self.start()
        request = {
            "key": build_key(program),
            "source": program.source,
            "settings": program.settings,
            "constants": list(program.constants),
            "feeds": list(program.feeds),
        }
        self._words, self._timeout = b"", timeout
        try:
            arrays = [*program.constants.values(), *program.feeds.values()]
            return self._reply(*self._exchange(request, arrays))
        except TimeoutError:
            return Reply(
                "timeout", message=f"no answer in {timeout:g} s\n{self._end(0)[1]}".strip()
            )
        except (EOFError, BrokenPipeError):
            return Reply("crash", message=self._reap())
        except BaseException:
            self.close()  # half a message is in the pipe
            raise

    def _exchange(self, request: dict[str, Any], arrays: Sequence[Array] = ()) -> Message:
        self._write(wire.encode(request, arrays))
        return wire.decode(self._fill)

    def _write(self, parts: Iterable[memoryview]) -> None:
        for part in parts:
            while part:
                try:
                    part = part[os.write(self._requests, part) :]
                except BlockingIOError:
                    self._wait(self._requests, select.POLLOUT)

    def printed(self) -> str:
        """The end of what the runtime printed during the last request."""
        self._read_log()
        return self._words.decode(errors="replace").strip()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with process:
                pass

    def _reply(self, header: dict[str, Any], arrays: list[Array]) -> Reply:
        if "outputs" in header:
            first, second = arrays[: header["outputs"]], arrays[header["outputs"] :]
            runs = [first, second] if second else [first]
            told = (header.get(key, ()) for key in ("fired", "tried", "on_host"))
            return Reply("outputs", runs, "", *told)
        self._read_log()
        if "died" in header:
            return Reply(
                "crash", message=f"{describe_exit(header['died'])}\n{self.printed()}".strip()
            )
        if "error" in header:
            return Reply("error", message=header["error"])
        return Reply("refused", message=header["refused"])

    def _wait(self, descriptor: int, event: int) -> None:
        """Drain the log meanwhile, or a talkative runtime would block on it."""
        poller = select.poll()
        poller.register(descriptor, event)
        poller.register(self._log, select.POLLIN)
        deadline = time.monotonic() + self._timeout
        while (remaining := deadline - time.monotonic()) > 0:
            ready = dict(poller.poll(min(remaining, 1.0) * 1000))
            if descriptor in ready:
                return
            if self._log in ready and not self._read_log():
                poller.unregister(self._log)
            # A child of the runtime's may hold the pipes open after the worker is gone.
            if not ready and self._process and self._process.poll() is not None:
                raise EOFError
        raise TimeoutError

    def _fill(self, buffer: memoryview) -> None:
        while buffer:
            try:
                count = os.readv(self._replies, [buffer])
            except BlockingIOError:
                self._wait(self._replies, select.POLLIN)
                continue
            if not count:
                raise EOFError
            buffer = buffer[count:]

    def _read_log(self) -> bool:
        """Keep the log's end, and say whether there was more of it."""
        try:
            more = os.read(self._log, 1 << 20)
        except BlockingIOError:
            return False
        self._words = (self._words + more)[-LAST_WORDS_BYTES:]
        return bool(more)

    def _reap(self) -> str:
        status, said = self._end(2)
        self._was_killed = status in KILLED
        return f"{describe_exit(status)}\n{said}".strip()

    def _end(self, seconds: float) -> tuple[int | None, str]:
        """Closes the worker. Gives its exit status, if it ends in time, and its last words."""
        assert self._process
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        status, said = self._process.returncode, self.printed()
        self.close()
        return status, said


def describe_exit(status: int | None) -> str:
    if status is None:
        return "it stopped answering"
    if status >= 0:
        return f"exited with status {status}"
    names = {int(number): number.name for number in signal.Signals}
    return f"killed by {names.get(-status, f'signal {-status}')}"


def build_key(program: Program) -> str:
    """A digest of everything but the feeds' values; empty for a build that is not to be kept."""
    if "runs" in program.settings and "open" not in program.settings:
        return ""
    arrays = [*program.constants.items(), *program.feeds.items()]
    extents = program.settings.get("open", {})
    layout = [(name, wire.dtype_name(v.dtype), extents.get(name, v.shape)) for name, v in arrays]
    described = [program.source, program.settings, layout, len(program.constants)]
    digest = hashlib.sha256(json.dumps(described).encode())
    for array in program.constants.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
