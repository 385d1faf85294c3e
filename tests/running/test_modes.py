"""`--isa`, `--dynamic` and `--threads`, from the option to the driver and back to the report."""

import contextlib
import dataclasses
import json
import subprocess
from pathlib import Path

import pytest
from reports import save, varied

from opparity.harness.backend import Cap, Modes, backends
from opparity.harness.cli import main
from opparity.harness.dialects.dialect import PLAIN, WRITTEN, Trial
from opparity.harness.formats.onnx.written import Input, Written
from opparity.harness.judging import known
from opparity.harness.judging.attempt import Sample
from opparity.harness.judging.case_run import CaseRun
from opparity.harness.report import history, repeat
from opparity.harness.runtimes.info import BackendInfo, Machine, this_machine
from opparity.harness.runtimes.modes import Mode
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Options, Settings
from opparity.ops.case import Case, make_operator
from opparity.ops.oracle.expected import make_data

FAULTS = Path(__file__).parent / "faults"
needs_avx2 = pytest.mark.skipif(
    "avx2" not in this_machine().instruction_sets, reason="needs a processor with AVX2"
)

STAND_IN = """
import os, types
import numpy as np

def versions():
    return {"stand-in": "1"}

def build(source, constants, settings):
    shapes = []

    def run(feeds):
        x = feeds["x0"]
        shapes.append(x.shape)
        if os.environ.get("FAULT") == "crash" or "CAPPED" in os.environ:
            os.abort()
        is_stale = os.environ.get("FAULT") == "keeps the first shape" and x.shape != shapes[0]
        return [np.abs(x) + np.float32(is_stale)]

    return run
"""


def case_of(op, *shapes, **attrs):
    return Case.of(make_operator(op, attrs), shapes)


@pytest.fixture
def examine(tmp_path, monkeypatch):
    """`abs` on a stand-in that has every mode, and commits the fault that it is given."""
    (tmp_path / "driver.py").write_text(STAND_IN)
    monkeypatch.setattr(Machine, "instruction_sets", ["avx512", "avx2", "sse4"])

    def run(fault="", when=None, **options):
        backend = dataclasses.replace(
            backends()["torch"],
            driver=tmp_path / "driver.py",
            environment=None,
            environ={"FAULT": fault},
            known=tmp_path,
            modes=Modes(isa={"avx2": Cap(), "sse4": Cap({"CAPPED": ""})}, dynamic=True),
        )
        if when:
            (tmp_path / "known.toml").write_text(
                f'[[divergence]]\nid = "it"\nops = ["abs"]\nwhen = "{when}"\nverdict = "mismatch"\n'
                'kind = "bug"\ncause = "It."\nwitness = { op = "abs", inputs = [[3]] }'
            )
        case, settings = case_of("abs", (3,)), Settings(**options)
        with contextlib.closing(Runtime(backend, settings)) as runtime:
            case_run = CaseRun(case, runtime, known.divergences_of(runtime.mode))
            case_run.take(Sample.generated(case, "normal", 0))
        return case_run.result()

    return run


@pytest.mark.parametrize(
    "words", ["--isa avx512", "--threads 0", "--threads two", "--threads 1.5", "--threads 9999"]
)
def test_a_bad_value_is_exit_2(words, capsys):
    assert main(["run", *words.split()]) == 2
    assert words.split()[0] in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("onnxruntime", {"isa": "sse4"}, "onnxruntime has no --isa: it picks its kernels"),
        ("relay", {"dynamic": True}, "relay has no --dynamic: the graph executor"),
        ("torch", {"isa": "avx2"}, "this processor lacks avx2"),
        ("relay", {"isa": "sse4", "targets": {"relay": "cuda"}}, "--target names another"),
    ],
)
def test_a_lacking_mode_has_its_reason(name, options, reason, monkeypatch):
    monkeypatch.setattr(Machine, "instruction_sets", ["sse4"])
    assert reason in Mode(backends()[name], Settings(**options)).lack


def test_a_lacking_mode_is_unsupported(examine):
    result = examine(threads=2)
    assert result.verdict == "unsupported" and "has no --threads" in result.detail


def test_a_cap_reaches_the_variables_or_the_target():
    torch, relay = (
        Mode(backends()[n], Settings(isa="avx2", threads=3)) for n in ("torch", "relay")
    )
    assert (
        torch.environ["ATEN_CPU_CAPABILITY"] == "avx2" and torch.environ["OMP_NUM_THREADS"] == "3"
    )
    assert relay.driver_settings == {"target": "llvm -mcpu=core-avx2", "threads": 3}
    assert Mode(backends()["relay"], Settings()).driver_settings == {"target": "llvm"}


def test_an_entry_sees_the_target_that_a_cap_gives():
    targets = [
        Mode(backends()["relay"], Settings(isa=isa)).facts["target"] for isa in (None, "avx2")
    ]
    assert targets == ["llvm", "llvm -mcpu=core-avx2"]
    assert Mode(backends()["caffe"], Settings()).facts["target"] == ""


def test_vnni_is_in_use_only_uncapped(monkeypatch):
    monkeypatch.setattr(Machine, "has_vnni", True)
    asked = [("openvino", None), ("openvino", "avx2"), ("relay", None)]
    facts = [Mode(backends()[name], Settings(isa=isa)).facts["vnni"] for name, isa in asked]
    assert facts == [True, False, False]


