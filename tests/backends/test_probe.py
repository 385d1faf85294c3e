"""What a runtime is asked before it is judged: its target, its opset and its rewrites."""

import contextlib
import dataclasses
import json

import pytest
from commands import PYTEST, ROOT, SUITE, finish, opparity, start

from opparity.harness.backend import backends
from opparity.harness.dialects.dialect import Trial
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.ops.conv import Conv
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.oracle.expected import make_data
from opparity.ops.unary.piecewise import ReLU

ONE_CASE = ["--op", "relu", "--no-graphs", "--sample", "1", "-n", "1"]

OLDER = """
_build = build

def build(source, constants, settings):
    if int(source.split()[1]) > 15:
        raise ValueError("this opset is under development")
    return _build(source, constants, settings)
"""


def on(name, *values):
    return pytest.param(name, *values, marks=pytest.mark.runtime(name))


def conv_relu(runtime):
    sketch = Sketch()
    case = sketch.case(
        sketch.input(1, 2, 4, 4).then(Conv(), sketch.weight(2, 2, 3, 3)).then(ReLU())
    )
    return runtime.lower(Trial(case, "plain", make_data(case, "normal", 0), True))


@pytest.mark.parametrize(
    ("name", "target"),
    [
        on("onnxruntime", "NoSuchProvider"),
        on("openvino", "NO_SUCH_DEVICE"),
        on("relax", "nothing"),
        on("relax", '{"kind": "llvm", "mcpu": "nothing"}'),
        on("relay", "llvm -mcpu=nothing"),
        on("relay-caffe", "nothing"),
        on("torch", "nothing"),
        on("mindspore", "gpu"),
    ],
)
def test_an_unknown_target_is_bad_input_and_no_result(tmp_path, name, target):
    options = ["--backend", name, "--target", f"{name}={target}", "--report", tmp_path / "report"]
    done = opparity("run", *ONE_CASE, *options)
    assert done.returncode == 2
    assert done.stderr.count(f"--target: {name} cannot use {target!r}") == 1
    assert not (tmp_path / "report").exists()


@pytest.mark.runtime("onnxruntime")
def test_every_command_refuses_an_unknown_target(tmp_path):
    options = ["--backend=onnxruntime", "--target=onnxruntime=NoSuchProvider"]
    for done in (
        opparity("setup", *options),
        opparity("check", ROOT / "tests/graphs/faults/pad-avg-pool.onnx", *options),
        opparity("hunt", "--examples=1", "--out", tmp_path, *options),
        finish(start([*PYTEST, SUITE, *options])),
    ):
        assert done.returncode == 2
        assert (done.stdout + done.stderr).count("cannot use 'NoSuchProvider'") == 1


@pytest.mark.runtime("onnxruntime")
@pytest.mark.parametrize(("asked", "written"), [(None, 15), (12, 12), (20, 15)])
def test_the_opset_is_the_newest_that_loads(tmp_path, asked, written):
    backend, driver = backends()["onnxruntime"], tmp_path / "older.py"
    driver.write_text(backend.driver.read_text() + OLDER)
    runtime = Runtime(dataclasses.replace(backend, driver=driver), Settings(opset=asked))
    with contextlib.closing(runtime):
        program = conv_relu(runtime)
        assert program.source.startswith(f"opset {written}\n")
        assert (runtime.run(program).kind, runtime.info.opset) == ("outputs", written)


@pytest.mark.runtime("onnxruntime")
def test_the_report_records_the_opset(tmp_path):
    done = opparity("run", *ONE_CASE, "--backend=onnxruntime", "--opset=9", "--report", tmp_path)
    assert done.returncode == 0
    assert (
        json.loads((tmp_path / "report.json").read_text())["backends"]["onnxruntime"]["opset"] == 9
    )


@pytest.mark.parametrize("value", ["6", "999", "new", "13.5", ""])
def test_a_bad_opset_is_bad_input(value):
    done = opparity("run", f"--opset={value}")
    assert done.returncode == 2
    assert "--opset takes a number from 7 to" in done.stderr


@pytest.mark.parametrize(
    ("name", "fired", "idle"),
    [
        on("onnxruntime", {"ConvActivationFusion", "removes Relu"}, {"MatMulAddFusion"}),
        on("relax", {"FuseOps"}, {"FoldConstant"}),
        on("openvino", {"Convolution takes Relu"}, set()),
        on("relay", {"AlterOpLayout", "FuseOps"}, {"SimplifyInference", "FoldScaleAxis"}),
        on("relay-caffe", {"AlterOpLayout", "FuseOps"}, {"op_fuse", "FoldScaleAxis"}),
    ],
)
def test_a_reply_names_the_rewrites_only_on_request(name, fired, idle):
    with contextlib.closing(Runtime(backends()[name], Settings())) as runtime:
        program = conv_relu(runtime)
        silent, told = runtime.run(program), runtime.run(program, rewrites=True)
    assert not silent.rewrites
    assert fired <= set(told.rewrites)
    assert idle <= set(told.rewrites_tried) - set(told.rewrites)
    assert (told.runs[0][0] == silent.runs[0][0]).all()


STALE = """
[[divergence]]
id = "gone"
backend = "onnxruntime"
ops = ["hardswish"]
verdict = "mismatch"
kind = "bug"
cause = "It never was."
witness = { op = "hardswish", inputs = [[5]] }
"""


@pytest.mark.runtime("onnxruntime")
@pytest.mark.parametrize(("opset", "is_stale"), [(None, True), (14, True), (13, False)])
def test_an_entry_is_stale_only_if_its_witness_ran_in_its_form(tmp_path, opset, is_stale):
    """Opset 13 has no HardSwish, so there the witness passes as simpler nodes."""
    (tmp_path / "known.toml").write_text(STALE)
    settings = Settings(opset=opset, builtin_known=False, known_files=(tmp_path / "known.toml",))
    with Runner(settings) as runner:
        (entry,) = runner.divergences("onnxruntime")
        (result,) = runner.run(entry.witness, ["onnxruntime"])
    assert (result.verdict, bool(result.stale)) == ("pass", is_stale)
