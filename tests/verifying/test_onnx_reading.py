"""Valid ONNX files raise no alarm, and those that a runtime cannot load are never right."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import document_of, model, node, ones

from opparity.harness.commands.options.documents import input_shape
from opparity.harness.readers.derive import derive
from opparity.harness.readers.limits import Limits
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying import verify
from opparity.harness.verifying.loading import refusals

FILES = Path(__file__).parent / "onnx_faults"
on_onnxruntime = pytest.mark.runtime("onnxruntime")


def verified(path, inputs=None):
    inputs = inputs or next(path.parent.glob(f"{path.stem}.npz"), None)
    return verify(path, inputs=inputs, backends=["onnxruntime"])


def statuses(report):
    return [(row.type, row.status) for row in report.layers]


def saved(sample, folder):
    onnx.save(sample, folder / "model.onnx")
    return folder / "model.onnx"


@on_onnxruntime
@pytest.mark.parametrize(
    ("name", "types", "largest"),
    [
        ("nms", ["NonMaxSuppression"], 2),
        ("lp-norm-tiny", ["LpNormalization"], 0.8),
        ("gather-negative", ["Gather"], 1.3),
        ("ext_nolen", ["Gemm"], 4.4),
        ("input-with-default", ["Add"], 3.1),
        ("constant-exp", ["Exp", "Add"], 3.3),
    ],
)
def test_a_right_runtime_is_right(name, types, largest):
    report = verified(FILES / f"{name}.onnx")
    assert statuses(report) == [(each, "right") for each in types]
    assert report.outputs[0].size == pytest.approx(largest)
    assert report.outputs[0].error < 1e-6


@on_onnxruntime
def test_a_fractional_power_of_an_integer_is_left_open():
    report = verified(FILES / "integer-pow.onnx")
    assert statuses(report) == [("Pow", "untested")]
    assert "is rounded" in report.layers[0].reason
    assert report.outputs[0].error is None


def detector():
    sample = onnx.load(FILES / "nms.onnx")
    sample.graph.node.extend([node("Cast", "y", "f", to=1), node("Exp", "f", "e")])
    sample.graph.output.append(helper.make_tensor_value_info("e", TensorProto.FLOAT, None))
    return sample


@on_onnxruntime
def test_later_layers_read_only_the_boxes_that_are_kept(tmp_path):
    report = verified(saved(detector(), tmp_path), FILES / "nms.npz")
    assert {row.status for row in report.layers} == {"right"}
    assert report.outputs[0].error == 0
    assert sorted(case.outputs[0].shape for case in report.cases) == [(2, 3), (2, 3), (3, 3)]


@on_onnxruntime
def test_check_gives_the_runtime_a_suppression_and_no_other_node(tmp_path):
    cases = derive([saved(detector(), tmp_path)], with_chains=True).cases
    assert [len(case.chains[0]) for case in cases if case.chains] == [2]
    with Runner(Settings(as_written=True)) as runner:
        assert runner.runtime("onnxruntime").dialect.written(cases[0])
        assert runner.run(cases[0], ["onnxruntime"])[0].verdict == "pass"


@on_onnxruntime
def test_a_computed_index_may_be_negative(tmp_path):
    nodes = [node("ArgMax", "x", "i"), node("Neg", "i", "back"), node("Gather", "w back", "y")]
    sample = model(nodes, {"x": [5, 6]}, {"w": np.arange(10, dtype=np.float32).reshape(5, 2)})
    assert {row.status for row in verified(saved(sample, tmp_path)).layers} == {"right"}


@on_onnxruntime
def test_a_wide_shift_and_an_old_negative_index_are_no_bad_input(tmp_path):
    shift = model([node("BitShift", "x by", "y", direction="LEFT")], {"x": [1], "by": [1]})
    for value in (*shift.graph.input, *shift.graph.output):
        value.type.tensor_type.elem_type = TensorProto.UINT8
    assert verified(saved(shift, tmp_path), {"x": [1], "by": [9]}).layers[0].status != "wrong"
    old = onnx.load(FILES / "gather-negative.onnx")
    old.opset_import[0].version = 9
    report = verified(saved(old, tmp_path), FILES / "gather-negative.npz")
    assert statuses(report) == [("Gather", "right")]


@on_onnxruntime
def test_buckets_that_a_model_works_out_cost_the_later_layers_nothing(tmp_path):
    """As T5 does. The logarithm of e is 1 only up to rounding, so the index is in doubt."""
    nodes = [node("Log", "places", "l"), node("Cast", "l", "i", to=7), node("Gather", "w i", "b")]
    nodes += [node("Add", "x b", "a"), node("Tanh", "a", "y")]
    constants = {"places": np.float32([1, np.e, 4]), "w": np.float32([1, 2, 3])}
    path = saved(model(nodes, {"x": [3]}, constants), tmp_path)
    assert [(row.status, row.reason) for row in verified(path).layers[3:]] == [("right", "")] * 2
    gets_no_extremes = [case.origins[0].small_integers for case in derive([path]).cases]
    assert gets_no_extremes == [True, True, True, False, False]


@on_onnxruntime
def test_gemm_does_not_read_a_c_that_counts_for_nothing(tmp_path):
    sample = model([node("Gemm", "x x c", "y", beta=0.0)], {"x": [2, 2], "c": [2]})
    report = verified(saved(sample, tmp_path), {"x": ones(2, 2), "c": np.nan * ones(2)})
    assert statuses(report) == [("Gemm", "right")]


def test_input_takes_an_empty_axis_a_scalar_and_an_input_with_a_default(tmp_path):
    assert [input_shape(text) for text in ("w=0x3", "s=")] == [("w", (0, 3)), ("s", ())]
    sample = model([node("Add", "w s", "y")], {"w": ["n", 3], "s": None}, {"s": ones()})
    (case,) = document_of(sample, tmp_path, w=(0, 3), s=()).cases
    assert [tensor.shape for tensor in case.inputs] == [(0, 3), ()]


@on_onnxruntime
def test_the_runtime_is_asked_to_load_the_whole_file(tmp_path):
    too_new = model([node("Relu", "x", "y")], {"x": [2]})
    too_new.ir_version = 60
    external = onnx.load(FILES / "ext_nolen.onnx", load_external_data=False)
    external.graph.node.insert(0, node("Constant", "", "b", value=external.graph.initializer.pop()))
    (tmp_path / "attribute.onnx").write_bytes(external.SerializeToString())
    names = ["constant-node", "opset-6", "newest-opset", "constant-exp", "ext_nolen"]
    paths = [*(FILES / f"{name}.onnx" for name in names), saved(too_new, tmp_path)]
    paths.append(tmp_path / "attribute.onnx")
    with Runner() as runner:
        found = refusals(paths, Limits(), runner, ["onnxruntime"])["onnxruntime"]
    assert list(found) == ["constant-node.onnx", "opset-6.onnx", "newest-opset.onnx", "model.onnx"]
    assert "IR version" in found["model.onnx"]
