"""Faults of real optimisers that no single layer shows. The files are model-labelled."""

import json
from pathlib import Path

import numpy as np
import pytest
from commands import opparity, results

from opparity.harness.readers.chains import chains
from opparity.harness.readers.derive import read_document
from opparity.harness.readers.document import Document
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.linear.matmul import Matmul
from opparity.ops.norms.lrn import Lrn
from opparity.ops.oracle.expected import expect
from opparity.ops.reshaping import Permute
from opparity.ops.unary.piecewise import ReLU

FAULTS = Path(__file__).parent / "faults"


def right_output(name, given=None):
    read_document(document := Document(FAULTS / f"{name}.onnx"))
    case = max(chains(document.wiring), key=lambda case: len(case.op.steps))
    counted = {at: np.arange(1.0, t.size + 1).reshape(t.shape) for at, t in enumerate(case.inputs)}
    if given:
        counted[0] = np.reshape(given, case.inputs[0].shape)
    return expect(case, list((counted | case.op.literals()).values()))[0].value


def test_the_oracle_gives_the_right_values():
    assert right_output("transpose-matmul-vector").flat[0] == 7
    assert right_output("layer-norm-swapped-div").flat[0] == pytest.approx(-0.2454, abs=1e-4)
    assert right_output("softmax-without-keepdims").flat[1] == pytest.approx(0.0989, abs=1e-4)
    assert right_output("conv-max-pool-leaky-relu").flat[0] == 1
    assert right_output("pad-avg-pool", [4.0, 8.0]).ravel().tolist() == [2, 6, 4]
    assert right_output("reduce-transpose").shape == (1, 3, 1)


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        pytest.param(name, backend, marks=pytest.mark.runtime(backend))
        for name, backend in [
            ("transpose-matmul-vector", "onnxruntime"),
            ("layer-norm-swapped-div", "onnxruntime"),
            ("softmax-without-keepdims", "openvino"),
            ("conv-max-pool-leaky-relu", "openvino"),
        ]
    ],
)
def test_check_finds_it_once_and_only_among_chains(name, backend, tmp_path):
    command = ["check", FAULTS / f"{name}.onnx", "--backend", backend, "-n", 1]
    done = opparity(*command, "--report", tmp_path)
    assert done.returncode == 1
    assert done.stdout.count("known bug") == 1
    assert "wrong" in {
        row["status"] for row in json.loads((tmp_path / "report.json").read_text())["layers"]
    }
    assert all(r["case"].startswith("graph") for r in results(tmp_path) if r["findings"])
    assert opparity(*command, "--no-graphs").returncode == 0


def findings(case, backend):
    with Runner(Settings(builtin_known=False)) as runner:
        return runner.run(case, [backend])[0].findings


@pytest.mark.runtime("onnxruntime")
def test_a_failing_graph_is_reduced_to_the_steps_that_matter():
    g = Sketch()
    y = (g.input(3, 4) * 2).then(ReLU()).then(Permute((1, 0))).then(Matmul(), g.input(3))
    assert {(f.steps, f.optimiser) for f in findings(g.case(-y), "onnxruntime")} == {((2, 3), True)}


@pytest.mark.runtime("onnxruntime")
def test_a_step_that_fails_alone_is_blamed_alone():
    g = Sketch()
    case = g.case(-g.input(1, 4, 2, 2).then(ReLU()).then(Lrn(2)))
    assert {(f.verdict, f.steps) for f in findings(case, "onnxruntime")} == {("refused", (1,))}
