"""What `verify` costs, and what it finds beside `allclose` on a model's final output."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from peak_memory import watch

from opparity.harness.dialects.dialect import Program
from opparity.harness.running.runner import Runner
from opparity.harness.verifying import verify

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))
import deep_models as deep

TOKENS = 128
BACKENDS = ("onnxruntime", "openvino")
TOLERANCES = ((1e-5, 1e-8), (1e-5, 1e-5), (1e-3, 1e-3))
"""Relative and absolute. The first are NumPy's defaults."""


def cpu_seconds():
    """Those of this process, and of the children that have ended."""
    return sum(os.times()[:4])


def figures(model, scratch):
    names = [value.name for value in onnx.load(model).graph.input]
    ours = [sys.executable, "-m", "opparity.harness", "verify", model, "--backend=onnxruntime"]
    ours += [f"--input={name}=1x{TOKENS}" for name in names]
    started, own = cpu_seconds(), time.process_time()
    status, peaks = watch(ours, stdout=subprocess.DEVNULL)
    if status:
        raise subprocess.CalledProcessError(status, ours)
    seconds = cpu_seconds() - started - (time.process_time() - own)
    if shutil.which("polygraphy"):
        theirs = ["polygraphy", "run", model, "--onnxrt", "--onnx-outputs", "mark", "all"]
        theirs += ["--validate", "--input-shapes", *(f"{name}:[1,{TOKENS}]" for name in names)]
        started, quiet = cpu_seconds(), {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
        subprocess.run(theirs, capture_output=True, check=True, env=quiet)
        other = cpu_seconds() - started
        what = f"CPU time of `verify` on MiniLM at {TOKENS} tokens over Polygraphy's"
        yield what, "1 or less", f"{seconds / other:.2f} ({seconds:.1f} s / {other:.1f} s)"
    else:
        print("Without polygraphy on the PATH, its figure is left out.", file=sys.stderr)
    peak, allowed = sum(peaks.values()) / 1e9, 4 * model.stat().st_size / 1e9 + 1
    what = "Peak memory of that `verify`, over four times the weights plus 1 GB"
    yield what, "1 or less", f"{peak / allowed:.2f} ({peak:.2f} GB / {allowed:.2f} GB)"
    _, few, many = (_seconds(deep.residual_net(blocks), scratch) for blocks in (1, 15, 150))
    what = "CPU time of `verify` on ten times 105 layers"
    yield what, "12 or less", f"{many / few:.1f} ({many:.1f} s / {few:.1f} s)"


def _verified(model, backend, scratch, seed=0):
    (scratch / "deep.onnx").write_bytes(model.SerializeToString())
    return verify(scratch / "deep.onnx", None, deep.inputs_of(model, seed), [backend])


def _seconds(model, scratch):
    started = cpu_seconds()
    _verified(model, BACKENDS[0], scratch)
    return cpu_seconds() - started


def _trials():
    """Each is a model, the back end to judge, what it misreads, and the nodes at fault."""
    for fault, backend in deep.REAL_FAULTS.items():
        model = deep.residual_net(planted=fault)
        planted = {node.name for node in model.graph.node if node.name.startswith("planted")}
        yield "real", model, backend, None, planted
    for model, product, norm, epsilon in (
        (deep.residual_net(), "Conv", "BatchNormalization", 1e-3),
        (deep.encoder(), "MatMul", "LayerNormalization", 1e-5),
    ):
        weighted, normalising = deep.middle(model, product), deep.middle(model, norm)
        yield "injected", model, BACKENDS[0], deep.scaled_weight(weighted, 1e-4), {weighted}
        yield (
            "injected",
            model,
            BACKENDS[0],
            deep.other_epsilon(normalising, epsilon),
            {normalising},
        )
    for seed, backend in enumerate(BACKENDS * 2):
        yield "honest", deep.residual_net(seed=seed), backend, None, set()
        yield "honest", deep.encoder(seed=seed), backend, None, set()


def _output(runner, backend, model, change):
    message = deep.changed(model.SerializeToString(), change or (lambda graph: None))
    program = Program("", {"model": np.frombuffer(message, np.uint8)}, deep.inputs_of(model))
    return runner.runtime(backend).run(program).runs[0][0]


def comparison(scratch):
    """`allclose` compares the two back ends, so it can name neither a layer nor the culprit."""
    totals, alarms, located = Counter(), Counter(), 0
    with Runner() as runner:
        for kind, model, backend, change, culprits in _trials():
            totals[kind] += 1
            got, other = (
                _output(runner, name, model, change if name == backend else None)
                for name in sorted(BACKENDS, key=lambda name: name != backend)
            )
            for rtol, atol in TOLERANCES:
                method = f"`allclose`, rtol {rtol:g} and atol {atol:g}"
                alarms[method, kind] += not np.allclose(got, other, rtol, atol)
            with deep.injected(change) if change else contextlib.nullcontext():
                named = deep.named(_verified(model, backend, scratch))
            alarms["`verify`", kind] += bool(named)
            located += bool(named) and named <= culprits
    faults = totals["real"] + totals["injected"]
    for method in dict.fromkeys(method for method, _ in alarms):
        real, injected, false = (f"{alarms[method, kind]} of {n}" for kind, n in totals.items())
        places = f"{located if method == '`verify`' else 0} of {faults}"
        found = f"caught {real} real and {injected} injected; located {places}"
        yield f"Faults in deep models: {method}", "none", f"{found}; false alarms in {false}"
