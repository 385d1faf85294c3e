"""Files that were once misread, each with its right value. The files are model-labelled."""

import json
from pathlib import Path

import numpy as np
import pytest
from commands import opparity
from param_files import by_name, reasons

from opparity.harness.readers.derive import derive
from opparity.harness.readers.limits import Limits
from opparity.ops.operator import as_list
from opparity.ops.oracle.expected import expect

FAULTS = Path(__file__).parent / "faults"


def read(name, **shapes):
    return derive([FAULTS / name], shapes)


def right_output(name, *inputs):
    (case,) = read(name).cases
    given = {
        at: np.resize(np.array(x, float), case.inputs[at].shape) for at, x in enumerate(inputs)
    }
    return expect(case, list((given | case.op.literals()).values()))[0].value


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        (
            "view-opset11.onnx",
            ["reshape(float32[1,4,2,2], shape=(1, 16))", "softmax(float32[1,16]"],
        ),
        ("local-function.onnx", ["lrn(float32[1,4,2,2], size=3, alpha=0.0001, k=2.5)"]),
        ("layer-mid-line.prototxt", ["max_pool(float32[1,2,8,8]", "sigmoid(float32[1,2,4,4])"]),
        ("infinite-field.prototxt", ["relu(float32[1,2,4,4])", "maximum(float32[1,2,4,4]"]),
        ("unbatched-instance-norm.pnnx.param", ["instance_norm(float32[1,3,4,5]"]),
    ],
)
def test_no_layer_is_lost(name, cases):
    derived = read(name)
    assert all(str(case).startswith(text) for case, text in zip(derived.cases, cases, strict=True))
    assert not reasons(derived)


def test_shapes_pass_an_operator_that_is_a_function():
    assert str(read("greater-or-equal-opset15.onnx").cases[-1]) == "relu(float32[4,5])"


def test_data_for_training_alone_feeds_the_net():
    (case,) = read("train-only-data.prototxt", data=(2, 3, 8, 8)).cases
    assert (case.op.name, case.outputs[0].shape) == ("conv", (2, 4, 6, 6))


def test_a_start_before_the_first_element_is_clamped_to_it():
    assert right_output("slice-start-clamped.onnx", range(1, 6)).tolist() == [1]


def test_indices_count_by_columns_through_the_whole_tensor():
    (case,) = read("max-pool-indices.onnx").cases
    x = np.arange(32.0).reshape(1, 2, 4, 4)
    y, indices = as_list(case.op.reference(x, *case.op.literals().values()))
    assert y[0, :, 0].tolist() == [[5, 6, 7], [21, 22, 23]]
    assert indices[0, :, 0].tolist() == [[5, 9, 13], [21, 25, 29]]


@pytest.mark.parametrize(
    ("name", "words"), [("pool-opset17.onnx", "opset 22"), ("conv-same-negative.onnx", "negative")]
)
def test_a_result_that_the_standard_leaves_open_says_so(name, words):
    origins = [origin for case in read(name).cases for origin in case.origins]
    assert origins
    assert all(words in origin.unspecified for origin in origins)


@pytest.mark.parametrize(
    ("name", "words"),
    [("misspelt-field.prototxt", "no field strides"), ("pad-h-alone.prototxt", "pad_h and pad_w")],
)
def test_what_caffe_refuses_is_invalid(name, words):
    derived = read(name)
    (node,) = derived.skipped
    assert node.invalid and words in node.reason and not derived.cases


def test_octal_escapes_are_the_bytes_of_a_name():
    assert list(by_name(read("escaped-name.prototxt"))) == ["模"]


def test_a_fused_activation_is_part_of_the_layer():
    y = right_output("fused-activation.ncnn.param", 1, 0, [-4, -1, 1, 4])
    assert y[0, :, 0, 0] == pytest.approx([0, -1 / 3, 2 / 3, 4], abs=1e-5)


def test_one_bias_serves_a_whole_matrix():
    y = right_output("bias-2d.ncnn.param", range(12), 100)
    assert y.ravel().tolist() == list(range(100, 112))


def test_a_pool_of_power_one_sums_signed_values():
    assert right_output("lp-pool-1.pnnx.param", [1, -3, -2, -4]).tolist() == [[[-2, -6]]]


def test_a_dump_from_before_types_gives_reasons():
    derived = read("early-stage.ir")
    assert not derived.cases
    assert [node.line for node in derived.skipped] == [10, 12, 14]
    (relu,) = (node for node in derived.skipped if node.computes)
    assert relu.follows == 4 and "--input x=" in relu.reason
    assert [str(case) for case in read("early-stage.ir", x=(2, 3)).cases] == ["relu(float32[2,3])"]


@pytest.mark.parametrize(
    ("name", "option"),
    [("huge-pad.prototxt", "--max-memory-mb"), ("big-pool-kernel.prototxt", "--max-work")],
)
def test_a_costly_layer_is_refused_by_the_name_of_a_limit(name, option):
    assert option in Limits().refusal(*read(name).cases)


def on(backend, name, statuses, *options):
    return pytest.param(
        backend, name, statuses, options, marks=pytest.mark.runtime(backend), id=name
    )


@pytest.mark.parametrize(
    ("backend", "name", "statuses", "options"),
    [
        on("caffe", "one-big-layer.prototxt", ["right", "untested"], "--op=relu"),
        on("caffe", "misspelt-field.prototxt", ["fails"]),
        on("ncnn", "fused-activation.ncnn.param", ["right"]),
        on("ncnn", "instance-norm-2d.ncnn.param", ["wrong"]),
        on("ncnn", "bias-2d.ncnn.param", ["right"]),
        on("ncnn", "bilinear-from-1x1.ncnn.param", ["right"]),
        on("onnxruntime", "max-pool-indices.onnx", ["right"]),
        on("onnxruntime", "conv-same-negative.onnx", ["untested"]),
        on("torch", "lp-pool-1.pnnx.param", ["right"]),
    ],
)
def test_the_answer_of_check(backend, name, statuses, options, tmp_path):
    command = ["check", FAULTS / name, "--backend", backend, "-n1", "--report", tmp_path]
    done = opparity(*command, *options)
    rows = json.loads((tmp_path / "report.json").read_text())["layers"]
    assert [row["status"] for row in rows] == statuses
    is_faulty = {"wrong", "fails"} & set(statuses)
    assert done.returncode == (1 if is_faulty else 4 if "untested" in statuses else 0)
