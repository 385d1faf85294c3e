"""Quantised models through `check`, on real runtimes. The files are model-labelled."""

import json
from functools import partial
from pathlib import Path

import pytest
from commands import opparity
from onnx_models import document_of
from quantised_models import dynamic, four_bits, narrow_types, operator_form, optimised, qdq

from opparity.harness.dialects.trial import Trial
from opparity.harness.readers.chains import chains
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.info import this_machine
from opparity.harness.runtimes.settings import Settings
from opparity.ops.graphs.sketch import is_quantised
from opparity.ops.oracle.expected import make_data
from opparity.ops.suite.drawing import usual
from opparity.ops.suite.patterns import PATTERNS

FAULTS = Path(__file__).parent / "value_faults"


def causes(sample, folder, backend, **settings):
    document = document_of(sample, folder)
    with Runner(Settings(as_written=True, **settings)) as runner:
        results = [runner.run(c, [backend])[0] for c in (*document.cases, *chains(document.wiring))]
    assert {result.verdict for result in results} <= {"pass", "mismatch"}
    findings = (finding for result in results for finding in result.findings)
    return {(f.known.id, f.known.kind) if f.known else f.detail for f in findings}


@pytest.mark.runtime("onnxruntime")
def test_check_catches_the_fused_average_pool(tmp_path):
    model = FAULTS / "qdq-avg-pool.onnx"
    done = opparity("check", model, "--backend", "onnxruntime", "-n", 1, "--report", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert done.returncode == 1
    assert "wrong" in {row["status"] for row in report["layers"]}
    known = {f["known"]["id"] for result in report["results"] for f in result["findings"]}
    assert known == {"fused-avg-pool-counts-overhang"}


@pytest.mark.runtime("onnxruntime")
@pytest.mark.parametrize(
    "form", [qdq, operator_form, dynamic, optimised, narrow_types, partial(four_bits, 4)]
)
def test_a_model_with_reduced_weights_raises_no_alarm(tmp_path, form):
    assert causes(form(), tmp_path, "onnxruntime") == set()


@pytest.mark.parametrize(
    ("backend", "isa"),
    [
        pytest.param(name, isa, marks=pytest.mark.runtime(name))
        for name, isa in (("onnxruntime", None), ("openvino", "avx2"))
    ],
)
def test_saturation_is_shown_for_a_model_that_suffers_it(tmp_path, backend, isa):
    if "avx2" not in this_machine().instruction_sets or (this_machine().has_vnni and not isa):
        pytest.skip("it needs a processor with AVX2, and no VNNI that the runtime would use")
    found = causes(qdq(limit=127), tmp_path, backend, isa=isa)
    assert found == {("fused-int8-pairs-saturate", "convention")}


@pytest.mark.runtime("onnxruntime")
def test_verify_judges_the_operator_form(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(operator_form().SerializeToString())
    opparity("verify", path, "--backend", "onnxruntime", "--report", tmp_path)
    rows = json.loads((tmp_path / "report.json").read_text())["layers"]
    assert [(row["type"], row["reason"]) for row in rows if row["status"] != "right"] == []


@pytest.mark.runtime("onnxruntime")
def test_the_patterns_reach_each_of_its_own_quantised_kernels():
    kinds = "Add Mul Sigmoid LeakyRelu AveragePool GlobalAveragePool Concat Softmax Where"
    wanted = {f"QLinear{kind}" for kind in kinds.split()}
    wanted |= {"QGemm", "DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulNBits"}
    fired = set()
    with Runner() as runner:
        runtime = runner.runtime("onnxruntime")
        for case in filter(is_quantised, map(usual, PATTERNS)):
            program = runtime.lower(Trial(case, "plain", make_data(case, "normal", 0), True))
            fired.update(runtime.run(program, rewrites=True).rewrites)
    assert {kind for kind in wanted if f"makes com.microsoft.{kind}" not in fired} == set()
