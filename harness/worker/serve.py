"""The worker's main program: `python -I serve.py DRIVER`.

A driver is one file that stands alone, so that a reproducer can carry it. It defines
`versions()`, with the runtime's own first, and `build(source, constants, settings)`, which returns
a function from named feeds to a list of outputs. An exception from either step is a refusal.

It may also define `observe`, which takes the place of `build` with the setting `rewrites`.
That returns the function, the names of the rewrites that fired, and those of all that were tried.
With the setting `runs`, a build runs so many times in place of twice, as far as time allows.

With the setting `gradients`, `differentiate` takes its place. Its function yields the gradients of
two backward passes.

A driver that forks may define `WARM_UP`, a request and its arrays, which the parent answers first.

For `--device` it defines `find_device(settings)`, which returns the names of the device and of its
driver. An exception from that says why there is none. A layer that the device lacks is refused,
but for the setting `fallback`: then the function's attribute `on_host` names such layers.
"""

from __future__ import annotations

import contextlib
import importlib.util
import io
import os
import resource
import sys
import time
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator, Sequence

import numpy as np

KEPT_BUILDS = 8
KEPT_BYTES = 256 << 20
# No run after the second begins later than this.
REPEAT_SECONDS = 1.0
# The exit status of a fork that has given its one answer.
ANSWERED = 113


def load(path: Path) -> ModuleType:
    """Import by path: the runtime's environment has no opparity."""
    spec = importlib.util.spec_from_file_location(f"opparity_{path.stem}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


wire = load(Path(__file__).with_name("wire.py"))
lifetime = load(Path(__file__).with_name("lifetime.py"))
machine = load(Path(__file__).with_name("machine.py"))


class Channel:
    """The pipes to the host, moved out of the way of a runtime that prints or reads."""

    def __init__(self) -> None:
        self.requests, self.replies = os.dup(0), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def send(self, header: dict[str, Any], arrays: Sequence[Any] = ()) -> None:
        for part in wire.encode(header, arrays):
            while part:
                part = part[os.write(self.replies, part) :]

    def fill(self, buffer: memoryview) -> None:
        while buffer:
            count = os.readv(self.requests, [buffer])
            if not count:
                os._exit(0)
            buffer = buffer[count:]


class Session:
    """Answers requests, keeping recent builds for the next data set."""

    def __init__(self, driver: ModuleType) -> None:
        self.driver = driver
        self.builds: dict[str, tuple[Any, int]] = {}

    def runnable(self, request: dict[str, Any], constants: dict[str, Any], size: int) -> Any:
        build = self.builds.pop(request["key"], None)
        while self.builds and (
            len(self.builds) >= KEPT_BUILDS or sum(n for _, n in self.builds.values()) > KEPT_BYTES
        ):
            del self.builds[next(iter(self.builds))]
        build = build or (self.build(request["source"], constants, request["settings"]), size)
        if request["key"]:
            self.builds[request["key"]] = build
        return build[0]

    def build(self, source: str, constants: dict[str, Any], settings: dict[str, Any]) -> Any:
        """The function, and what each reply is to say of the build."""
        if "gradients" in settings:
            return self.driver.differentiate(source, constants, settings), {}
        if settings.get("rewrites") and hasattr(self.driver, "observe"):
            run, fired, tried = self.driver.observe(source, constants, settings)
            return run, {"fired": sorted(set(fired)), "tried": sorted(set(tried))}
        run = self.driver.build(source, constants, settings)
        return run, {"on_host": getattr(run, "on_host", ())}

    def answer(self, request: dict[str, Any], arrays: list[Any]) -> tuple[dict[str, Any], Any]:
        if "source" not in request:
            return do_errand(request, arrays), []
        constants = dict(zip(request["constants"], arrays))
        feeds = dict(zip(request["feeds"], arrays[len(constants) :]))
        try:
            run, told = self.runnable(request, constants, sum(array.nbytes for array in arrays))
            # Copies, because a runtime may write into its inputs and reuse its outputs.
            count = request["settings"].get("runs", 2)
            copies = ({name: v.copy() for name, v in feeds.items()} for _ in range(count))
            runs: Iterator[Any] = map(run, copies)
            passes = next(runs) if "gradients" in request["settings"] else runs
            first, second = first_and_farthest(passes)
        except MemoryError:
            return {"error": "the worker ran out of memory"}, []
        except Exception as refusal:
            # A run that broke off may leave state, by which the next would fail in other words.
            self.builds.pop(request["key"], None)
            return {"refused": f"{type(refusal).__name__}: {refusal}"}, []
        if any(output.dtype.hasobject for output in first + second):
            return {"refused": "an output is missing, or is no tensor"}, []
        return {"outputs": len(first), **told}, first + second

    def serve(self, channel: Channel) -> None:
        while True:
            channel.send(*self.answer(*wire.decode(channel.fill)))

    def serve_once(self, channel: Channel) -> None:
        """Frees nothing after the answer: a damaged heap could abort then, and so answer twice."""
        request = wire.decode(channel.fill)
        answer = self.answer(*request)
        channel.send(*answer)
        os._exit(ANSWERED)


def do_errand(request: dict[str, Any], arrays: list[Any]) -> dict[str, Any]:
    """What only a host on another machine asks: to mark the log's end, or store part of a file."""
    if "mark" in request:
        os.write(2, request["mark"].encode())
        return {}
    folder = Path(os.environ["OPPARITY_SCRATCH"], request["folder"])
    try:
        (folder / request["file"]).parent.mkdir(parents=True, exist_ok=True)
        with (folder / request["file"]).open("ab") as file:
            file.write(arrays[0].data)
    except OSError as failure:
        return {"error": str(failure)}
    return {"folder": str(folder)}


def first_and_farthest(runs: Iterator[Any]) -> tuple[list[Any], list[Any]]:
    """The first run's outputs, and those that differ most from them; none if all are equal."""
    deadline = time.monotonic() + REPEAT_SECONDS
    first = [np.array(output) for output in next(runs, ())]
    largest, farthest = -1.0, []
    for run in runs:
        outputs = [np.array(output) for output in run]
        gaps = [distance(*pair) for pair in zip(first, outputs) if not identical(*pair)]
        gap = max(gaps, default=-1.0) if len(outputs) == len(first) else np.inf
        if gap > largest:
            largest, farthest = gap, outputs
        if time.monotonic() > deadline:
            break
    return first, farthest


def identical(one: Any, other: Any) -> bool:
    return bool(one.shape == other.shape and one.tobytes() == other.tobytes())


def distance(one: Any, other: Any) -> float:
    if one.shape != other.shape or one.dtype.hasobject:
        return np.inf
    a, b = one.astype(float), other.astype(float)
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(a - b), nan=np.inf)
    return float(np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gaps).max(initial=0))


