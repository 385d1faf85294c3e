"""The most memory that any one process holds during the full suite on all back ends."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import psutil

from opparity.harness.basics.errors import Exit

POLL_SECONDS = 0.5


def watch(command, **options):
    """The exit status, and each kind of process's highest resident size in bytes.

    The kernel keeps each high-water mark, so a peak between two looks is not missed.
    """
    process, peaks = psutil.Popen(command, **options), {}
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            for member in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.Error, OSError):
                    status = Path(f"/proc/{member.pid}/status").read_text()
                    driver = re.search(r"(\w+)_driver\.py", " ".join(member.cmdline()))
                    kind = f"the {driver[1]} worker" if driver else "the oracle"
                    for kilobytes in re.findall(r"VmHWM:\s*(\d+)", status):
                        peaks[kind] = max(peaks.get(kind, 0), int(kilobytes) * 1024)
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(POLL_SECONDS)
    return process.wait(), peaks


def figures(_):
    command = [sys.executable, "-m", "opparity.harness", "run", "--size=full", "--backend=all"]
    status, peaks = watch(command, stdout=sys.stderr)
    if status not in (Exit.OK, Exit.DIVERGENCE):
        raise subprocess.CalledProcessError(status, command)
    kind = max(peaks, key=peaks.get)
    what = "Peak memory of any process, `--size full --backend all`"
    yield what, f"{peaks[kind] / 1e9:.2f} GB ({kind})"
