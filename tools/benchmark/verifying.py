"""What `verify` costs."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import onnx
from peak_memory import watch

from opparity.harness.verifying import verify

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))
import deep_models as deep

TOKENS = 128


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
        yield what, f"{seconds / other:.2f} ({seconds:.1f} s / {other:.1f} s)"
    else:
        print("Without polygraphy on the PATH, its figure is left out.", file=sys.stderr)
    peak, allowed = sum(peaks.values()) / 1e9, 4 * model.stat().st_size / 1e9 + 1
    what = "Peak memory of that `verify`, over four times the weights plus 1 GB"
    yield what, f"{peak / allowed:.2f} ({peak:.2f} GB / {allowed:.2f} GB)"
    _, few, many = (_seconds(deep.residual_net(blocks), scratch) for blocks in (1, 15, 150))
    what = "CPU time of `verify` on ten times 105 layers"
    yield what, f"{many / few:.1f} ({many:.1f} s / {few:.1f} s)"


def _seconds(model, scratch):
    started = cpu_seconds()
    (scratch / "deep.onnx").write_bytes(model.SerializeToString())
    verify(scratch / "deep.onnx", None, deep.inputs_of(model), ["onnxruntime"])
    return cpu_seconds() - started
