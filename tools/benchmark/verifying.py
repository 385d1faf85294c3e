"""What `verify` costs."""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx.external_data_helper import load_external_data_for_tensor
from peak_memory import watch

from opparity.harness.dialects.dialect import Program
from opparity.harness.running.runner import Runner
from opparity.harness.verifying import verify

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests" / "support"))
import deep_models as deep  # noqa: E402
import planted  # noqa: E402
from large_models import write_decoder  # noqa: E402

TOKENS, REPEATS = 128, 5
WIDTH, WORDS, BLOCKS = 4096, 48_000, 6
"""6.4 GB of weights. The embedding and the head are each past the limit of a tensor's elements."""


def cpu_seconds():
    """Those of this process, and of the children that have ended."""
    return sum(os.times()[:4])


def _opparity(command, model, *options, statuses=(0,)):
    """The command's CPU time, and the peak memory of its own process in GB."""
    for folder in ("api", "harness", "ops"):
        compileall.compile_dir(ROOT / folder, quiet=1)  # as an installed package is
    words = [sys.executable, "-m", "opparity.harness", command, model, "--backend=onnxruntime"]
    started = sum(os.times()[2:4])
    status, peaks = watch([*words, *options], stdout=subprocess.DEVNULL)
    if status not in statuses:
        raise subprocess.CalledProcessError(status, words)
    return sum(os.times()[2:4]) - started, peaks["the oracle"] / 1e9


def _polygraphy(model, names):
    words = ["polygraphy", "run", model, "--onnxrt", "--onnx-outputs", "mark", "all", "--validate"]
    words += ["--input-shapes", *(f"{name}:[1,{TOKENS}]" for name in names)]
    started, quiet = cpu_seconds(), {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run(words, capture_output=True, check=True, env=quiet)
    return cpu_seconds() - started


def _one_run(model, feeds):
    """The CPU time in which ONNX Runtime starts, loads the file and runs it once."""
    settings, started = {"folder": str(model.parent.resolve())}, sum(os.times()[2:4])
    program = Program("", {"model": np.fromfile(model, np.uint8)}, feeds, settings)
    with Runner() as runner:
        reply = runner.runtime("onnxruntime").run(program, runs=1)
    if not reply.runs:
        raise RuntimeError(reply.message)
    return sum(os.times()[2:4]) - started


def _ratio(ours, other):
    return f"{ours / other:.2f} ({ours:.1f} s / {other:.1f} s)"


def _memory(peak, weights):
    allowed = 2 * weights.stat().st_size / 1e9 + 1
    what = "Peak memory of its own process, over twice the weights plus 1 GB"
    return what, f"{peak / allowed:.2f} ({peak:.2f} GB / {allowed:.2f} GB)"


def figures(model, scratch):
    names, ours, theirs = [value.name for value in onnx.load(model).graph.input], [], []
    for _ in range(REPEATS):
        ours.append(_opparity("verify", model, *(f"--input={name}=1x{TOKENS}" for name in names)))
        theirs += [_polygraphy(model, names)] if shutil.which("polygraphy") else []
    seconds, peak = min(ours)
    if theirs:
        what = f"CPU time of `verify` on MiniLM at {TOKENS} tokens over Polygraphy's"
        yield what, _ratio(seconds, min(theirs))
    else:
        print("Without polygraphy on the PATH, its figure is left out.", file=sys.stderr)
    yield _memory(peak, model)
    _, few, many = (_seconds(deep.residual_net(blocks), scratch) for blocks in (1, 15, 150))
    yield "CPU time of `verify` on ten times 105 layers", _ratio(many, few)


def _seconds(model, scratch):
    started = cpu_seconds()
    (scratch / "deep.onnx").write_bytes(model.SerializeToString())
    verify(scratch / "deep.onnx", None, deep.inputs_of(model), ["onnxruntime"])
    return cpu_seconds() - started


def large_figures(scratch):
    path = scratch / "large.onnx"
    model, weights = write_decoder(path, WIDTH, BLOCKS, WORDS), path.with_suffix(".data")
    seconds, peak = _opparity("verify", path)
    what = f"CPU time of `verify` on {weights.stat().st_size / 1e9:.1f} GB over one run's"
    yield what, _ratio(seconds, _one_run(path, {"ids": np.arange(8)[None]}))
    yield _memory(peak, weights)
    name = deep.middle(model, "MatMul")
    read = next(node.input[1] for node in model.graph.node if node.name == name)
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == read)
    load_external_data_for_tensor(weight, str(scratch))
    with deep.injected(planted.fault_at(model, name, planted.ALWAYS, 1e-4)):
        report = verify(path, backends=["onnxruntime"])
    yield f"The layers named for a fault of 1e-4 in {name}", ", ".join(sorted(deep.named(report)))


def sample_figures(samples):
    """For each model and its inputs. Whatever the commands find, they have done their work."""
    for model, inputs in samples:
        feeds = dict(np.load(inputs))
        shapes = [f"--input={k}={'x'.join(map(str, x.shape))}" for k, x in feeds.items() if x.ndim]
        once = _one_run(model, feeds)
        for command, options in (("verify", ["--inputs", inputs]), ("check", ["-n1", *shapes])):
            seconds, _ = _opparity(command, model, *options, statuses=(0, 1, 4))
            yield f"CPU time of `{command}` on {model.name} over one run's", _ratio(seconds, once)
