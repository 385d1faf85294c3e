"""What a narrow precision costs, over the float32 run of the same cases."""

import time

import psutil

from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import builtin_cases
from opparity.ops.oracle.precisions import in_each
from opparity.ops.tensor import NARROW

BACKENDS = ("torch", "onnxruntime", "openvino", "ncnn")
EVERY = 25


def cpu_seconds():
    """Of this process, its workers, and the forks that those have waited for."""
    workers = psutil.Process().children(recursive=True)
    try:
        return time.process_time() + sum(sum(worker.cpu_times()[:4]) for worker in workers)
    except psutil.NoSuchProcess:  # a fork has just ended, and its time is now its parent's
        return cpu_seconds()


def _supporting(results):
    return [result.backend for result in results if result.verdict != "unsupported"]


def figures(_):
    every = builtin_cases()
    relu = next(case for case in every if case.op.name == "relu")
    cases = [case for case in every[::EVERY] if not case.invalid]
    with Runner() as runner:
        for precision in NARROW:
            # This starts the workers too. OpenVINO has bfloat16 only on some processors.
            (probe,) = in_each([relu], (precision,))
            able, spent = _supporting(runner.run(probe, BACKENDS)), [0.0, 0.0]
            for case in cases:
                (narrow,) = in_each([case], (precision,))
                started = cpu_seconds()
                results = runner.run(narrow, able) if narrow.is_narrow else []
                between = cpu_seconds()
                # A back end that lacks the case would flatter the ratio.
                runner.run(case, _supporting(results))
                spent = [spent[0] + between - started, spent[1] + cpu_seconds() - between]
            measured = f"{spent[0] / spent[1]:.2f} ({spent[0]:.1f} s / {spent[1]:.1f} s)"
            yield f"CPU time in {precision} over that in float32", measured
