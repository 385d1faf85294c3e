"""What a node is read as, against ONNX's own evaluator and against values worked out by hand."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from onnx_models import document_of, lowered, model, model_of, node, ones

from opparity.harness.dialects.onnx import DIALECT
from opparity.ops.oracle.expected import expect, make_data

IMAGE = [2, 3, 4, 5]
CHANNELS = dict.fromkeys("sbmv", (3,))
WINDOW = {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [0, 1, 1, 0]}


def sample(written, inputs, constants=None, opset=22):
    """A model that returns every output of its one node."""
    return model([written], inputs, constants, opset, dict.fromkeys(filter(None, written.output)))


def floats(*values):
    return np.array(values, np.float32)


SAMPLES = {
    "gemm-scaled": sample(
        node("Gemm", "a b c", "y", alpha=0.5, beta=-2.0, transA=1),
        {"a": [3, 2], "b": [3, 4], "c": [2, 1]},
    ),
    "sum-broadcast": sample(node("Sum", "a b c", "y"), {"a": [2, 1], "b": [3], "c": [2, 3]}),
    "min-of-three": sample(node("Min", "a b c", "y"), dict.fromkeys("abc", (5,))),
    "max-of-one": sample(node("Max", "x", "y"), {"x": [5]}),
    "prelu-last-axis": sample(node("PRelu", "x s", "y"), {"x": IMAGE, "s": [5]}),
    "selu": sample(node("Selu", "x", "y", alpha=2.0, gamma=3.0), {"x": [9]}),
    "shrink": sample(node("Shrink", "x", "y", bias=1.5, lambd=0.25), {"x": [40]}),
    "clip-computed": sample(node("Clip", "x a b", "y"), {"x": [9], "a": [], "b": []}),
    "clip-crossed": sample(node("Clip", "x a b", "y"), {"x": [9]}, {"a": ones(), "b": -ones()}),
    "dropout-mask": sample(node("Dropout", "x", "y mask"), {"x": [9]}),
    "layer-norm-statistics": sample(
        node("LayerNormalization", "x s b", "y mean inverse", axis=2),
        {"x": IMAGE, "s": [4, 5], "b": [4, 5]},
    ),
    "layer-norm-broadcast": sample(
        node("LayerNormalization", "x s b", "y", axis=2), {"x": IMAGE, "s": [5], "b": [4, 1]}
    ),
    "batch-norm-running": sample(
        node("BatchNormalization", "x s b m v", "y mean variance", training_mode=1, momentum=0.75),
        {"x": IMAGE, **CHANNELS},
    ),
    "indices": sample(node("MaxPool", "x", "y i", **WINDOW), {"x": IMAGE}),
    "indices-by-column": sample(
        node("MaxPool", "x", "y i", **WINDOW, storage_order=1), {"x": IMAGE}
    ),
    "gather-inner": sample(node("Gather", "x i", "y", axis=2), {"x": IMAGE}, {"i": [[3, 0, 0]]}),
    "gather-bytes": sample(node("Gather", "t i", "y"), {"i": [4]}, {"t": np.ones((5, 3), "uint8")}),
    "gather-run": sample(node("Gather", "x i", "y", axis=-1), {"x": IMAGE}, {"i": [0, 2, -1]}),
    "pad-negative": sample(node("Pad", "x p", "y"), {"x": [4, 5]}, {"p": [-1, 2, 1, -2]}),
    "concat-empty": sample(node("Concat", "e x", "y", axis=0), {"x": [4]}, {"e": ones(0)}),
    "reduce-nothing": sample(node("ReduceL1", "x", "y", noop_with_empty_axes=1), {"x": [4]}),
    "resize-channels-last": sample(
        node("Resize", "x r s", "y", mode="linear"),
        {"x": IMAGE},
        {"r": ones(0), "s": floats(1, 2, 2, 1)},
    ),
    "conv-transpose-longer": sample(
        node("ConvTranspose", "x w", "y", strides=[3], output_shape=[9], pads=[0, 0]),
        {"x": [1, 1, 3], "w": [1, 2, 2]},
    ),
}
SAMPLES["layer-norm-last-output"] = sample(
    node("LayerNormalization", "x s", "y", axis=-1), {"x": [2, 5], "s": [5]}
)
SAMPLES["layer-norm-last-output"].graph.node[0].output.extend(["", "inverse"])
SAMPLES["layer-norm-last-output"].graph.output.add(name="inverse")
SAMPLES["weighted-loss"] = sample(
    node("SoftmaxCrossEntropyLoss", "x t w", "y logs"), {"x": [4, 3], "t": [4], "w": [3]}
)
SAMPLES["weighted-loss"].graph.input[1].type.tensor_type.elem_type = TensorProto.INT64
SAMPLES["gather-bytes"].graph.input[0].type.tensor_type.elem_type = TensorProto.INT64


@pytest.mark.parametrize("name", SAMPLES)
def test_the_oracle_gives_every_output_that_the_written_node_does(name, tmp_path):
    (case,) = document_of(SAMPLES[name], tmp_path).cases
    assert not case.origins[0].unspecified
    assert len(case.outputs) == len(SAMPLES[name].graph.output)
    program = lowered(case, *DIALECT.written(case))
    (replayed,) = model_of(program).graph.node
    assert replayed.attribute == SAMPLES[name].graph.node[0].attribute
    theirs = ReferenceEvaluator(model_of(program)).run(None, dict(program.feeds))
    for ours, right in zip(expect(case, make_data(case, "normal", 0)), theirs, strict=True):
        assert ours.value.shape == right.shape
        np.testing.assert_allclose(ours.value, right, 1e-4, 1e-5)


def test_indices_are_judged_exactly(tmp_path):
    (case,) = document_of(SAMPLES["indices"], tmp_path).cases
    _, indices = expect(case, make_data(case, "normal", 0))
    assert not np.any(indices.bound)


def test_an_output_that_nothing_reads_is_named(tmp_path):
    (case,) = document_of(model([node("Dropout", "x", "y mask")], {"x": [3]}), tmp_path).cases
    assert case.op.name == "dropout"
    assert case.assumed == ("the output mask is not judged, since nothing reads it",)


def test_a_layer_with_an_output_that_cannot_be_judged_is_untested(tmp_path):
    written = node("BatchNormalization", "x s b m v", "y m1 v1 m2 v2")
    document = document_of(sample(written, {"x": IMAGE, **CHANNELS}, opset=9), tmp_path)
    assert [each.reason for each in document.skipped] == ["opparity cannot judge its output mean"]


def conv(extent, auto_pad):
    written = node("Conv", "x w", "y", strides=[4], auto_pad=auto_pad)
    return sample(written, {"x": [1, 1, extent], "w": [1, 1, 1]})


def pool(extent, opset, **attributes):
    written = node("MaxPool", "x", "y", kernel_shape=[2], strides=[2], ceil_mode=1, **attributes)
    return sample(written, {"x": [1, 1, extent]}, opset=opset)


def transposed(length, opset):
    written = node("ConvTranspose", "x w", "y", strides=[3], output_shape=[length])
    return sample(written, {"x": [1, 1, 3], "w": [1, 1, 3]}, opset=opset)


def resize(scale, opset, **attributes):
    written = node("Resize", "x r s" if opset > 10 else "x s", "y", mode="linear", **attributes)
    return sample(written, {"x": [1, 1, 4]}, {"r": ones(0), "s": floats(1, 1, scale)}, opset)


ALIGNED = {"coordinate_transformation_mode": "align_corners"}


@pytest.mark.parametrize(
    ("left_open", "settled"),
    [
        (conv(7, "SAME_UPPER"), conv(6, "SAME_UPPER")),
        (conv(6, "SAME_LOWER"), conv(5, "SAME_LOWER")),
        (pool(5, 21, pads=[1, 1]), pool(5, 22, pads=[1, 1])),
        (pool(5, 22, auto_pad="VALID"), pool(4, 22, auto_pad="VALID")),
        (transposed(8, 10), transposed(8, 11)),
        (transposed(11, 22), transposed(10, 22)),
        (resize(0.5, 10), resize(0.5, 11)),
        (resize(0.6, 13, **ALIGNED), resize(0.5, 13, **ALIGNED)),
        tuple(sample(node("Dropout", "x", "y m"), {"x": [3]}, opset=opset) for opset in (10, 12)),
    ],
)
def test_only_what_the_standard_leaves_open_is_unspecified(left_open, settled, tmp_path):
    assert document_of(left_open, tmp_path).cases[0].origins[0].unspecified
    assert not document_of(settled, tmp_path).cases[0].origins[0].unspecified
