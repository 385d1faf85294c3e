"""The real aarch64 runtimes on emulated processors: what they say they are, and their faults."""

import platform
import shlex
import sys

import numpy as np
import onnx
import pytest
from commands import finish, opparity, start

from opparity.harness.backend import WORKER, backends
from opparity.harness.backends._int8 import Factor, wrapping
from opparity.harness.backends._narrowing import overflowing_sums
from opparity.harness.judging.attempt import Sample
from opparity.harness.report import store
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.modes import Mode, present
from opparity.harness.runtimes.settings import Settings
from opparity.harness.worker import machine
from opparity.ops.case import Case
from opparity.ops.linear.matmul import Matmul
from opparity.ops.quantised.packed import MatmulNBits
from opparity.ops.tensor import Tensor

on_x86 = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)
PLACES = [f"--machine={name}" for name in ("local", "cortex-a53", "neoverse-n1")]
POOL = "(float16[1,8,64,64] x) => (float16[1,8,1,1] y) { y = GlobalAveragePool(x) }"
PRODUCT = """(uint8[1,9] x) => (int32[1,1] y)
    <int8[9,1] w = {-128, 0, 0, 0, 0, 0, 0, 0, -128}> { y = MatMulInteger(x, w) }"""
NORM = """(float[1,1,4] x) => (float[1,1,4] y)
    <float[1] s = {1}, float[1] b = {0}> { y = InstanceNormalization(x, s, b) }"""


def verify(folder, graph, x, *words):
    """The report, and the causes of the wrong results by back end."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g {graph}')
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "x.npz", x=x)
    done = opparity("verify", "model.onnx", "--inputs=x.npz", "--report=r", *words, cwd=folder)
    assert done.returncode == 1, done.stdout + done.stderr
    report = store.load_report(folder / "r")
    known = {r.backend: f.known.id for r in report.results for f in r.findings if f.known}
    return report, {r.backend: known.get(r.backend, r.verdict) for r in report.results}


@on_x86
@pytest.mark.runtime("onnxruntime")
def test_only_the_neoverse_averages_ones_to_a_half_and_so_does_its_reproducer(tmp_path):
    ones = np.ones((1, 8, 64, 64), np.float16)
    report, causes = verify(tmp_path, POOL, ones, "--backend=onnxruntime", *PLACES)
    assert causes == {
        "onnxruntime": "pass",
        "onnxruntime@cortex-a53": "pass",
        "onnxruntime@neoverse-n1": "arm-float16-accumulator",
    }
    here, *emulated = (report.backends[name].machine for name in sorted(causes))
    assert (here.architecture, here.emulator) == ("x86_64", "")
    assert [(m.architecture, m.processor, m.features, m.emulator) for m in emulated] == [
        ("aarch64", "Cortex-A53", ("asimd",), "QEMU 10.2.2"),
        ("aarch64", "Neoverse N1", ("asimd", "asimdhp", "asimddp"), "QEMU 10.2.2"),
    ]
    [wrong] = (result for result in report.results if result.diverges)
    words = ["repro", "r", wrong.case, "--backend", wrong.backend, "--out", "script.py"]
    command = opparity(*words, cwd=tmp_path).stdout.splitlines()[-1]
    shown = finish(start(shlex.split(command)))
    assert shown.returncode == 1 and "MISMATCH" in shown.stderr
    assert "on Neoverse N1 (asimd), emulated by QEMU" in (tmp_path / "script.py").read_text()


@on_x86
@pytest.mark.runtime("onnxruntime")
def test_only_the_cortex_multiplies_zeros_to_something(tmp_path):
    zeros = np.zeros((1, 9), np.uint8)
    _, causes = verify(tmp_path, PRODUCT, zeros, "--backend=onnxruntime", *PLACES[:2])
    assert causes == {"onnxruntime": "pass", "onnxruntime@cortex-a53": "arm-int8-pairs-wrap"}


@on_x86
@pytest.mark.runtime("openvino", "onnxruntime")
def test_openvino_on_arm_loses_a_norm_near_a_thousand(tmp_path):
    x = np.array([[[1000, 1000.1, 1000.2, 1000.3]]], np.float32)
    words = ["--backend=openvino", "--backend=onnxruntime", *PLACES[::2]]
    report, _ = verify(tmp_path, NORM, x, *words)
    verdicts = {result.backend: result.verdict for result in report.results}
    assert (verdicts["openvino@neoverse-n1"], verdicts["onnxruntime"]) == ("mismatch", "pass")


@on_x86
@pytest.mark.runtime("onnxruntime")
def test_the_neoverse_rounds_whole_rows_for_a_product_of_four_bits():
    op, inputs = MatmulNBits(accuracy_level=4).on((2, 256), 8, 32)
    case = Case.of(op, inputs)
    with Runner(Settings(machine="neoverse-n1")) as runner:
        [result] = runner.run(case, ["onnxruntime"])
        record = runner.runtime("onnxruntime").mode.record
    assert (result.verdict, result.allowances) == ("pass", ("accuracy-level-4-in-rows",))
    sample = Sample.generated(case, "normal", 0).widened(record)
    assert sample.judge([np.float32(1.01 * sample.expected[0].value)]).problem


def test_the_sums_of_a_vector_can_overflow():
    case = Case.of(Matmul(), [Tensor((2,), "float16"), Tensor((2, 2), "float16")])
    values = [np.float16([4e4, -4e4]), np.float16([[1, 0], [1, 1]])]
    [right] = Sample.of(case, "edges", values).expected
    assert np.isinf(overflowing_sums(case, values, right)).tolist() == [True, False]


def test_one_lowest_product_cannot_wrap():
    x = Factor(np.array([[0, 0], [0, 1]], np.uint8), 0.5, np.zeros(()))
    w = Factor(np.array([[-128, -128], [-128, -127]], np.int8), 1.0, np.zeros(()))
    assert wrapping(Matmul(), x, w).tolist() == [[2**15, 0], [0, 0]]


@pytest.mark.runtime("ncnn")
def test_the_request_that_warms_ncnns_parent_runs_to_its_end():
    script = f"""import sys; sys.path.insert(0, {str(WORKER)!r})
