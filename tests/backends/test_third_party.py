"""The examples of docs/extending-backends.md, used as a third party would."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from commands import ROOT, opparity, verdicts
from uv import find_uv_bin

from opparity.harness.dialects.dialect import NEGATIVE_AXIS, Trial
from opparity.ops.case import Case
from opparity.ops.concat import Concat
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.unary.smooth import Sigmoid, SiLU, Tanh, TanhShrink

EXAMPLE = ROOT / "examples" / "onnx-backend"
PAGE = (ROOT / "docs" / "extending-backends.md").read_text()


def test_the_page_shows_the_whole_example_and_it_is_short():
    package = EXAMPLE / "opparity_onnx_reference"
    code = [EXAMPLE / "pyproject.toml", *package.glob("*.py")]
    for path in [*code, package / "known.toml"]:
        assert path.read_text() in PAGE, path
    assert sum(path.read_text().count("\n") for path in code) < 40


def test_the_example_installs_and_runs(tmp_path):
    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    install = [find_uv_bin(), "--system-certs", "pip", "install", "--python", sys.executable]
    subprocess.run([*install, "--no-deps", "--target", tmp_path / "site", source], check=True)
    shutil.rmtree(source)
    options = re.search(r"^opparity run (.*)", PAGE, re.MULTILINE)[1].split()
    env = {"PYTHONPATH": tmp_path / "site"}
    done = opparity("run", *options, "-n", 1, "--report", tmp_path, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(verdicts(tmp_path).values()) == {("pass", False), ("mismatch", True)}


def on_the_page(case, values, spelling="plain"):
    """The program that the page's dialect writes, and its only output."""
    names = {"runtime": np}
    for block in re.findall(r"```python\n(.*?)```", PAGE.partition("## A dialect")[2], re.DOTALL):
        exec(block, names)
    program = names["DIALECT"].lower(Trial(case, spelling, values, False))
    (output,) = names["build"](program.source, program.constants, {})(program.feeds)
    return program, output


def test_the_dialect_on_the_page_works():
    values = [np.zeros((1, 2), np.float32), np.ones((1, 1), np.float32)]
    case = Case.of(Concat(1), [value.shape for value in values])
    program, output = on_the_page(case, values, NEGATIVE_AXIS)
    assert [(n.type, n.fields["axis"]) for n in program.nodes] == [("runtime.concatenate", -1)]
    assert (output.tolist(), program.composed) == ([[0, 0, 1]], False)


@pytest.mark.parametrize("op", [Sigmoid(), Tanh(), TanhShrink(), SiLU()], ids=lambda op: op.name)
def test_it_gets_decompositions_and_graphs(op):
    sketch, x = Sketch(), np.array([-1, 2], np.float32)
    given = sketch.input(2)
    program, output = on_the_page(sketch.case(given.then(op).then(Concat(0), given)), [x])
    assert program.composed
    assert output == pytest.approx([*op.reference(x.astype(float)), -1, 2], abs=1e-6)
