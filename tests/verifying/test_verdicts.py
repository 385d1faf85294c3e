"""`verify` says no more than it has judged, and drops nothing that it has seen."""

import dataclasses
from pathlib import Path
from unittest import mock

import deep_models as deep
import numpy as np
import onnx
import planted
import pytest
from onnx import TensorProto, helper
from onnx_models import model, node

import opparity
from opparity.harness.backend import backends
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.runtime import Runtime
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.linear.matmul import Matmul
from opparity.ops.reshaping import Permute
from opparity.ops.unary.smooth import Tanh

FILES = Path(__file__).parent / "onnx_faults"
pytestmark = pytest.mark.runtime("onnxruntime")
on_openvino = pytest.mark.runtime("onnxruntime", "openvino")


def of_file(name, inputs=None, backend="onnxruntime"):
    inputs = FILES / inputs if inputs else None
    return opparity.verify(FILES / f"{name}.onnx", inputs=inputs, backend=backend)


def verified(sample, folder, inputs=None, **options):
    onnx.save(sample, folder / "model.onnx")
    options.setdefault("backend", "onnxruntime")
    return opparity.verify(folder / "model.onnx", inputs=inputs, **options)


def findings(report):
    return [finding for result in report.results for finding in result.findings]


def floats(values, dtype="float32"):
    return np.array(values, dtype)


def test_a_fused_fault_after_attention_in_float16():
    report = of_file("fused-after-attention")
    assert (report.status, deep.named(report)) == (1, {"flip", "pool"})


def test_the_layer_that_overflows_is_named():
    report = of_file("float16-overflow", "float16-overflow.npy")
    assert (report.status, deep.named(report)) == (1, {"a_MatMul"})
    assert [finding.kind for finding in findings(report)] == ["overflow"]


def test_an_overflow_that_ends_in_finite_values_is_named(tmp_path):
    nodes = [node("Mul", "x x", "squares"), node("Sqrt", "squares", "size")]
    sample = model([*nodes, node("Div", "x size", "y")], {"x": (4,)})
    report = verified(planted.in_float16(sample), tmp_path, {"x": floats([1, 2, 3, 300], "f2")})
    assert (report.status, deep.named(report)) == (1, {"squares"})


def test_two_masks_may_add_up_to_minus_infinity(tmp_path):
    nodes = [
        node("Add", "mask mask", "both"),
        node("Add", "x both", "z"),
        node("Softmax", "z", "y"),
    ]
    mask = floats([0, 0, 0, np.finfo("f").min])
    report = verified(
        model(nodes, {"x": (4,), "mask": (4,)}), tmp_path, {"x": 0 * mask, "mask": mask}
    )
    assert report.status == 0


@on_openvino
def test_a_wrong_resize_is_not_taken_for_the_oracles():
    report = of_file("after-untested", "after-untested.npz", "openvino")
    assert (report.status, deep.named(report)) == (1, {"t"})


def test_no_distance_is_claimed_past_an_untested_node(tmp_path):
    nodes = [node("Det", "x", "t"), node("Relu", "t", "y")]
    report = verified(model(nodes, {"x": [4, 2, 2]}), tmp_path)
    assert (report.status, report.outputs[0].rests_on, report.outputs[0].error) == (4, "t", None)


@on_openvino
def test_an_element_that_is_left_open_counts_in_neither_figure():
    report = of_file("int8-neg", "int8-neg.npz", "openvino")
    (output,) = report.outputs
    assert (report.status, output.open_elements, output.error, output.size) == (0, 1, 0, 5)


@pytest.mark.parametrize(("inputs", "why"), [("nan", "NaN in its input"), ("empty", "no element")])
def test_values_that_show_nothing_leave_the_layers_untested(inputs, why):
    report = of_file("mlp", f"mlp-{inputs}.npz")
    assert report.status == 4
    assert all(row.status == "untested" and why in row.reason for row in report.layers)


def test_a_long_recurrent_layer_is_judged_by_its_typical_error():
    report = of_file("long-gru", "long-gru.npz")
    assert report.status == 0
    assert report.outputs[0].error < 1e-6
    assert "typical" in {r.yardstick for r in report.results if r.case.startswith("gru")}


def test_the_users_own_nan_and_infinity_are_judged(tmp_path):
    def keeps_nothing_special(graph):
        for each in graph.node:
            each.op_type = "Softsign" if each.op_type == "Tanh" else each.op_type

    sample = model([node("Neg", "x", "a"), node("Tanh", "a", "y")], {"x": (5,)})
    inputs = {"x": floats([0, 0, 0, np.inf, np.nan])}
    assert verified(sample, tmp_path, inputs).status == 0
    with deep.injected(keeps_nothing_special):
        assert deep.named(verified(sample, tmp_path, inputs)) == {"y"}


