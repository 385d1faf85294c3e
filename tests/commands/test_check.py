"""`check` on the real back ends, and the reproducers that it offers."""

import re
import shlex

import pytest
from commands import finish, opparity, start

pytestmark = pytest.mark.runtime("caffe", "relay", "relay-caffe")

NET = """\
input: "data"
input_shape { dim: 2 dim: 3 dim: 4 dim: 4 }
layer { name: "norm'; é" type: "BatchNorm" bottom: "data" top: "n"
        batch_norm_param { use_global_stats: false } }
layer { name: "legacy" type: "Concat" bottom: "n" bottom: "n" top: "a"
        concat_param { concat_dim: 2 } }
layer { name: "modern" type: "Concat" bottom: "n" bottom: "n" top: "b" concat_param { axis: 2 } }
layer { name: "mine" type: "Homemade" bottom: "b" top: "c" }
"""


def run_reproducer(*arguments):
    written = opparity(*arguments)
    assert written.returncode == 0, written.stderr
    return finish(start(shlex.split(written.stdout.splitlines()[-1])))


def test_wrong_layers_are_named_and_reproduced(tmp_path):
    (tmp_path / "net.prototxt").write_text(NET)
    done = opparity(
        "check", tmp_path / "net.prototxt", "--report", tmp_path / "my report", "--verbose"
    )
    assert done.returncode == 1
    assert re.findall(r"^(.*): comes out wrong on (.*)", done.stdout, re.MULTILINE) == [
        ("net.prototxt:3 norm'; é", "relay-caffe"),
        ("net.prototxt:5 legacy", "relay-caffe"),
    ]
    assert done.stdout.count("known bug") == 2
    assert "net.prototxt:8 mine (Homemade)" in done.stdout
    assert "\ncaffe: 3 of 4 layers tested, 0 diverging, 1 not tested" in done.stdout
    assert "relay-caffe: 3 of 4 layers tested, 2 diverging, 1 not tested" in done.stdout

    commands = re.findall(r"reproducer: opparity (.*)", done.stdout)
    for command, words in zip(commands, ["wrong values", "(2, 6, 4, 4)"], strict=True):
        shown = run_reproducer(*shlex.split(command), "--out", tmp_path)
        assert shown.returncode == 1
        assert "MISMATCH" in shown.stderr
        assert words in shown.stderr
    for script in tmp_path.glob("*.py"):
        assert not re.search(r"(import|from) opparity", script.read_text())

    for backend in ("caffe", "relay"):
        options = ["--backend", backend, "--out", tmp_path / "right.py"]
        shown = run_reproducer("repro", tmp_path / "my report", "legacy", *options)
        assert (shown.returncode, "gives the expected value" in shown.stdout) == (0, True)


def test_the_reproducer_is_offered_without_a_report_too(tmp_path):
    (tmp_path / "net.prototxt").write_text(NET)
    done = opparity("check", tmp_path / "net.prototxt", "--backend", "relay-caffe", "--op=concat")
    (command,) = re.findall(r"reproducer: opparity (.*)", done.stdout)
    shown = run_reproducer(*shlex.split(command), "--out", tmp_path)
    assert (shown.returncode, "(2, 6, 4, 4)" in shown.stderr) == (1, True)


def test_a_missing_input_shape_is_asked_for(tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text('input: "data"\nlayer { name: "r" type: "ReLU" bottom: "data" top: "r" }\n')
    done = opparity("check", path)
    assert done.returncode == 2
    assert "--input data=" in done.stderr
    done = opparity("check", path, "--input", "data=1x3x5x5", "--backend", "caffe")
    assert done.returncode == 0
    assert "1 of 1 layers tested" in done.stdout
