"""What `--machine ssh://` costs: ONNX Runtime's quick suite through an sshd on loopback."""

import resource
import sys
import time
from pathlib import Path

import psutil

from opparity.harness.backend import backends

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))

from commands import opparity, wait_until
from sshd import SSHD, sshd

SHARD = "1/8"


def seconds(server):
    """Wall time, and the CPU time of both ends."""
    wait_until(lambda: not server.connections())
    ours = resource.getrusage(resource.RUSAGE_CHILDREN)
    theirs = sum(psutil.Process(server.process.pid).cpu_times()[:4])
    return time.monotonic(), ours.ru_utime + ours.ru_stime + theirs


def figures(scratch):
    if not SSHD:
        print("Without sshd, the part ssh is left out.", file=sys.stderr)
        return
    python = backends()["onnxruntime"].environment.ensure()
    run = ["run", "--backend", "onnxruntime", "--python", f"onnxruntime={python}", "--all-cases"]
    with sshd(scratch) as server:
        marks = [seconds(server)]
        for machine in ("local", server.machine):
            done = opparity(*run, "--shard", SHARD, "--machine", machine, env=server.env)
            assert done.returncode == 0, done.stdout + done.stderr
            marks.append(seconds(server))
    for clock, (start, between, end) in zip(("Wall", "CPU"), zip(*marks, strict=True), strict=True):
        here, there = between - start, end - between
        measured = f"{there / here:.2f} ({there:.1f} s / {here:.1f} s)"
        yield f"{clock} time of the quick suite over ssh on loopback, over its local time", measured
