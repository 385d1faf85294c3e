"""`verify` on ONNX files: unknown and random nodes, external data, and bad input."""

import dataclasses
import pickle
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import model, node, ones

from opparity.harness.basics.errors import BadInput
from opparity.harness.report import outcomes
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying import verify

on_onnxruntime = pytest.mark.runtime("onnxruntime")
WEIGHT = np.arange(-8, 8, dtype=np.float32).reshape(4, 4) / 7


def saved(folder, sample):
    (folder / "model.onnx").write_bytes(sample.SerializeToString())
    return folder / "model.onnx"


def statuses(path, **options):
    report = verify(path, backends=["onnxruntime"], **options)
    return {row.type: row.status for row in report.layers}


def dense():
    return model(
        [node("MatMul", "x w", "h"), node("Relu", "h", "y")], {"x": ("n", 4)}, {"w": WEIGHT}
    )


def lookup():
    sample = model(
        [node("Gather", "w ids", "h"), node("Add", "h x", "y")], {"x": (3, 4)}, {"w": WEIGHT}
    )
    sample.graph.input.append(helper.make_tensor_value_info("ids", TensorProto.INT64, (3,)))
    return sample


def with_external_data(folder, location="weights.data", **more):
    sample = dense()
    (tensor,) = sample.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "length": WEIGHT.nbytes, **more}.items():
        tensor.external_data.add(key=key, value=str(value))
    return saved(folder, sample)


@on_onnxruntime
def test_the_rest_is_judged_around_unknown_and_random_nodes(tmp_path):
    nodes = [
        node("Tanh", "x", "a"),
        node("Trilu", "a", "b", domain="com.microsoft"),
        node("RandomNormalLike", "b", "noise"),
        node("Greater", "b noise", "chosen"),
        node("NonZero", "chosen", "places"),
        node("Transpose", "places", "rows"),
        node("GatherND", "b rows", "y"),
    ]
    sample = model(nodes, {"x": (5, 4)})
    sample.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    gated = partial(dataclasses.replace, min_coverage=99)
    report = verify(saved(tmp_path, sample), backends=["onnxruntime"], gated=gated)
    untested = {row.type for row in report.layers if row.status != "right"}
    assert untested == {"Trilu", "RandomNormalLike"}
    assert any("Random by definition" in note and "noise" in note for note in report.notes)
    assert outcomes.status(report) == 4


@on_onnxruntime
def test_a_layer_whose_bound_is_too_wide_is_not_right(tmp_path):
    """On these values, all that the product gives is what rounding leaves."""
    path = saved(tmp_path, model([node("MatMul", "x w", "y")], {"x": (1, 4)}, {"w": ones(4, 4)}))
    x = np.array([[3e8, -3e8, 1e8, -1e8]], np.float32)
    assert statuses(path, inputs={"x": x}) == {"MatMul": "untested"}


@on_onnxruntime
def test_constants_that_the_runtime_computes_raise_no_alarm(tmp_path):
    nodes = [node("Exp", "w", "e"), node("Sin", "e", "table"), node("Mul", "x table", "y")]
    path = saved(tmp_path, model(nodes, {"x": (4, 4)}, {"w": 9 * WEIGHT}))
    assert statuses(path) == {"Exp": "right", "Sin": "right", "Mul": "right"}


@on_onnxruntime
def test_a_refusal_is_put_down_to_its_layer(tmp_path):
    nodes = [node("Relu", "x", "a"), node("LRN", "a", "b", size=2), node("Tanh", "b", "y")]
    path = saved(tmp_path, model(nodes, {"x": (1, 3, 2, 2)}))
    assert statuses(path) == {"Relu": "untested", "LRN": "fails", "Tanh": "untested"}


@pytest.mark.runtime("onnxruntime", "openvino")
def test_a_runtime_that_dies_costs_only_its_own_answer(tmp_path):
    settings = Settings(pythons={"onnxruntime": "/bin/false"})
    report = verify(saved(tmp_path, lookup()), None, None, ["onnxruntime", "openvino"], settings)
    found = {(row.backend, row.status) for row in report.layers}
    assert found == {("onnxruntime", "untested"), ("openvino", "right")}


@pytest.mark.runtime("onnxruntime", "openvino")
def test_another_precision_needs_the_runtime_to_have_an_option_for_it(tmp_path):
    settings, path = Settings(precisions=("bfloat16",)), saved(tmp_path, dense())
    report = verify(path, None, {"x": (8, 4)}, ["onnxruntime", "openvino"], settings)
    if any("cannot compute in bfloat16" in row.reason for row in report.layers):
        pytest.skip("OpenVINO has no bfloat16 on this processor")
    found = {(row.backend, row.status) for row in report.layers}
    assert found == {("onnxruntime", "untested"), ("openvino", "right")}


