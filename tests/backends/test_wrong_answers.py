"""A model of a wrong answer follows its cause, and so fits other cases than its witness."""

from pathlib import Path

import onnx
import pytest
from commands import opparity, results

from opparity.harness.backend import backends
from opparity.harness.judging import known
from opparity.harness.judging.attempt import Sample
from opparity.harness.judging.witness import planned_attempts
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.info import this_machine
from opparity.harness.runtimes.modes import Mode
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.linear.matmul import Matmul
from opparity.ops.norms.lrn import Lrn
from opparity.ops.reductions.reduce import ReduceMax, ReduceSum
from opparity.ops.spatial.conv_transpose import ConvTranspose
from opparity.ops.unary import Exp

FAULTS = Path(__file__).parent / "value_faults"


def causes(folder):
    return {f["known"] and f["known"]["id"] for r in results(folder) for f in r["findings"]}


@pytest.mark.runtime("openvino")
def test_verify_gives_the_cause_that_check_gives(tmp_path):
    for command in (["check"], ["verify", "--inputs", FAULTS / "int32-div.npz"]):
        folder = tmp_path / command[0]
        opparity(*command, "--backend", "openvino", "--report", folder, FAULTS / "int32-div.onnx")
        assert causes(folder) == {"int32-through-float32"}


@pytest.mark.runtime("openvino")
@pytest.mark.skipif("sse4" not in this_machine().instruction_sets, reason="needs x86")
def test_a_model_that_feeds_the_right_factor_has_the_small_product(tmp_path):
    text = "g (float[2,2] a, float[2,2] b) => (float[2,2] y) { y = MatMul(a, b) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    onnx.save(model, path := tmp_path / "product.onnx")
    opparity("check", path, "--backend", "openvino", "--isa", "sse4", "--report", tmp_path / "r")
    assert causes(tmp_path / "r") == {"small-product-overwrites-its-factor"}


@pytest.mark.runtime("openvino")
@pytest.mark.skipif("sse4" not in this_machine().instruction_sets, reason="needs x86")
def test_a_step_is_reduced_with_the_weights_that_its_graph_feeds():
    sketch = Sketch()
    case = sketch.case(sketch.input(2, 2).then(Exp()).then(Matmul(), sketch.input(2, 2)))
    with Runner(Settings(isa="sse4")) as runner:
        (result,) = runner.run(case, ["openvino"])
    found = {(finding.steps, finding.known and finding.known.id) for finding in result.findings}
    assert found == {((1,), "small-product-overwrites-its-factor")}


def softmax_that_shows_its_powers():
    sketch = Sketch()
    x = sketch.input(1, 3, 3)
    powers = (x - x.then(ReduceMax((2,)))).then(Exp())
    return sketch.case(powers, powers / powers.then(ReduceSum((2,), True)))


@pytest.mark.runtime("openvino")
@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case.of(Lrn(3, k=0.5), [(1, 4, 2, 2)]), "lrn-bias-truncated"),
        (
            Case.of(ConvTranspose(pads=(2, 1, 1, 1), groups=3), [(1, 9, 5, 3), (9, 2, 1, 1)]),
            "grouped-output-shape-crops-the-end",
        ),
        (softmax_that_shows_its_powers(), "softmax-shift-without-keepdims"),
    ],
    ids=["bias-of-zero", "pointwise-filter", "output-from-the-middle"],
)
def test_a_model_fits_a_far_relative_of_its_witness(case, cause):
    with Runner(Settings()) as runner:
        [result] = runner.run(case, ["openvino"])
    assert {finding.known and finding.known.id for finding in result.findings} == {cause}


@pytest.mark.parametrize(
    ("left", "right", "selected"),
    [
        ((3, 2, 2), (3, 2, 2), {"constant"}),
        ((3, 2, 2), (1, 3, 2, 2), {"constant"}),
        ((2, 2), (2, 2), {"fed"}),
        ((2,), (2, 2), {"fed", "constant"}),
        ((3, 2, 2), (2, 2), set()),
        ((2, 1, 2, 2), (1, 3, 2, 2), set()),
        ((2, 2), (2,), set()),
    ],
)
def test_the_small_product_is_known_only_where_it_goes_wrong(left, right, selected):
    backend, settings = backends()["openvino"], Settings(isa="sse4")
    entries = {d.entry.id: d for d in known.divergences_of(Mode(backend, settings))}
    entry = entries["small-product-overwrites-its-factor"]
    sample = Sample.generated(Case.of(Matmul(), [left, right]), "normal", 0)
    trials = planned_attempts(sample, Runtime(backend, settings), 21)
    assert {trial.variant.weights for trial in trials if entry.concerns(trial)} == selected
