"""On real runtimes, `relu -> op` passes or shows a known cause, whichever operand is computed.

Relay takes a sample of the operators, unless the size is full.
"""

import pytest
from drawn import after, computable, drawn_cases

from opparity.ops.operator import operators

BACKENDS = ("caffe", "relay", "onnxruntime", "torch")
SAMPLED = {"relay": [*list(operators())[::8], "binary_cross_entropy_with_logits"]}
ONLY_INTEGERS = ("embed", "embedding_bag", "one_hot", "bitwise", "invert", "bit_shift")
ONLY_INTEGERS += ("dequantize", "conv_integer", "matmul_integer", "qlinear_conv", "qlinear_matmul")
ONLY_INTEGERS += ("gather_quantised",)
COMPUTABLE = [name for name in operators() if name not in ONLY_INTEGERS]


@pytest.fixture
def running(pytestconfig):
    """The plugin's, whose workers outlive a test."""
    return pytestconfig.pluginmanager.get_plugin("opparity-running")


@pytest.mark.parametrize("name", COMPUTABLE)
@pytest.mark.parametrize(
    "backend", [pytest.param(n, marks=pytest.mark.runtime(n)) for n in BACKENDS]
)
def test_an_operator_after_a_relu(running, backend, name):
    if running.chosen.size == "quick" and name not in SAMPLED.get(backend, COMPUTABLE):
        pytest.skip("runs with --size full")
    for case in filter(computable, drawn_cases(name, 40)):
        results = [running.runner.run(after(case, at), [backend])[0] for at in computable(case)]
        if any(result.verdict == "unsupported" for result in results):
            [alone] = running.runner.run(case, [backend])
            assert alone.verdict == "unsupported", (str(case), results)
            continue
        assert [r for r in results if r.verdict != "pass" and not r.known] == [], str(case)
        if causes := {finding.known.id for result in results for finding in result.findings}:
            pytest.xfail(", ".join(sorted(causes)))
        return
    pytest.skip(f"unsupported, also alone: {alone.detail}")


@pytest.mark.runtime("caffe")
@pytest.mark.parametrize("name", ["batch_norm", "bias_add", "inner_product", "prelu", "scale"])
def test_caffe_composes_a_layer_whose_weights_are_computed(running, name):
    graphs = [after(c, at) for c in drawn_cases(name, 4) for at in c.op.weights(c.inputs)]
    results = [running.runner.run(graph, ["caffe"])[0] for graph in graphs]
    assert {(result.verdict, result.composed) for result in results} == {("pass", True)}
