"""`verify` on deep models: it names a fault in their middle, and no other place."""

import shlex
import subprocess

import deep_models as deep
import numpy as np
import pytest
from commands import opparity

from opparity.harness.report import outcomes
from opparity.harness.report.store import load_report
from opparity.harness.verifying import verify


def verified(model, folder, backend="onnxruntime", **options):
    (folder / "deep.onnx").write_bytes(model.SerializeToString())
    return verify(folder / "deep.onnx", None, deep.inputs_of(model), [backend], **options)


def on(backend, *values):
    return pytest.param(*values, backend, marks=pytest.mark.runtime(backend))


@pytest.mark.parametrize("backend", [on("onnxruntime"), on("openvino")])
@pytest.mark.parametrize("model", [deep.residual_net, deep.encoder])
def test_an_honest_runtime_is_right_in_every_layer(model, backend, tmp_path):
    report = verified(model(2), tmp_path, backend)
    assert {row.status for row in report.layers} == {"right"}
    assert outcomes.status(report) == 0
    (output,) = report.outputs
    assert 0 < output.error < 1e-5 * output.size


@pytest.mark.parametrize(("fault", "backend"), [on(b, f) for f, b in deep.REAL_FAULTS.items()])
def test_a_real_fault_is_named_and_no_other_place(fault, backend, tmp_path):
    report = verified(deep.residual_net(3, fault), tmp_path, backend)
    assert {name.partition("/")[0] for name in deep.named(report)} == {"planted"}
    assert all(result.known for result in report.results if result.findings)
    assert report.outputs[0].error > 1e-4 * report.outputs[0].size


@pytest.mark.runtime("onnxruntime")
@pytest.mark.parametrize(
    ("model", "kind", "fault", "amount"),
    [
        (deep.residual_net, "Conv", deep.scaled_weight, 1e-4),
        (deep.residual_net, "BatchNormalization", deep.other_epsilon, 1e-3),
        (deep.encoder, "MatMul", deep.scaled_weight, 1e-4),
        (deep.encoder, "LayerNormalization", deep.other_epsilon, 1e-4),
    ],
)
def test_a_small_injected_fault_is_named_and_no_other_place(model, kind, fault, amount, tmp_path):
    name = deep.middle(model(3), kind)
    with deep.injected(fault(name, amount)):
        assert deep.named(verified(model(3), tmp_path)) == {name}


@pytest.mark.runtime("onnxruntime")
def test_attention_is_judged_in_place_despite_its_mask(tmp_path):
    def ignore_the_mask(graph):
        """Only in the whole model, as a fusion would."""
        for node in graph.node:
            if graph.name == "deep" and node.op_type == "Sub":
                node.op_type = "Min"

    with deep.injected(ignore_the_mask):
        report = verified(deep.encoder(1), tmp_path)
    assert "Sub" in {row.type for row in report.layers if row.status == "wrong"}


@pytest.mark.runtime("onnxruntime")
def test_the_answer_has_the_cause_and_a_reproducer_that_fails(tmp_path):
    """Exposing the matrix's operand switches this rewrite off."""
    model = deep.residual_net(2, deep.transpose_matmul_vector)
    (tmp_path / "deep.onnx").write_bytes(model.SerializeToString())
    np.savez(tmp_path / "sample.npz", **deep.inputs_of(model))
    words = [
        "verify",
        "deep.onnx",
        "--inputs",
        "sample.npz",
        "--backend",
        "onnxruntime",
        "--report",
        "out",
        "--verbose",
    ]
    done = opparity(*words, "--verbose", cwd=tmp_path)
    assert done.returncode == 1
    for said in (
        "first wrong layer is planted/Transpose",
        "The optimiser is the cause",
        "is off by",
    ):
        assert said in done.stdout
    assert "switches a rewrite off" in load_report(tmp_path / "out").notes[0]
    command = done.stdout.partition("reproducer: opparity ")[2].partition("\n")[0]
    written = opparity(*shlex.split(command), cwd=tmp_path).stdout
    script = subprocess.run(shlex.split(written.splitlines()[-1]), capture_output=True, text=True)
    assert "MISMATCH" in script.stderr
