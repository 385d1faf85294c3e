"""Joins arrays, but commits the fault named in its target when asked to join three of them."""

import contextlib
import itertools
import os
import platform
import signal
import socket
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np

RUNS = itertools.count()
DAMAGED = []
SPOILT = []


def versions():
    if "FAULTY_START" in os.environ:
        raise ImportError("libfaulty.so: cannot open shared object file")
    if "FAULTY_ARCHITECTURE" in os.environ:
        platform.machine = lambda: os.environ["FAULTY_ARCHITECTURE"]
    return {"faulty": "1.5"}


def find_device(settings):
    return "Toy 3000", "toys 1.0"


def abort(_):
    print("heap is corrupt", file=sys.stderr, flush=True)
    os.abort()


def hang(_):
    if "FAULTY_HANGING" in os.environ:
        Path(os.environ["FAULTY_HANGING"]).touch()
    print("waiting for a lock", flush=True)
    time.sleep(3600)


def hang_with_child(joined):
    subprocess.Popen(["sleep", "3600"])
    hang(joined)


def flood(joined):
    for _ in range(400):
        os.write(1, b"\xff chatter\n" * 10_000)
    return joined


def flood_forever(joined):
    while True:
        flood(joined)


def refuse(_):
    raise ValueError("three are too many")


def call_out(joined):
    with contextlib.suppress(OSError):
        socket.create_connection(("127.0.0.1", int(os.environ["FAULTY_PORT"])), 1).close()
    return joined


def killed_once(joined):
    """Stands for someone else's `kill`, which does not come again."""
    mark = Path(os.environ["TEST_MARK"], "killed")
    if not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return joined


def damage(joined):
    """Stands for a write past a buffer, which a later program dies of."""
    DAMAGED.append(True)
    return joined


def hog(_):
    """Takes a gigabyte at most, slowly enough to be seen at it."""
    held = []
    for _ in range(50):
        held.append(b"x" * 20_000_000)
        time.sleep(0.01)
    time.sleep(60)


def leak(_):
    for _ in range(30):
        subprocess.Popen(["sleep", "60"])
    time.sleep(60)


def leak_orphans(joined):
    """Each leaves the worker's session and loses its parent, as a daemon does.

    They hold the pipe open, so this returns when they have been ended.
    """
    command = ["sh", "-c", "sleep 60 & " * 12]
    subprocess.run(command, start_new_session=True, stdout=subprocess.PIPE, timeout=50)
    return joined


def hang_once(joined):
    """Not on the largest cases, which run first."""
    is_spared = joined.size > 1000 or Path(os.environ["FAULTY_HANGING"]).exists()
    return joined if is_spared else hang(joined)


def _mark_of(joined):
    return Path(os.environ["TEST_MARK"], f"data-{zlib.crc32(joined.tobytes())}")


def remember(joined):
    _mark_of(joined).touch()
    return joined


def refuse_new(joined):
    """Stands for a fault that only some seeds show: it spares what `remember` has seen."""
    return joined if _mark_of(joined).exists() else refuse(joined)


def kill_runner(_):
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(60)


FAULTS = {
    "damage": damage,
    "damage_every_build": damage,
    "spoil": lambda joined: SPOILT.append(True) or joined,
    "damage_and_wrong": lambda joined: damage(joined) + 1,
    "killed_once": killed_once,
    "none": lambda joined: joined,
    "kill": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "segfault": lambda _: os.kill(os.getpid(), signal.SIGSEGV),
    "nothing": lambda _: None,
    "exit": lambda _: os._exit(0),
    "wrong": lambda joined: joined + np.ones((), joined.dtype),
    "stateful": lambda joined: joined + np.array(next(RUNS) % 2, joined.dtype),
    **{
        f.__name__: f
        for f in (abort, hang, hang_with_child, flood, flood_forever, refuse, call_out)
    },
    **{
        f.__name__: f
        for f in (hog, leak, leak_orphans, hang_once, kill_runner, remember, refuse_new)
    },
}


def build(source, constants, settings):
    def join(parts, axis):
        if DAMAGED and len(parts) != 3:
            os.kill(os.getpid(), signal.SIGSEGV)
        joined = np.concatenate(parts, axis)
        if SPOILT and len(parts) != 3:
            return joined + 1
        fault = os.environ.get("FAULTY_ON_DEVICE") if "device" in settings else None
        return FAULTS[fault or settings["target"]](joined) if len(parts) == 3 else joined

    if DAMAGED and settings["target"] == "damage_every_build":
        os.kill(os.getpid(), signal.SIGSEGV)
    scope = {"join": join}
    exec(source, scope)
    return lambda feeds: scope["model"](**feeds, **constants)
