"""The notebook's cases on caffe and relay-caffe: its way against ours.

As a script, this is `opparity` with each of its processes noting its CPU time in a file.
"""

import dataclasses
import os
import subprocess
import sys
import time
from pathlib import Path

from opparity.harness.threads import use_one_thread

BACKENDS = ("caffe", "relay-caffe")
DOCUMENT = "caffe-tvm-notebook.json"


def baseline_seconds(path):
    """One worker at a time, one plain `relay.build` after another, one data set, no oracle."""
    from opparity.harness.backend import backends
    from opparity.harness.dialects.dialect import Trial, Unsupported
    from opparity.harness.readers.derive import derive
    from opparity.harness.runtimes.runtime import Runtime
    from opparity.harness.runtimes.settings import Settings
    from opparity.ops.oracle.expected import make_data

    cases = derive([path]).cases
    seconds = 0.0
    for name in BACKENDS:
        runtime = Runtime(dataclasses.replace(backends()[name], build_cache=None), Settings())
        programs = []
        for case, origin in [(c, origin) for c in cases for origin in c.origins]:
            spelling = str(runtime.dialect.spelling_of(case, origin))
            try:
                trial = Trial(case, spelling, make_data(case, "normal", 0), constant_weights=True)
                programs.append(runtime.lower(trial))
            except Unsupported:
                continue
        _ = runtime.python, runtime.extra_constants
        started = time.perf_counter()
        for program in programs:
            runtime.run(program)
        seconds += time.perf_counter() - started
        runtime.close()
    return seconds


def ours(path, scratch):
    """The command's wall time, the harness's share of the CPU time, and the runtimes' CPU time."""
    times = scratch / "times"
    times.unlink(missing_ok=True)
    command = [sys.executable, __file__, times, "check", path, "-n", "2"]
    command += [f"--backend={name}" for name in BACKENDS]
    env = {**os.environ, "OPPARITY_CACHE_DIR": str(scratch / "cache")}
    started = time.perf_counter()
    done = subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=False)
    seconds = time.perf_counter() - started
    if done.returncode not in (0, 1, 4):
        raise SystemExit("the run failed")
    rows = [line.split() for line in times.read_text().splitlines()]
    own, oracle = (sum(float(row[column]) for row in rows) for column in (0, 1))
    total = float(rows[-1][0]) + float(rows[-1][2])
    return seconds, (own - oracle) / total, total - own


def figures(scratch):
    from opparity.harness.basics.paths import cache_root
    from opparity.ops.suite.casefile import CORPUS

    baseline = baseline_seconds(CORPUS / DOCUMENT)
    (scratch / "cache").mkdir()
    (scratch / "cache" / "envs").symlink_to(cache_root() / "envs")
    (cold, share, runtimes), (warm, *_) = (ours(CORPUS / DOCUMENT, scratch) for _ in range(2))
    for what, seconds in (("empty", cold), ("warm", warm)):
        measured = f"{baseline / seconds:.2f} ({baseline:.1f} s / {seconds:.1f} s)"
        yield f"Baseline's wall time over ours, {what} build cache", measured
    floor = f"{2 * baseline / runtimes:.2f} ({baseline:.1f} s / {runtimes / 2:.1f} s)"
    yield "The most that the runtimes' own CPU time allows, empty cache", floor
    yield "The harness's share of CPU time in the cold run", f"{share:.1%}"


def run_and_note_times(times, *arguments):
    """Each process ends by closing its runner, the main one last."""
    use_one_thread()
    from opparity.harness import cli
    from opparity.harness.judging import attempt
    from opparity.harness.running import runner

    oracle_seconds, main_process = 0.0, os.getpid()
    expect, close = attempt.expect, runner.Runner.close

    def timed_expect(*args):
        nonlocal oracle_seconds
        started = time.process_time()
        expected = expect(*args)
        oracle_seconds += time.process_time() - started
        return expected

    def note():
        children = os.times().children_user + os.times().children_system
        with Path(times).open("a") as file:
            print(time.process_time(), oracle_seconds, children, file=file)

    def close_and_note(self):
        close(self)
        if os.getpid() != main_process:
            note()

    attempt.expect, runner.Runner.close = timed_expect, close_and_note
    status = cli.main(arguments)
    note()
    return status


if __name__ == "__main__":
    sys.exit(run_and_note_times(*sys.argv[1:]))
