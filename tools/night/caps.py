"""The caps on a night's memory and processes.

They are kept by watching: RLIMIT_AS breaks runtimes that reserve address space, root ignores
RLIMIT_NPROC, and a cgroup needs rights.
"""

import argparse
import contextlib
import ctypes
import os
import signal
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil

from opparity.harness.basics.errors import BadInput
from opparity.harness.commands import options

MB = 2**20
WATCH_SECONDS = 0.1
FREE_SHARE = 0.75
RUNNER_MB, RUNNER_PROCESSES = 3000, 64
"""What one of the `-n` processes may need, with a worker for each back end."""
FEWEST_PROCESSES = 4
"""The night, a part, a runner and a worker."""
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Caps:
    memory_mb: int
    processes: int
    runners: int
    """How many cases run at once."""

    @classmethod
    def of(cls, memory_mb: float | None, processes: float | None, runners: str) -> "Caps":
        memory_mb = memory_mb or FREE_SHARE * free_memory() / MB
        count = options.processes_from(argparse.Namespace(processes=runners))
        if runners == "auto":
            count = max(1, min(count, int(memory_mb // RUNNER_MB)))
        caps = cls(int(memory_mb), int(processes or count * RUNNER_PROCESSES), count)
        if caps.processes < FEWEST_PROCESSES:
            raise BadInput(f"--max-processes: a night needs {FEWEST_PROCESSES} at least")
        if caps.memory_mb < (least := FEWEST_PROCESSES * memory_of(psutil.Process()) // MB):
            raise BadInput(f"--max-memory: a night needs {least} MB at least")
        return caps


def free_memory() -> int:
    limits = (Path(name).read_text().strip() for name in CONTAINER_LIMITS if Path(name).exists())
    return min([psutil.virtual_memory().available, *map(int, filter(str.isdigit, limits))])


def memory_of(process: psutil.Process) -> int:
    """Resident bytes without mapped files, which many workers share and the kernel can drop."""
    with contextlib.suppress(psutil.Error):
        info = process.memory_info()
        return info.rss - getattr(info, "shared", 0)
    return 0


class Watch:
    """Watches all that this process has started, and kills whichever passes a cap."""

    def __init__(self, caps: Caps) -> None:
        self.caps = caps
        self.peak_memory_mb = self.peak_processes = self.kills = 0
        self._itself = psutil.Process()
        self._looked = 0.0
        if sys.platform == "linux":
            # An orphan becomes our child, and so stays in sight.
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)

    def look(self, part: int) -> None:
        """`part` is the process that runs the present part."""
        if time.monotonic() - self._looked < WATCH_SECONDS:
            return
        families = self._families(part)
        sizes = {head: sum(map(memory_of, family)) for head, family in families.items()}
        memory_mb = (memory_of(self._itself) + sum(sizes.values())) // MB
        count = 1 + sum(map(len, families.values()))
        self.peak_memory_mb = max(self.peak_memory_mb, memory_mb)
        self.peak_processes = max(self.peak_processes, count)
        if memory_mb > self.caps.memory_mb:
            head = max(sizes, key=sizes.__getitem__)
            self._kill(head, families[head], f"{self.caps.memory_mb:,} MB of memory")
        elif count > self.caps.processes:
            head = max(families, key=lambda head: (len(families[head]), head or 0))
            self._kill(head, families[head], f"{self.caps.processes:,} processes")
        self._looked = time.monotonic()

    def sweep(self) -> None:
        """Ends whatever a part has left behind."""
        deadline = time.monotonic() + 10
        while (left := self._itself.children(recursive=True)) and time.monotonic() < deadline:
            kill(left)
            psutil.wait_procs(self._itself.children(), timeout=1)

    def _families(self, part: int) -> dict[int | None, list[psutil.Process]]:
        """A worker with all that it started; each of opparity's own alone; under None, orphans."""
        families: dict[int | None, list[psutil.Process]] = defaultdict(list)
        heads: dict[int, int | None] = {}
        own, session = {part}, os.getsid(0)
        for process in self._itself.children(recursive=True):  # a parent before its children
            with contextlib.suppress(psutil.Error, OSError):
                pid, parent = process.pid, process.ppid()
                if pid == part or (parent in own and os.getsid(pid) == session):
                    own.add(pid)
                elif parent == os.getpid() and os.waitpid(pid, os.WNOHANG)[0]:
                    continue
                heads[pid] = pid if pid == part or parent in own else heads.get(parent)
                families[heads[pid]].append(process)
        return families

    def _kill(self, head: int | None, family: list[psutil.Process], cap: str) -> None:
        self.kills += 1
        if head:
            # A worker's last words become its result's detail.
            with contextlib.suppress(OSError):
                log = os.open(f"/proc/{head}/fd/2", os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
                with os.fdopen(log, "w") as words:
                    print(f"killed because the night passed its cap of {cap}", file=words)
        kill(family)
        # Memory that is still being freed must not cost a second worker its life.
        deadline = time.monotonic() + 2
        while any(map(memory_of, family)) and time.monotonic() < deadline:
            time.sleep(0.01)


def kill(processes: list[psutil.Process]) -> None:
    """With their groups, which also holds those that were forked since they were listed."""
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            if process.is_running() and os.getsid(process.pid) != os.getsid(0):
                os.killpg(os.getpgid(process.pid), signal.SIGKILL)
            process.kill()


def volunteer_for_oom_kill() -> None:
    """If memory runs out between two looks, the kernel takes one of this process's kin."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
