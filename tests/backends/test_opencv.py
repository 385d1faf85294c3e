"""OpenCV's ONNX importer: what selects it, and how its refusals are read."""

import json

import onnx
import onnx.parser
import pytest
from commands import opparity

from opparity.harness.backend import NATIVE, backends, with_native
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.norms.lrn import Lrn
from opparity.ops.operator import operators

on_opencv = pytest.mark.runtime("opencv")


def saved(folder, nodes):
    text = f'<ir_version: 8, opset_import: ["": 18]> g (float[2,8] x) => (float[2,8] y) {{{nodes}}}'
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    return folder / "model.onnx"


def result_of(case, **settings):
    with Runner(Settings(**settings)) as runner:
        [result] = runner.run(case, ["opencv"])
    return result


def test_native_leaves_opencv_out_unless_it_is_named():
    native = with_native([NATIVE], ["onnx"], backends())
    assert native == ["onnxruntime", "openvino", "relax"]
    assert with_native([NATIVE, "opencv"], ["onnx"], backends()) == [*native, "opencv"]


@on_opencv
def test_an_operator_that_it_lacks_is_unsupported():
    result = result_of(Case.of(operators()["expm1"](), [(2, 3)]))
    assert result.verdict == "unsupported"
    assert "no such operator" in result.detail


@on_opencv
def test_a_refusal_of_the_importer_tells_its_cause():
    result = result_of(Case.of(Lrn(size=2), [(1, 4, 2, 2)]))
    assert result.verdict == "refused"
    assert "only positive odd values" in result.detail


@on_opencv
def test_no_variable_hands_the_model_to_another_engine(monkeypatch):
    """The wheel has neither engine, so either variable alone would fail every model."""
    monkeypatch.setenv("OPENCV_FORCE_DNN_ENGINE", "2")
    monkeypatch.setenv("OPENCV_DNN_BACKEND_DEFAULT", "2")
    assert result_of(Case.of(operators()["relu"](), [(2, 3, 4)])).verdict == "pass"


@on_opencv
@pytest.mark.parametrize(("addend", "status"), [(1, 0), (3, 1)])
def test_verify_catches_the_fusion_that_ignores_its_constant(tmp_path, addend, status):
    nodes = f"c = Constant<value = float {{{addend}}}>() e = Exp(x) s = Add(e, c) y = Log(s)"
    done = opparity("verify", saved(tmp_path, nodes), "--backend=opencv", "--report", tmp_path)
    assert done.returncode == status, done.stdout
    assert list(json.loads((tmp_path / "report.json").read_text())["backends"]) == ["opencv"]