import serve, ncnn_driver, ncnn_warm_up
ncnn_warm_up.wrap(ncnn_driver)
print(serve.Session(ncnn_driver).answer(*ncnn_driver.WARM_UP)[0]["outputs"])"""
    assert finish(start([backends()["ncnn"].environment.ensure(), "-c", script])).stdout == "2\n"


@pytest.mark.parametrize(
    ("implementer", "part", "name"),
    [("0x41", "0xd0b", "Cortex-A76"), ("0x51", "0xd0b", "ARM part 0xd0b of implementer 0x51")],
)
def test_a_board_is_named_by_its_core(implementer, part, name):
    lines = f"CPU implementer\t: {implementer}\nCPU variant\t: 0x4\nCPU part\t: {part}\n"
    assert machine.processor(f"model name\t: ARMv8 Processor rev 1\n{lines}") == name


@on_x86
def test_what_has_no_arm_build_says_so_and_nothing_is_installed(tmp_path):
    env = {"OPPARITY_CACHE_DIR": tmp_path}
    listed = opparity("backends", "--machine=cortex-a53", env=env).stdout
    assert "opparity setup --backend ncnn --machine cortex-a53" in listed
    done = opparity("setup", "caffe", "--machine=cortex-a53", env=env)
    assert done.returncode == 3 and "caffe has no build for an emulated processor" in done.stderr
    done = opparity("setup", "--machine=cortex-a35", env=env)
    assert done.returncode == 2 and "cortex-a53" in done.stderr
    assert not (tmp_path / "envs").exists()
    assert present(Settings(machine="neoverse-n1")) == ["ncnn", "onnxruntime", "openvino"]


def test_an_emulated_processor_gets_longer():
    modes = [Settings(timeout=2, machine=name) for name in (None, "cortex-a53")]
    assert [Mode(backends()["ncnn"], settings).timeout for settings in modes] == [2, 20]


@on_x86
def test_an_arm_host_has_all_but_caffe_and_pytorch(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import platform\nplatform.machine = lambda: 'aarch64'"
    )
    env = {"PYTHONPATH": tmp_path, "OPPARITY_CACHE_DIR": tmp_path}
    lines = opparity("backends", env=env).stdout.splitlines()
    states = zip(lines[::2], lines[1::2], strict=True)
    absent = {title.split()[0] for title, state in states if "not available" in state}
    assert absent == {"caffe", "relay-caffe", "torch", "torch-compile"}
