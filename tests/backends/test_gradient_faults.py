"""`--grad` on real runtimes, from the command to the reproducer."""

import json
import subprocess

import pytest
from commands import PYTEST, ROOT, SUITE, finish, opparity, results, start

from opparity.harness.judging.known import divergences_of
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.modes import Mode
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.indexing.embed import Embed
from opparity.ops.linear.matmul import Matmul
from opparity.ops.norms.lrn import Lrn
from opparity.ops.reshaping.pad_repeat import Pad
from opparity.ops.spatial.pool import MaxPool
from opparity.ops.tensor import Tensor
from opparity.ops.unary.piecewise import ReLU, Threshold
from opparity.ops.unary.smooth import Sigmoid

POWER = ROOT / "examples" / "power-in-place.prototxt"


@pytest.fixture(scope="module")
def runner():
    with Runner(Settings(grad=True)) as running:
        yield running


@pytest.mark.runtime("caffe")
def test_check_names_the_wrong_gradient_and_its_script_shows_it(tmp_path, runner):
    command = ["check", POWER, "--backend", "caffe", "-n", 1]
    assert opparity(*command).returncode == 0
    done = opparity(*command, "--grad", "--report", tmp_path)
    assert done.returncode == 1
    assert "gives a wrong gradient for input 0" in done.stdout
    assert json.loads((tmp_path / "report.json").read_text())["run"]["options"]["grad"]
    [result] = results(tmp_path)
    [finding] = result["findings"]
    assert (finding["gradient"], finding["known"]["id"]) == ([0], "power-in-place")
    script = tmp_path / "bug.py"
    assert opparity("repro", tmp_path, result["case"], "--out", script).returncode == 0
    assert "in the backward pass" in script.with_suffix(".md").read_text()
    python = runner.runtime("caffe").python
    shown = subprocess.run([python, script], capture_output=True, text=True, check=False)
    assert "MISMATCH on the first run" in shown.stderr


@pytest.mark.runtime("caffe")
def test_pytest_fails_on_it_and_repeats_the_option():
    options = ["--grad", "--no-known", "--backend", "caffe", "--op", "log", "--sample", 1]
    done = finish(start([*PYTEST, SUITE, *options], cwd=ROOT))
    assert "backward pass]: wrong gradient of input 0" in done.stdout
    assert "--grad --no-known" in done.stdout


@pytest.mark.runtime("caffe")
@pytest.mark.parametrize(
    "case",
    [
        Case.of(Conv(strides=(2, 1), groups=2), [(2, 4, 6, 5), (6, 2, 3, 2), (6,)]),
        Case.of(Matmul(), [(2, 3), (3, 3)]),
        Case.of(Embed(), [Tensor((5,), "int32"), (3, 2)]),
    ],
    ids=lambda case: case.op.name,
)
def test_stored_weights_get_their_gradients_on_both_passes(runner, case):
    [result] = runner.run(case, ["caffe"])
    assert (result.verdict, result.detail) == ("pass", "")


@pytest.mark.runtime("caffe")
def test_a_graph_is_reduced_to_the_steps_whose_gradient_is_wrong(runner):
    sketch = Sketch()
    gate = (sketch.input(3, 5) + sketch.input(3, 5)).then(Sigmoid())
    [result] = runner.run(sketch.case(gate.then(Sigmoid()) * sketch.input(3, 5)), ["caffe"])
    [finding] = result.findings
    assert (finding.spelling, finding.steps, finding.gradient) == ("in_place", (1, 2), (0,))


@pytest.mark.runtime("caffe")
def test_a_missing_gradient_is_unsupported(runner):
    [result] = runner.run(Case.of(Threshold(1.0, 0.0), [(3, 5)]), ["caffe"])
    assert result.verdict == "unsupported"
    assert "the forward pass is right" in result.detail


@pytest.mark.runtime("relay-caffe")
def test_a_back_end_without_gradients_still_shows_a_wrong_forward_pass(runner):
    wrong = Case.of(Lrn(3, region="within"), [(1, 2, 4, 4)])
    verdicts = [
        runner.run(c, ["relay-caffe"])[0].verdict for c in (wrong, Case.of(ReLU(), [(2, 3)]))
    ]
    assert verdicts == ["mismatch", "unsupported"]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=pytest.mark.runtime(n))
        for n in ("relay", "relax", "torch", "mindspore")
    ],
)
def test_each_runtime_may_have_its_own_slope_at_a_kink_and_a_tie(runner, name):
    sketch = Sketch()
    case = sketch.case(sketch.input(1, 2, 4, 4).then(ReLU()).then(MaxPool((2, 2), (2, 2))))
    assert runner.run(case, [name])[0].verdict == "pass"


def test_an_entry_about_a_gradient_is_loaded_only_with_the_option(runner):
    caffe = runner.runtime("caffe").backend
    assert not any(each.entry.gradient for each in divergences_of(Mode(caffe, Settings())))
    assert any(each.entry.gradient for each in runner.divergences("caffe"))


@pytest.mark.runtime("mindspore")
def test_a_graph_that_goes_wrong_on_its_second_call_is_compiled_anew(runner):
    [result] = runner.run(Case.of(Pad((1, 0, 2, 1), value=0.1), [(2, 3)]), ["mindspore"])
    assert result.known
    assert {finding.known.id for finding in result.findings} == {"compiled-slice-of-cotangent-lost"}
