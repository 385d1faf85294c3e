"""The example of docs/extending.md, added to a copy of the product as the page says."""

import json
import re
import shutil

import pytest
from commands import ROOT, opparity, results

PAGE = (ROOT / "docs" / "extending.md").read_text()


FILES = re.findall(r"^`([\w/]+\.py)`\n\n```python\n(.*?)```", PAGE, re.M | re.S)
IMPORT = "from opparity.ops.linear.diff import Diff"


def product_with(files, tmp_path):
    package = tmp_path / "site" / "opparity"
    shutil.copytree(ROOT / "api", package)
    for folder in ("ops", "harness"):
        shutil.copytree(ROOT / folder, package / folder)
    for name, code in files:
        existing = (package / name).exists()
        with (package / name).open("a") as file:
            file.write(f"{IMPORT}\n{code}" if existing else code)
    return {"PYTHONPATH": package.parent}


@pytest.fixture
def extended(tmp_path):
    return product_with(FILES, tmp_path)


@pytest.mark.parametrize(
    ("backend", "option"),
    [
        pytest.param("onnxruntime", "--data=special", marks=pytest.mark.runtime("onnxruntime")),
        pytest.param("torch", "--grad", marks=pytest.mark.runtime("torch")),
    ],
)
def test_its_one_file_is_enough(tmp_path, backend, option):
    options = ["--op", "diff", "--backend", backend, option, "-n", 1, "--report", tmp_path]
    done = opparity("run", "--size=full", *options, env=product_with(FILES[:1], tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    assert {(each["verdict"], each["composed"]) for each in results(tmp_path)} == {("pass", True)}


def test_the_operator_of_an_earlier_manual_still_works(tmp_path):
    old = (ROOT / "tests" / "released" / "e0403d3" / "operator.txt").read_text()
    mutants = "import numpy as np\nfrom opparity.ops.diff import Array, Diff\n"
    mutants += f"from opparity.ops.mutants import honest, mutant\n{FILES[1][1]}"
    env = product_with([("ops/diff.py", old), ("ops/mutants/diff.py", mutants)], tmp_path)
    done = opparity("mutate", "--op", "diff", env=env)
    assert done.returncode == 0, done.stdout + done.stderr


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
