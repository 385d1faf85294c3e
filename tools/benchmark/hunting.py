"""How much of a hunt's CPU time goes to opparity itself, and not to the runtime under test."""

import resource
import time

from opparity.harness.running.hunt.search import Hunt
from opparity.harness.running.pool import RunnerPool
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.ops.operator import GRAPH, operators

EXAMPLES = 1000


def workers_seconds():
    """Those of the workers that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def figures(_):
    for what, ops in {"operators": list(operators()), "graphs": [GRAPH]}.items():
        runner = Runner(Settings(rewrites=GRAPH in ops))
        _ = runner.runtime("onnxruntime").python
        own, theirs = time.process_time(), workers_seconds()
        with RunnerPool(runner, 1) as pool:
            list(Hunt(pool, ops, ["onnxruntime"], 0).run(None, EXAMPLES))
        own, theirs = time.process_time() - own, workers_seconds() - theirs
        yield (
            f"Our share of CPU time in a hunt among {what} on ONNX Runtime",
            f"{own / (own + theirs):.0%} ({own:.1f} s of {own + theirs:.1f} s)",
        )
