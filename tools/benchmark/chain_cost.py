"""What a model's chains add to the CPU time of `check`."""

import os
import subprocess
import sys

BACKENDS = ("caffe", "onnxruntime")
OPPARITY = (sys.executable, "-m", "opparity.harness")


def cpu_seconds(*arguments, program=OPPARITY, env=None):
    """Those of the command and of its workers."""
    command = [*program, *arguments, "-n", "1"]
    before = os.times()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, env=env)
    after = os.times()
    return (after.children_user - before.children_user) + (
        after.children_system - before.children_system
    )


def figures(model, scratch):
    check = ["check", model, *(f"--backend={name}" for name in BACKENDS), "--report"]
    whole = cpu_seconds(*check, scratch / "whole")
    layers = cpu_seconds(*check, scratch / "layers", "--no-graphs")
    what = f"CPU time of `check {model.name}` over that with `--no-graphs`"
    yield what, f"{whole / layers:.2f} ({whole:.1f} s / {layers:.1f} s)"