def test_a_saturated_sigmoid_is_tested(tmp_path):
    sample = model([node("Sigmoid", "x", "y")], {"x": (4,)})
    assert verified(sample, tmp_path, {"x": floats([-20, -25, -30, -40])}).status == 0


@on_openvino
def test_subnormal_weights_may_be_flushed(tmp_path):
    weights = floats([[1e-39, 1.0, 2.0]] * 8).T.reshape(3, 8, 1, 1)
    sample = model([node("Conv", "x w", "y")], {"x": (1, 8, 1, 1)}, {"w": weights})
    inputs = {"x": np.full((1, 8, 1, 1), 100, "f")}
    assert verified(sample, tmp_path, inputs, backend="openvino").status == 0


def only_untouched(fault):
    return lambda graph: fault(graph) if graph.name == "deep" and len(graph.output) == 1 else None


@pytest.mark.parametrize("error", [np.nan, 1e-3])
def test_a_fault_that_cannot_be_located_is_wrong_in_a_stretch(error, tmp_path):
    sample = deep.encoder(2)
    name = deep.middle(sample, "MatMul")
    with deep.injected(only_untouched(planted.fault_at(sample, name, planted.ALWAYS, error))):
        report = verified(sample, tmp_path, deep.inputs_of(sample))
    assert report.status == 1
    assert name in deep.named(report)
    assert [finding.located for finding in findings(report)] == [False]


def test_a_nan_of_the_untouched_file_is_seen_past_an_unknown_node(tmp_path):
    sample = deep.residual_net(1)
    last = sample.graph.output[0]
    unknown = helper.make_node("Trilu", [last.name], ["y"], domain="com.microsoft")
    sample.graph.node.extend([unknown, helper.make_node("Neg", ["y"], ["z"])])
    sample.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    last.name = "z"
    fault = planted.fault_at(sample, sample.graph.node[-3].name, planted.ALWAYS, np.nan)
    with deep.injected(only_untouched(fault)):
        assert verified(sample, tmp_path, deep.inputs_of(sample), min_coverage=0).status == 1


def test_a_longer_window_overrules_no_finding(tmp_path):
    """The error is far past the bound of its own window, and within that of two windows."""
    n = deep.Net()
    wide = n("MatMul", n("MatMul", "x", n.matrix(512, 512, terms=512)), n.matrix(512, 2, terms=512))
    sample = n.model({"x": (TensorProto.FLOAT, [32, 512])}, n("Neg", n("MatMul", wide, np.eye(2))))
    name = sample.graph.node[2].name
    with deep.injected(planted.fault_at(sample, name, planted.FUSED, 5e-5)):
        report = verified(sample, tmp_path, deep.inputs_of(sample))
    assert report.status == 1
    assert name in deep.named(report)


@pytest.fixture
def plant(monkeypatch, tmp_path):
    def with_fault(fault, at=0):
        real, wrapper = (
            backends()["onnxruntime"],
            Path(deep.__file__).with_name("planted_wrapper.py"),
        )
        environ = {
            "PLANTED": fault,
            "PLANTED_AT": str(at),
            "PLANTED_COUNT": str(tmp_path / "count"),
        }
        faulty = dataclasses.replace(real, wrappers=(wrapper,), environ={**real.environ, **environ})
        monkeypatch.setitem(backends(), "onnxruntime", faulty)

    return with_fault


def two_products():
    nodes = [node("MatMul", "x w", "a"), node("Tanh", "a", "b"), node("MatMul", "b w", "y")]
    return model(nodes, {"x": ("n", 4)}, {"w": np.arange(16, dtype="f").reshape(4, 4) / 9})


@pytest.mark.parametrize("command", [opparity.verify, opparity.check])
@pytest.mark.parametrize("at", [2, 3, 4])
def test_a_crash_that_does_not_repeat_is_a_finding(command, at, plant, tmp_path):
    """The first build is the probe of the opset."""
    onnx.save(two_products(), tmp_path / "model.onnx")
    plant("dying", at)
    report = command(tmp_path / "model.onnx", input={"x": (2, 4)}, backend="onnxruntime")
    assert (tmp_path / "count").stat().st_size >= at
    assert report.status == 1
    assert any("SIGSEGV" in row.reason for row in report.layers if row.status == "fails")


def test_dynamic_runs_both_shapes_through_one_build(plant, tmp_path):
    assert verified(two_products(), tmp_path, input={"x": (2, 4)}, dynamic=True).status == 0
    plant("stale")
    assert verified(two_products(), tmp_path, input={"x": (2, 4)}).status == 0
    assert verified(two_products(), tmp_path, input={"x": (2, 4)}, dynamic=True).status == 1


