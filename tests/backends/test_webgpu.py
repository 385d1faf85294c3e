"""ONNX Runtime on WebGPU: its faults, and that nothing passes which the CPU computed."""

import subprocess
from pathlib import Path

import onnx
import pytest
from commands import opparity, results

from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying import verify
from opparity.ops.graphs.records import read_case
from opparity.ops.tensor import Tensor

pytestmark = pytest.mark.runtime("onnxruntime")

FAULTS = Path(__file__).parent / "device_faults"
WEBGPU = Settings(device="webgpu")


def saved(folder, graph, opset=21):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {graph}')
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def verified(path, settings=WEBGPU):
    inputs = path.with_suffix(".npz")
    return verify(path, None, inputs if inputs.exists() else None, ["onnxruntime"], settings)


def statuses(report):
    return {row.name: row.status for row in report.layers}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("instance-norm", "webgpu-variance-cancels"),
        ("slice-backwards", "webgpu-backward-slice-ignores-start"),
        ("empty-matmul", "webgpu-empty-product-crashes"),
    ],
)
def test_a_fault_of_the_device_is_caught_there_and_not_on_the_processor(name, cause):
    there, here = (verified(FAULTS / f"{name}.onnx", each) for each in (WEBGPU, Settings()))
    assert {f.known and f.known.id for r in there.results for f in r.findings} == {cause}
    assert set(statuses(here).values()) == {"right"}
    machine = there.backends["onnxruntime"].machine
    assert machine.device and machine.driver


def test_its_reproducer_fails_there(tmp_path):
    options = "--backend", "onnxruntime", "--device", "webgpu", "--report", tmp_path
    assert opparity("verify", FAULTS / "slice-backwards.onnx", *options).returncode == 1
    printed = opparity("repro", tmp_path, results(tmp_path)[0]["case"], cwd=tmp_path).stdout
    command = printed.splitlines()[-1]
    done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert "MISMATCH" in done.stderr


MIXED = """(float[2, 7] x) => (float[2, 3] y)
<int64[1] s = {5}, int64[1] e = {0}, int64[1] a = {1}, int64[1] t = {-2}> {
    r = Abs(x)
    lacking = Softsign(r)
    n = Neg(lacking)
    y = Slice(n, s, e, a, t)
}"""
FOLDED = """(float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
    folded = Erf(w)
    after = Tanh(folded)
    y = Add(after, x)
}"""


@pytest.mark.parametrize("command", ["verify", "check"])
def test_a_node_without_a_kernel_is_untested_and_the_others_are_judged(command, tmp_path):
    options = "--backend", "onnxruntime", "--device", "webgpu", "-n", 1, "--report", tmp_path
    opparity(command, saved(tmp_path, MIXED), *options)
    found = {each["case"].partition("-")[0]: each for each in results(tmp_path)}
    verdicts = [found[op]["verdict"] for op in ("abs", "softsign", "neg", "slice")]
    assert verdicts == ["pass", "unsupported", "pass", "mismatch"]
    assert found["softsign"]["detail"].startswith("not on webgpu")


def test_a_layer_that_is_folded_on_the_processor_is_not_right_on_the_device(tmp_path):
    right = {k for k, v in statuses(verified(saved(tmp_path, FOLDED))).items() if v == "right"}
    assert right == {"y"}


def case_of(op, shapes, **attrs):
    return read_case(op, attrs, list(map(Tensor.of, shapes)))


@pytest.mark.parametrize(
    ("case", "verdict"),
    [
        (case_of("conv", [(1, 2, 4, 4), (3, 2, 3, 3)]), "pass"),
        (case_of("sin", [(5,)]), "pass"),
        (case_of("hardmax", [(2, 5)], axis=1), "unsupported"),
        (case_of("add", ["float64[5]", "float64[5]"]), "unsupported"),
    ],
    ids=["newest-opset-lacks-transpose", "newest-opset-lacks-it", "no-kernel", "no-float64"],
)
def test_only_what_the_device_computes_passes_in_the_suite(case, verdict):
    with Runner(WEBGPU) as runner:
        [result] = runner.run(case, ["onnxruntime"])
    assert result.verdict == verdict


def test_a_model_of_a_newer_opset_is_checked_as_it_is(tmp_path):
    path = saved(tmp_path, "(float[2] x) => (float[2] y) { y = Abs(x) }", 24)
    assert opparity("check", path, "--backend", "onnxruntime", "--device", "webgpu").returncode == 0


def test_without_a_vulkan_device_it_is_unavailable(tmp_path):
    options = "--backend", "onnxruntime", "--device", "webgpu", "--op", "relu", "-n", 1
    done = opparity("run", *options, env={"VK_DRIVER_FILES": tmp_path / "none.json"})
    assert done.returncode == 3
    assert "--device webgpu cannot be used" in done.stdout