def test_a_crash_that_needs_the_capping_variable_is_not_the_runtimes(examine):
    result = examine(isa="sse4")
    assert result.verdict == "unsupported" and "crashes only under --isa sse4" in result.detail
    assert examine("crash", isa="sse4").verdict == "crash"


def test_one_build_gets_two_shapes(examine):
    assert examine("keeps the first shape").verdict == "pass"
    result = examine("keeps the first shape", dynamic=True)
    assert result.verdict == "mismatch" and "second shape, float32[4]" in result.detail
    assert result.findings[0].second_shape
    assert examine("keeps the first shape", "dynamic", dynamic=True).known


@pytest.mark.parametrize(
    ("when", "options", "is_stale"),
    [
        ("dynamic and len(got) > 0", {}, False),
        ("dataset == 'special' and not any(got)", {}, False),
        ("dataset == 'normal' and not any(got)", {}, True),
        ("dynamic", {"dynamic": True}, True),
        ("isa == 'avx2'", {}, False),
        ("isa == 'avx2'", {"isa": "avx2"}, True),
        ("rank == 1", {"isa": "avx2"}, False),
    ],
)
def test_an_entry_goes_stale_only_in_its_own_mode(examine, when, options, is_stale):
    assert bool(examine(when=when, **options).stale) == is_stale


def opened(case, spelling=PLAIN):
    trial = Trial(case, spelling, make_data(case, "normal", 0), True)
    return Runtime(backends()["onnxruntime"], Settings(dynamic=True)).program_of(trial)


@pytest.mark.parametrize(
    ("case", "second"),
    [
        (case_of("conv", (1, 2, 5, 6), (3, 2, 3, 3)), [(2, 2, 6, 7), (3, 2, 3, 3)]),
        (case_of("add", (2, 3, 4), (3, 1)), [(3, 4, 5), (4, 1)]),
        (case_of("reshape", (2, 6), shape=(3, 4)), None),
    ],
    ids=str,
)
def test_the_second_shape_is_one_that_the_same_program_fits(case, second):
    program = opened(case)
    assert (program.second and [x.shape for x in program.second.inputs]) == second
    assert "input x0: float32[n0, " in program.source


def test_a_node_whose_pads_follow_from_the_extents_gets_only_another_batch():
    shape = (1, 1, 4, 4)
    case = case_of("max_pool", shape, kernel=(3, 3), strides=(2, 2), pads=(0, 0, 1, 1))
    attributes = {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}
    node = Written("MaxPool", 22, attributes, [Input(0, shape)], 1, [shape])
    assert opened(case).second.inputs[0].shape == (2, 1, 5, 5)
    assert opened(case, WRITTEN + node.dumps()).second.inputs[0].shape == (2, 1, 4, 4)


def test_a_printed_command_repeats_the_modes():
    options = Options(isa="sse4", dynamic=True, threads=2)
    command = repeat.rerun("torch", BackendInfo(version="1"), "quick", 0, options).of("abs")
    assert command.endswith("--isa sse4 --dynamic --threads 2")


def test_a_run_in_another_mode_is_no_baseline_but_can_be_compared(tmp_path, capsys):
    old, new = varied(started="2026-03-01T01:00:00+00:00"), varied(options=Options(isa="avx2"))
    save(tmp_path / "old", old)
    save(tmp_path / "new", new)
    assert history.previous(tmp_path, new.run) is None
    assert main(["diff", str(tmp_path / "old"), str(tmp_path / "new")]) == 0
    assert "modes none -> --isa avx2" in capsys.readouterr().out


@pytest.mark.runtime("openvino")
@pytest.mark.parametrize(
    ("file", "mode", "cause"),
    [
        pytest.param("lrn-avx2.onnx", "--isa=avx2", "lrn-running-sum", marks=needs_avx2),
        ("group-norm-dynamic-batch.onnx", "--dynamic", "open-group-norm-refused"),
    ],
)
def test_a_live_fault_is_caught_and_its_script_shows_it(file, mode, cause, tmp_path):
    words = ["--backend", "openvino", mode, "-n", "1", "--report", str(tmp_path)]
    assert main(["check", str(FAULTS / file), *words]) == 1
    (result,) = json.loads((tmp_path / "report.json").read_text())["results"]
    assert result["findings"][0]["known"]["id"].startswith(cause)
    assert main(["repro", str(tmp_path), result["case"], "-o", str(tmp_path / "it.py")]) == 0
    python = backends()["openvino"].environment.python
    shown = subprocess.run([python, tmp_path / "it.py"], capture_output=True, text=True)
    assert "MISMATCH" in shown.stderr or "GroupNormalization" in shown.stderr


@pytest.mark.runtime("openvino")
@pytest.mark.parametrize(
    ("file", "status"), [("group-norm-dynamic-batch.onnx", "fails"), ("lrn-avx2.onnx", "untested")]
)
def test_verify_leaves_only_the_files_own_extents_open(file, status, tmp_path):
    main(["verify", str(FAULTS / file), "--backend=openvino", "--dynamic", f"--report={tmp_path}"])
    (layer,) = json.loads((tmp_path / "report.json").read_text())["layers"]
    assert layer["status"] == status