def test_check_sees_a_fused_softmax_in_a_block(tmp_path):
    def spoil(graph):
        for name in [each.output[0] for each in graph.node if each.op_type == "Softmax"]:
            next(each for each in graph.node if each.output[0] == name).name = name
            planted.Fault(name, None, planted.FUSED, 1e-3)(graph)

    onnx.save(deep.encoder(1), tmp_path / "model.onnx")
    with deep.injected(spoil):
        report = opparity.check(
            tmp_path / "model.onnx", input={"ids": (1, 12)}, backend="onnxruntime"
        )
    assert "Softmax" in {row.type for row in report.layers if row.status == "wrong"}


def test_attention_in_float16_is_judged_in_place_despite_the_lowest_mask(tmp_path):
    sample = planted.in_float16(deep.encoder(1))
    (mask,) = (t for t in sample.graph.initializer if onnx.numpy_helper.to_array(t).min() == -1e4)
    mask.raw_data = np.finfo("f2").min.tobytes()
    report = verified(sample, tmp_path, deep.inputs_of(sample))
    assert (report.status, [row.name for row in report.layers if "by itself" in row.reason]) == (
        0,
        [],
    )
    (name,) = (each.name for each in sample.graph.node if each.op_type == "Softmax")
    with deep.injected(planted.fault_at(sample, name, planted.FUSED, 3e-2)):
        assert name in deep.named(verified(sample, tmp_path, deep.inputs_of(sample)))


@pytest.mark.parametrize("way", [planted.ALWAYS, planted.FUSED])
def test_a_known_fault_of_a_graph_excuses_no_nan_of_another_step(way):
    def spoil(graph):
        for each in [each for each in graph.node if each.op_type == "Tanh"]:
            each.name = "tanh"
            planted.Fault("tanh", None, way, np.nan)(graph)

    g = Sketch()
    pooled = g.input(4, 4).then(Permute((1, 0))).then(Matmul(), g.weight(4))
    case = g.case(-pooled.then(Tanh()))
    with Runner() as runner:
        (honest,) = runner.run(case, ["onnxruntime"])
        with deep.injected(spoil):
            (spoilt,) = runner.run(case, ["onnxruntime"])
    assert (honest.verdict, honest.known) == ("mismatch", True)
    assert (spoilt.verdict, spoilt.known) == ("mismatch", False)


def spoiling(name, change, outputs=None):
    """Changes an output in the replies to the user's file, if that has so many outputs."""
    run = Runtime.run

    def spoilt(runtime, program, **settings):
        reply = run(runtime, program, **settings)
        graph = onnx.ModelProto.FromString(program.constants["model"].tobytes()).graph
        names = [each.name for each in graph.output]
        if graph.name != "deep" or outputs not in (None, len(names)):
            return reply
        runs = [zip(names, each, strict=True) for each in reply.runs]
        runs = [[change(y) if key == name else y for key, y in each] for each in runs]
        return dataclasses.replace(reply, runs=runs)

    return mock.patch.object(Runtime, "run", spoilt)


def test_a_layer_after_an_undefined_element_is_not_right(tmp_path):
    nodes = [node("Log", "x", "l"), node("Softmax", "l", "s"), node("Neg", "s", "y")]
    x = np.arange(16, dtype="f").reshape(4, 4)
    assert verified(model(nodes, {"x": (4, 4)}), tmp_path, {"x": x}).status == 4


@pytest.mark.parametrize("name", ["image", "w0", "extents"])
def test_an_output_that_no_layer_computes_is_judged(name, tmp_path):
    sample = deep.residual_net(1)
    sample.graph.node.append(node("Shape", "image", "extents"))
    sample.graph.output.append(onnx.ValueInfoProto(name=name))
    report = verified(sample, tmp_path, deep.inputs_of(sample))
    assert (report.status, report.outputs[1].error) == (0, 0)
    with spoiling(name, lambda y: y + 1):
        assert verified(sample, tmp_path, deep.inputs_of(sample)).status == 1


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (1.01, 4), (2, 1), (np.nan, 1)])
def test_a_baseline_excuses_no_new_fault_after_its_wrong_layer(factor, status, tmp_path):
    sample = deep.residual_net(2)
    inputs, last = deep.inputs_of(sample), sample.graph.output[0].name
    with deep.injected(deep.scaled_weight(deep.middle(sample, "Conv"), 1e-3)):
        assert verified(sample, tmp_path, inputs, report=tmp_path / "old").status == 1
        with spoiling(last, lambda y: y * np.float32(factor), outputs=1):
            assert verified(sample, tmp_path, inputs, baseline=tmp_path / "old").status == status


def test_a_model_of_unknown_nodes_alone_is_too_little_judged(tmp_path):
    sample = model([node("Unique", "x", "y")], {"x": (4,)})
    assert verified(sample, tmp_path).status == 4
