"""The example of docs/extending.md, added to a copy of the product as the page says."""

import json
import re
import shutil

import pytest
from commands import ROOT, opparity, results

PAGE = (ROOT / "docs" / "extending.md").read_text()


@pytest.fixture
def extended(tmp_path):
    package = tmp_path / "site" / "opparity"
    shutil.copytree(ROOT / "api", package)
    for folder in ("ops", "harness"):
        shutil.copytree(ROOT / folder, package / folder)
    for name, code in re.findall(r"^`([\w/]+\.py)`\n\n```python\n(.*?)```", PAGE, re.M | re.S):
        existing = (package / name).exists()
        with (package / name).open("a") as file:
            file.write(f"from opparity.ops.diff import Diff\n{code}" if existing else code)
    return {"PYTHONPATH": package.parent}


def test_its_mutants_are_caught(extended):
    done = opparity("mutate", "--op", "diff", env=extended)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("backend", "composed"),
    [
        pytest.param("caffe", {True}, marks=pytest.mark.runtime("caffe")),
        pytest.param("torch", {True, False}, marks=pytest.mark.runtime("torch")),
    ],
)
def test_it_passes_by_its_lowering_or_its_decomposition(extended, tmp_path, backend, composed):
    options = ["--op", "diff", "--backend", backend, "-n", 1, "--report", tmp_path]
    done = opparity("run", "--size=full", *options, env=extended)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {result["verdict"] for result in results(tmp_path)} == {"pass"}
    assert {result["composed"] for result in results(tmp_path)} == composed


@pytest.mark.runtime("caffe")
def test_it_is_judged_after_an_inexact_step(extended, tmp_path):
    steps = [
        {"op": "tanh", "inputs": ["x0"], "outputs": ["t"]},
        {"op": "diff", "inputs": ["t"], "outputs": ["y"]},
    ]
    case = {"op": "graph", "attrs": {"steps": steps}, "inputs": [{"shape": [2, 5]}]}
    (tmp_path / "case.json").write_text(json.dumps({"format": 1, "cases": [case]}))
    options = ["--backend", "caffe", "-n", 1, "--report", tmp_path]
    done = opparity("check", tmp_path / "case.json", *options, env=extended)
    assert done.returncode == 0, done.stdout + done.stderr
    [result] = results(tmp_path)
    assert (result["verdict"], result["unjudged"] < 0.5) == ("pass", True)
