"""float16 and bfloat16 through the commands, on real runtimes. The files are model-labelled."""

import json
import subprocess
from pathlib import Path

import pytest
from commands import opparity, results

from opparity.harness.backend import backends
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import Selection, suite
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.tensor import typed
from opparity.ops.unary import Exp

FAULTS = Path(__file__).parent / "precision_faults"


@pytest.mark.runtime("relax")
def test_a_float16_file_is_checked_in_float16(tmp_path):
    model = FAULTS / "float16-mean.onnx"
    assert opparity("check", model, "--backend", "relax", "-n", 1, "--report", tmp_path).returncode
    [result] = results(tmp_path)
    assert {finding["dataset"]: finding["known"]["id"] for finding in result["findings"]} == {
        "one_sign": "narrow-accumulator",
        "edges": "float16-partial-sums-overflow",
    }


@pytest.mark.runtime("torch")
def test_what_is_wrong_in_one_precision_is_shown_and_reproduced(tmp_path):
    model, options = FAULTS / "float16-conv-transpose.pnnx.param", ["--backend", "torch", "-n", 1]
    options += ["--precision", "float16", "--precision", "float32", "--report", tmp_path]
    assert opparity("check", model, *options).returncode == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert [row["status"] for row in report["layers"]] == ["fragile"]
    assert "1 case in float16, right in float32" in (tmp_path / "summary.md").read_text()
    assert '"rightIn":["float32"]' in (tmp_path / "index.html").read_text().replace(" ", "")
    [wrong] = (result for result in report["results"] if result["findings"])
    script = tmp_path / "bug.py"
    assert opparity("repro", tmp_path, wrong["case"], "--out", script).returncode == 0
    python = backends()["torch"].environment.ensure()
    assert "MISMATCH" in subprocess.run([python, script], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.runtime(n)) for n in ("torch", "ncnn", "relay")]
)
def test_the_runtime_really_rounds_to_bfloat16(name):
    with Runner() as runner:
        [result] = runner.run(Case.of(Exp(), typed("bfloat16", (2, 3, 3, 5))), [name])
    assert result.verdict == "pass"
    assert result.share > 0.05


def test_a_back_end_without_the_precision_says_so():
    with Runner() as runner:
        [result] = runner.run(Case.of(Exp(), typed("float16", (2, 3))), ["caffe"])
    assert (result.verdict, result.detail) == (
        "unsupported",
        "the runtime does not compute in float16",
    )


def test_narrow_cases_and_witnesses_run_only_when_asked_for():
    def precisions(*asked, **options):
        selection = Selection(("conv_transpose",), ("torch",), **options)
        return [job.case.precision for job in suite(selection, Runner(Settings(precisions=asked)))]

    assert set(precisions()) == {"float32"}
    assert precisions("float16", "bfloat16", sample=1) == ["float16", "bfloat16"]


def test_an_unknown_precision_is_bad_usage():
    done = opparity("run", "--op", "relu", "--precision", "flot16")
    assert done.returncode == 2
    assert "did you mean float16" in done.stderr
