"""Nodes that are read through their function bodies, and settings that decide how one is read."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import document_of, model, node

from opparity.ops.indexing.gather import Gather


def read(folder, kind, inputs, constants=None, opset=23, **attributes):
    names = " ".join([*inputs, *(constants or {})])
    return document_of(
        model([node(kind, names, "y", **attributes)], inputs, constants, opset), folder
    )


def test_a_function_body_becomes_the_graph_of_one_layer(tmp_path):
    (case,) = read(tmp_path, "Mish", {"x": (2, 3)}).cases
    assert case.op.keywords() == ["softplus", "tanh", "mul"]
    assert '"type":"Mish"' in case.origins[0].written


def test_a_body_gets_the_defaults_and_the_opset_of_its_node(tmp_path):
    for opset in (13, 18):
        (case,) = read(
            tmp_path, "MeanVarianceNormalization", {"x": (2, 3, 4, 5)}, opset=opset
        ).cases
        assert case.op.steps[0].case.op.axes == (0, 2, 3)


def test_a_body_that_opparity_cannot_read_says_where(tmp_path):
    cropping = node("CenterCropPad", "x shape", "y")
    sample = model([cropping], {"x": (4,), "shape": (1,)}, opset=18)
    sample.graph.input[1].type.tensor_type.elem_type = TensorProto.INT64
    (skipped,) = document_of(sample, tmp_path).skipped
    assert skipped.reason.startswith("in ONNX's definition of CenterCropPad: ")


@pytest.mark.parametrize(("indices", "from_end"), [([2, 0], False), ([2, -3], True)])
def test_negative_indices_are_tried_only_if_the_model_may_have_them(tmp_path, indices, from_end):
    (case,) = read(tmp_path, "Gather", {"x": (2, 3)}, {"i": np.array(indices)}, axis=1).cases
    assert case.op == Gather(1, from_end=from_end)


@pytest.mark.parametrize(
    ("kind", "attributes", "reason"),
    [
        ("NonZero", {}, "depends on the values"),
        ("RandomUniformLike", {}, "its output is random"),
        ("SequenceConstruct", {}, "no sequences"),
        ("Einsum", {"equation": "ii->i"}, "gives a label two extents"),
    ],
)
def test_what_stays_untested_says_why(tmp_path, kind, attributes, reason):
    (skipped,) = read(tmp_path, kind, {"x": (2, 3)}, **attributes).skipped
    assert reason in skipped.reason