@pytest.mark.runtime("openvino")
def test_a_precision_that_the_processor_lacks_leaves_the_layers_untested(tmp_path):
    settings = Settings(precisions=("bfloat16",), isa="avx2")
    report = verify(saved(tmp_path, dense()), None, {"x": (8, 4)}, ["openvino"], settings)
    assert {row.status for row in report.layers} == {"untested"}
    assert all("cannot compute in bfloat16" in row.reason for row in report.layers)


@on_onnxruntime
def test_external_data_is_read(tmp_path):
    (tmp_path / "weights.data").write_bytes(bytes(8) + WEIGHT.tobytes())
    report = verify(
        with_external_data(tmp_path, offset=8), None, {"x": ones(1, 4)}, ["onnxruntime"]
    )
    assert {row.status for row in report.layers} == {"right"}
    assert report.outputs[0].size == pytest.approx(WEIGHT.sum(0).max(), rel=0.01)


@pytest.mark.parametrize("location", ["../weights.data", "{outside}", "link"])
def test_external_data_outside_the_folder_is_not_read(location, tmp_path):
    outside, folder = tmp_path / "weights.data", tmp_path / "model"
    outside.write_bytes(WEIGHT.tobytes())
    folder.mkdir()
    (folder / "link").symlink_to(outside)
    with pytest.raises(BadInput, match="outside the model's folder"):
        verify(with_external_data(folder, location.format(outside=outside)), None, {"x": (1, 4)})


def test_external_data_that_is_missing_or_cut_off(tmp_path):
    with pytest.raises(BadInput, match=r"is missing: there is no file .*weights\.data"):
        verify(with_external_data(tmp_path))
    (tmp_path / "weights.data").write_bytes(WEIGHT.tobytes()[:-4])
    with pytest.raises(BadInput, match="truncated"):
        verify(with_external_data(tmp_path))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": ones(3, 4)}, "the input ids is missing"),
        ({"x": ones(3, 4), "idx": [0, 1, 2]}, "no input is named idx; the inputs are: x, ids"),
        ({"x": ones(4, 3), "ids": [0, 1, 2]}, r"x has the shape \[4, 3\], and the model takes"),
        ({"x": ones(3, 4), "ids": [0, 1, 4]}, "ids holds the index 4"),
        ({"x": ones(3, 4), "ids": [0, 1, 0.5]}, "ids holds float64, and the model takes int64"),
        ({"x": np.array([None]), "ids": [0, 1, 2]}, "pickle, which is never loaded"),
    ],
)
def test_a_bad_input_is_named(arrays, message, tmp_path):
    np.savez(tmp_path / "inputs.npz", **arrays)
    with pytest.raises(BadInput, match=message):
        verify(saved(tmp_path, lookup()), inputs=tmp_path / "inputs.npz")


def test_bad_files_are_named(tmp_path):
    path, inputs = saved(tmp_path, dense()), tmp_path / "inputs.npz"
    with pytest.raises(BadInput, match=r"x has open axes.*--input x=1x4"):
        verify(path)
    with pytest.raises(BadInput, match="caffe does not read this format"):
        verify(path, backends=["caffe"])
    with pytest.raises(BadInput, match="holds its weights"):
        verify(path, path)
    np.savez(inputs, x=ones(1, 4))
    inputs.write_bytes(inputs.read_bytes()[:-40])
    with pytest.raises(BadInput, match=r"inputs\.npz: the file is truncated"):
        verify(path, inputs=inputs)
    inputs.write_bytes(pickle.dumps({"x": 1}))
    with pytest.raises(BadInput, match="a pickle, which is never loaded"):
        verify(path, inputs=inputs)
    path.write_bytes(onnx.load(path).SerializeToString()[:-30])
    with pytest.raises(BadInput, match="truncated"):
        verify(path)


@pytest.mark.parametrize(
    "backend", [pytest.param(x, marks=pytest.mark.runtime(x)) for x in ("onnxruntime", "openvino")]
)
def test_a_custom_operator_makes_no_other_layer_fail(backend, tmp_path):
    sample = model([node("Relu", "x", "h"), node("Mine", "h", "y", domain="my")], {"x": (2, 3)})
    sample.opset_import.append(helper.make_opsetid("my", 1))
    report = verify(saved(tmp_path, sample), backends=[backend])
    assert [row.status for row in report.layers] == ["right", "untested"]
    assert "judged only by itself" in report.layers[0].reason
    assert outcomes.status(report) == 4


@on_onnxruntime
def test_a_model_that_loads_and_stops_at_an_untested_layer_fails(tmp_path):
    sample = model(
        [node("Relu", "x", "h"), node("Gather", "h at", "y")], {"x": (2, 3)}, {"at": [7]}
    )
    assert outcomes.status(verify(saved(tmp_path, sample), backends=["onnxruntime"])) == 1
