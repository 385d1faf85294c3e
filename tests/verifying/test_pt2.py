"""`verify` runs a PyTorch program's own nodes, and nothing else of its file."""

import dataclasses
import json
import subprocess
import zipfile
from unittest import mock

import numpy as np
import pytest
from commands import ROOT, opparity, results

from opparity.harness.backend import backends
from opparity.harness.basics.errors import BadInput
from opparity.harness.report import outcomes
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.verifying import verify

pytestmark = pytest.mark.runtime("torch")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, python = tmp_path_factory.mktemp("programs"), backends()["torch"].environment.ensure()
    subprocess.run([python, ROOT / "tests/support/verified_programs.py", folder], check=True)
    return folder


def named(report, status):
    return [row.name.split()[0] for row in report.layers if row.status == status]


def edited(source, target, old, new):
    """The archive with a text replaced, and with sample inputs that are no pickle at all."""
    with zipfile.ZipFile(source) as before, zipfile.ZipFile(target, "w") as after:
        for name in before.namelist():
            data = b"never opened" if "sample_inputs" in name else before.read(name)
            after.writestr(name, data.replace(old.encode(), new.encode()))
    return target


@pytest.mark.parametrize("name", ["half", "transformer", "shift", "mirror"])
def test_eager_pytorch_is_right(folder, name):
    report = verify(folder / f"{name}.pt2", backends=["torch"])
    assert outcomes.status(report) == 0 and len(named(report, "right")) == len(report.layers) > 2


def test_changed_inputs_and_buffers_are_outputs_and_an_unknown_node_costs_only_itself(folder):
    report = verify(folder / "stateful.pt2", backends=["torch"])
    assert named(report, "untested") == ["special_i0"] and not named(report, "wrong")
    assert {row.name for row in report.outputs if row.error is not None} >= {"cache", "x"}


def test_a_planted_fault_is_located_on_the_given_input(folder):
    run, tanh = Runtime.run, "torch.ops.aten.tanh.default("

    def planted(runtime, program, **settings):
        source = program.source.replace(tanh, f"1.0001 * {tanh}")
        return run(runtime, dataclasses.replace(program, source=source), **settings)

    inputs = {"x": np.random.default_rng(0).normal(size=(3, 3, 6, 6))}
    with mock.patch.object(Runtime, "run", planted):
        report = verify(folder / "net.pt2", inputs=inputs, backends=["torch"])
    assert named(report, "wrong") == ["tanh"] and len(named(report, "right")) == 7


@pytest.mark.runtime("torch-compile")
@pytest.mark.parametrize(
    ("name", "last", "cause"),
    [
        ("shift", "copy_", "clone-before-an-overlapping-copy-dropped"),
        ("mirror", "add_", "update-after-a-store-reads-its-own-results"),
    ],
)
def test_the_compilers_faults_in_place_are_located(folder, name, last, cause):
    report = verify(folder / f"{name}.pt2")
    assert named(report, "wrong")[-1] == last
    found = {(r.backend, f.known and f.known.id) for r in report.results for f in r.findings}
    assert found == {("torch-compile", cause)}


def test_a_bare_check_runs_eager_pytorch(folder, tmp_path):
    assert opparity("check", folder / "shift.pt2", "-n", 1, "--report", tmp_path).returncode == 0
    assert {result["backend"] for result in results(tmp_path)} == {"torch"}


def test_guards_and_sample_inputs_are_not_read(folder, tmp_path):
    guards = f'"guards_code": {json.dumps(["1 / 0"])}'
    path = edited(folder / "shift.pt2", tmp_path / "m.pt2", '"guards_code": []', guards)
    assert guards.encode() in path.read_bytes()
    assert outcomes.status(verify(path, backends=["torch"])) == 0


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("torch.ops.aten.tanh.default", "torch.ops.mine.tanh.default", "no plain ATen operator"),
        ("aten.tanh.default", "aten.tanh.default(1).exp", "no plain ATen operator"),
        ("aten.tanh.default", "aten.tanh.__init__", "no plain ATen operator"),
        ("aten.tanh.default", "aten.__dict__.clear", "private or takes text"),
        ('{"as_ints": [2, 3]}, "kind": 1', '{"as_layout": 99}, "kind": 1', "does not pass on"),
        ('"dim", "arg": {"as_ints": [2, 3]}, "kind": 1', '"a=1,b", "arg": {"as_int": 2}', "name"),
        ('"use_pickle": false', '"use_pickle": true', "pickle, which is never opened"),
    ],
)
def test_what_may_not_be_run_is_refused(folder, tmp_path, old, new, problem):
    with pytest.raises(BadInput, match=problem):
        verify(edited(folder / "net.pt2", tmp_path / "m.pt2", old, new), backends=["torch"])


def test_an_index_past_its_axis_is_refused(folder):
    inputs = {"x": (8, 16), "rows": np.array([1, 8]), "values": (2, 16)}
    with pytest.raises(BadInput, match="holds the index 8"):
        verify(folder / "mirror.pt2", inputs=inputs, backends=["torch"])