def serve_in_forks(session: Session, channel: Channel) -> None:
    """After an abort, a new fork costs milliseconds where a new process costs seconds."""
    once = getattr(session.driver, "FORK_FOR_EACH_REQUEST", False)
    if hasattr(session.driver, "WARM_UP"):
        # An emulator translates code as it first runs, and a fork's translations end with it.
        message = io.BytesIO(b"".join(wire.encode(*session.driver.WARM_UP)))
        wire.encode(*Session(session.driver).answer(*wire.decode(message.readinto)))
    while True:
        child = os.fork()
        if not child:
            lifetime.die_with_parent()
            try:
                (session.serve_once if once else session.serve)(channel)
            finally:
                traceback.print_exc()
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        if once and os.WIFEXITED(status) and os.WEXITSTATUS(status) == ANSWERED:
            continue
        if not (os.WIFSIGNALED(status) and os.WTERMSIG(status) in session.driver.FORK_AFTER):
            os._exit(
                128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            )
        channel.send({"died": -os.WTERMSIG(status)})


def main(driver_path: str, *wrappers: str) -> None:
    lifetime.die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    channel = Channel()
    driver = load(Path(driver_path))
    for path in wrappers:
        load(Path(path)).wrap(driver)
    versions = {**driver.versions(), "numpy": np.__version__}
    os.write(channel.replies, wire.MARKER)
    channel.send(
        {"versions": versions, "machine": {**machine.describe(), **machine.device_of(driver)}}
    )
    with contextlib.suppress(BrokenPipeError):
        if getattr(driver, "FORK_AFTER", ()):
            serve_in_forks(Session(driver), channel)
        else:
            Session(driver).serve(channel)


if __name__ == "__main__":
    main(*sys.argv[1:])
