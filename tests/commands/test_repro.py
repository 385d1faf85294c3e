"""Reproducers, bug reports, and the printed commands that repeat a result."""

import ast
import contextlib
import dataclasses
import json
import re
import shlex
import sys
import textwrap

import numpy as np
import onnx
import pytest
from commands import ROOT, finish, opparity, start
from faults import FAULTY, ON_FAULTY, case_file

from opparity.harness.backend import backends
from opparity.harness.dialects.dialect import Trial, Unsupported
from opparity.harness.judging.minimal_repro import as_reported
from opparity.harness.judging.results import Finding
from opparity.harness.report import onnx_text
from opparity.harness.report.literals import Arrays
from opparity.harness.report.reproducer import Reproducer
from opparity.harness.runtimes.info import BackendInfo
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying import verify
from opparity.harness.worker import onnx_helper
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.linear.matmul import Matmul
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import make_data
from opparity.ops.reshaping import Permute
from opparity.ops.suite.casefile import FORMAT, CaseFile, CaseRecord
from opparity.ops.unary.piecewise import ReLU


def printed(done, label):
    """The arguments of the first command after this label."""
    return shlex.split(re.search(rf"{label}opparity (.*)", done.stdout)[1])


def run_script(written):
    assert written.returncode == 0, written.stderr
    return finish(start(shlex.split(written.stdout.splitlines()[-1])))


def test_the_code_of_a_model_gives_its_very_bytes():
    dialect, count = backends()["onnxruntime"].language(), 0
    for kind in operators().values():
        for example in list(kind.edge_cases())[:2]:
            case, arrays = Case.of(*example), Arrays()
            try:
                program = dialect.lower(Trial(case, "plain", make_data(case, "wide", 0), True))
            except Unsupported:
                continue
            code = onnx_text.as_code(program.constants["model"], arrays)
            scope = {**vars(onnx_helper), "np": np, "DATA": arrays.packed}
            exec(code, scope)
            assert scope["onnx_model"]() == program.constants["model"].tobytes(), case
            count += 1
    assert count > 100


def test_a_listed_array_keeps_every_bit():
    array = np.array([-0.0, 0, -10, 1e-45, 3e38, 1.05, 1e7, np.inf, -np.inf], np.float32)
    assert eval(Arrays()(array)).tobytes() == array.tobytes()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.runtime(name)) for name in backends()]
)
def test_the_script_of_a_graph_runs_its_failing_steps(name, tmp_path):
    g = Sketch()
    case = g.case(-g.input(1, 2, 4, 4).then(ReLU()).then(Conv(), g.weight(2, 2, 3, 3)).then(ReLU()))
    finding = Finding(
        verdict="mismatch", detail="", spelling="plain", dataset="normal", weights="constant"
    )
    runtime, info = Runtime(backends()[name], Settings()), BackendInfo(version="1")
    runtime.assume(info)
    minimal = as_reported(case, dataclasses.replace(finding, steps=(1, 2), kind="values"), runtime)
    assert minimal.sample.case.op.keywords() == ["conv", "relu"]
    Reproducer(minimal, info, runtime).write(tmp_path / "script.py")
    shown = finish(start([runtime.python, tmp_path / "script.py"]))
    assert "gives the expected value" in shown.stdout, shown.stderr


