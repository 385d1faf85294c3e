"""A model with two known wrong layers is gated on nothing getting worse."""

import signal

import onnx
import pytest
from commands import ROOT

import opparity
from opparity.harness.cli import main

MODELS = ROOT / "tests" / "commands" / "models"

pytestmark = pytest.mark.runtime("onnxruntime")


@pytest.fixture(autouse=True)
def own_signal_handler():
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


def exported(name, folder, naming):
    """With other weights and, unless `naming` is None, other names for its nodes."""
    model = onnx.load(MODELS / f"{name}.onnx")
    for weight in model.graph.initializer if name != "baseline" else ():
        retrained = 0.9 * onnx.numpy_helper.to_array(weight)
        weight.CopyFrom(onnx.numpy_helper.from_array(retrained, weight.name))
    for at, node in enumerate(model.graph.node if naming is not None else ()):
        node.name = naming.format(node.op_type, at)
    onnx.save(model, folder / f"{name}.onnx")
    return folder / f"{name}.onnx"


@pytest.mark.parametrize(
    ("command", "naming"), [("check", None), ("verify", None), ("check", ""), ("verify", "{}_{}")]
)
def test_two_more_wrong_layers_are_worse_and_one_in_front_is_not(command, naming, tmp_path, capsys):
    def run(name, **options):
        path, function = exported(name, tmp_path, naming), getattr(opparity, command)
        return function(path, backend="onnxruntime", report=tmp_path / name, **options).status

    old = tmp_path / "baseline"
    assert run("baseline") == 1
    for name, status, regressions in (("baseline-worse", 1, 2), ("baseline-longer", 0, 0)):
        assert run(name, baseline=old) == status
        assert main(["diff", str(old), str(tmp_path / name)]) == status
        assert f"\n{regressions} regressions" in capsys.readouterr().out


def test_the_project_s_settings_hold_the_gate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = ["verify", str(MODELS / "baseline.onnx"), "--backend=onnxruntime"]
    assert main([*words, "--report=known"]) == 1
    (tmp_path / "pyproject.toml").write_text('[tool.opparity]\nbaseline = "known"')
    capsys.readouterr()
    assert main(words) == 0
    headline, comparison, *_ = capsys.readouterr().out.splitlines()
    assert "2 of 5 layers are wrong" in headline and "No layer is worse" in comparison
    assert main([*words, "--baseline="]) == 1