@pytest.mark.runtime("onnxruntime")
def test_a_find_can_go_upstream(tmp_path):
    g = Sketch()
    y = (g.input(2, 2) * 2).then(ReLU()).then(Permute((1, 0))).then(Matmul(), g.input(2))
    (tmp_path / "case.json").write_text(CaseFile(FORMAT, (CaseRecord.of(g.case(-y)),)).dumps())
    options = ["--backend=onnxruntime", "--opset=13", "-n1", "--report", tmp_path / "report"]
    done = opparity("check", tmp_path / "case.json", *options)
    shown = run_script(opparity(*printed(done, "reproducer: "), "-o", tmp_path / "bug.py"))
    assert (shown.returncode, "MISMATCH" in shown.stderr) == (1, True)

    script, text = ((tmp_path / name).read_text() for name in ("bug.py", "bug.md"))
    assert re.findall(r"make_node\('(\w+)'", script) == ["Transpose", "MatMul"]
    assert "opset=13," in script
    assert "np.array([1, 2, 3, 4], 'float32')" in script
    assert "base64" not in script
    assert text.startswith("# onnxruntime: Transpose + MatMul gives wrong values\n")
    for words in ("processor: ", "[ 7., 10.]", "[ 5., 11.]", "goes away with optimisations off"):
        assert words in text
    model = textwrap.dedent(re.search(r"(?s)\n(    <\n.*?)\n\n##", text)[1])
    assert len(onnx.parser.parse_model(model).graph.node) == 2


@pytest.mark.runtime("openvino")
def test_a_layer_that_is_right_alone_leads_to_its_chain(tmp_path):
    model = onnx.load(ROOT / "tests/graphs/faults/conv-max-pool-leaky-relu.onnx")
    model.graph.node[1].name = "pool"
    onnx.save(model, tmp_path / "model.onnx")
    opparity("check", tmp_path / "model.onnx", "--backend=openvino", "-n1", "--report", tmp_path)
    shown = run_script(opparity("repro", tmp_path, "pool", "-o", tmp_path / "bug.py"))
    assert (shown.returncode, "MISMATCH" in shown.stderr) == (1, True)


@pytest.fixture
def checked(tmp_path):
    options = ["--target=faulty=wrong", f"--python=faulty={sys.executable}", "--report", tmp_path]
    done = opparity("check", case_file(tmp_path, 2, 2, 3), *ON_FAULTY, *options, "-n1", env=FAULTY)
    return printed(done, "reproducer: ")


def test_only_the_user_names_the_build_that_repro_runs(checked, tmp_path):
    assert opparity(*checked, "-o", tmp_path / "tried.py", env=FAULTY).stderr == ""
    assert "np.array([1" in (tmp_path / "tried.py").read_text()

    report = json.loads((tmp_path / "report.json").read_text())
    report["backends"]["faulty"]["python"] = str(tmp_path / "absent")
    (tmp_path / "report.json").write_text(json.dumps(report))
    done = opparity(*checked[:3], "-o", tmp_path / "bug.py", env=FAULTY)
    assert f"add --python faulty={tmp_path}/absent --target faulty=wrong" in done.stderr
    assert finish(start([sys.executable, tmp_path / "bug.py"])).returncode == 1
    assert "wrong values" in (tmp_path / "bug.md").read_text()


def test_a_reports_text_stays_text(checked, tmp_path):
    report = json.loads((tmp_path / "report.json").read_text())
    finding = next(each for result in report["results"] for each in result["findings"])
    finding["detail"] = "one\n```\n# two\rsmuggled()"
    (tmp_path / "report.json").write_text(json.dumps(report))
    opparity(*checked[:3], "-o", tmp_path / "bug.py", env=FAULTY)
    assert "smuggled" not in ast.dump(ast.parse((tmp_path / "bug.py").read_text()))
    assert "\n    ```\n    # two\\rsmuggled()" in (tmp_path / "bug.md").read_text()

    finding["steps"] = [4]
    (tmp_path / "report.json").write_text(json.dumps(report))
    done = opparity(*checked[:3], "-o", tmp_path, env=FAULTY)
    assert (done.returncode, "names steps that" in done.stderr) == (2, True)


def test_printed_commands_keep_the_options(tmp_path):
    (tmp_path / "our known.toml").write_text("format = 1")
    kept = ["--python", f"faulty={sys.executable}", "--target", "faulty=wrong", "--opset", "12"]
    kept += ["--timeout", "99", "--known", "our known.toml", "--no-known", "--no-cache"]
    where = {"env": {**FAULTY, "OPPARITY_CACHE_DIR": tmp_path}, "cwd": tmp_path}
    options = [*ON_FAULTY, *kept, "--seed", "5", "-n1"]

    done = opparity("run", *options, "--report", "r", **where)
    again = printed(done, "rerun: ")
    assert again[3:] == ["--backend", "faulty", "--seed", "5", "--size", "quick", *kept]
    assert shlex.join(again) in (tmp_path / "r" / "junit.xml").read_text().replace("&#39;", "'")
    assert printed(opparity(*again, **where), "rerun: ") == again

    again = printed(opparity("hunt", *options, "--examples=30", **where), "  ")
    assert again[2:] == ["--backend", "faulty", "--seed", "5", *kept]
    assert opparity(*again, **where).returncode == 1


def script_of(folder, layer):
    done = opparity("repro", folder / "out", layer, "-o", folder / "scripts")
    return finish(start(shlex.split(done.stdout.splitlines()[-1])))


@pytest.mark.runtime("onnxruntime")
def test_the_script_of_an_overflow_fails_and_blames_no_runtime(tmp_path):
    node = onnx.helper.make_node("Exp", ["x"], ["y"], "exp")
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT16, [2]) for n in "xy")
    graph, opset = onnx.helper.make_graph([node], "g", [x], [y]), onnx.helper.make_opsetid("", 17)
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[opset], ir_version=8), tmp_path / "m.onnx"
    )
    np.save(tmp_path / "x.npy", np.float16([1, 12]))
    verify(tmp_path / "m.onnx", None, tmp_path / "x.npy", ["onnxruntime"], report=tmp_path / "out")
    assert "overflows float16" in script_of(tmp_path, "exp").stderr
    assert not list(tmp_path.glob("scripts/*.md"))


@pytest.mark.runtime("onnxruntime")
@pytest.mark.parametrize(("error", "is_wrong"), [(0, False), (3e-5, True)])
def test_a_script_judges_by_the_typical_error_too(error, is_wrong, tmp_path):
    """The runtime gets weights that are slightly off, by less than the bound of so long a sum."""
    case = Case.of(Matmul(), [(8, 4096), (4096, 8)])
    finding = Finding(
        verdict="mismatch",
        detail="",
        spelling="plain",
        dataset="normal",
        weights="fed",
        yardstick="typical",
    )
    with contextlib.closing(Runtime(backends()["onnxruntime"], Settings())) as runtime:
        minimal = as_reported(case, finding, runtime)
        feeds = {name: x * np.float32(1 + error) for name, x in minimal.program.feeds.items()}
        program = dataclasses.replace(minimal.program, feeds=feeds)
        minimal = dataclasses.replace(minimal, program=program)
        Reproducer(minimal, runtime.info, runtime).write(tmp_path / "typical.py")
        done = finish(start([runtime.python, tmp_path / "typical.py"]))
    assert (done.returncode, "times its limit" in done.stderr) == (is_wrong, is_wrong)


@pytest.mark.runtime("ncnn")
def test_a_script_gives_its_driver_the_settings_that_a_worker_does(tmp_path):
    finding = Finding(verdict="pass", detail="", spelling="plain", dataset="normal", weights="fed")
    runtime, info = Runtime(backends()["ncnn"], Settings()), BackendInfo(version="1")
    runtime.assume(info)
    minimal = as_reported(Case.of(ReLU(), [(3,)]), finding, runtime)
    Reproducer(minimal, info, runtime).write(tmp_path / "script.py")
    shown = finish(start([runtime.python, tmp_path / "script.py"]))
    assert "gives the expected value" in shown.stdout, shown.stderr


def test_an_empty_axis_is_not_open_in_the_code_of_a_model():
    case = Case.of(Permute((1, 0)), [(1, 0)])
    trial = Trial(case, "plain", make_data(case, "normal", 0), True)
    model = backends()["openvino"].language().lower(trial).constants["model"]
    scope = {**vars(onnx_helper), "np": np}
    exec(onnx_text.as_code(model, Arrays()), scope)
    assert scope["onnx_model"]() == model.tobytes()
