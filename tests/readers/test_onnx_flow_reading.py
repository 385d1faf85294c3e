"""Subgraphs without a runtime: what `check` reads in them, and what the oracle makes of them."""

import flow_models as flow
import numpy as np
import pytest
from flow_models import graph, node, saved
from node_tests import named, node_tests
from onnx_models import document_of

from opparity.harness.readers.document import Document
from opparity.harness.verifying.onnx_file import OnnxFile
from opparity.harness.verifying.windows import Windows


def shapes(document):
    return {case.origins[0].name: case.outputs[0].shape for case in document.cases}


def untested(document):
    return {node.name: node.reason for node in document.skipped if node.computes}


def test_the_layers_of_all_branches_are_cases(tmp_path):
    document = document_of(flow.branching()[0], tmp_path)
    activations = [case.op.name for case in document.cases if case.origins[0].name[-2:] == "/a"]
    assert activations == ["tanh", "erf", "relu"] and not untested(document)
    assert shapes(document)["y"] == (3, 8) and not document.cases[-1].assumed


@pytest.mark.parametrize(
    ("make", "stacked", "assumed"),
    [
        (flow.scan, (2, 8, 4), ()),
        (flow.counted_loop, (1, 2, 8), ("Loop (node 1) runs once",)),
    ],
)
def test_a_body_is_read_once_and_its_results_have_shapes(make, stacked, assumed, tmp_path):
    model, _ = make()
    model.graph.node.append(node("Abs", "all", "y"))
    document = document_of(model, tmp_path)
    assert shapes(document)["last/body/p"] == (2, 8) and not untested(document)
    assert (shapes(document)["y"], document.cases[-1].assumed) == (stacked, assumed)


def test_input_gives_the_shape_after_a_loop(tmp_path):
    assert shapes(document_of(flow.growing_loop()[0], tmp_path, all=(9, 8)))["y"] == (9, 8)


@pytest.mark.parametrize("is_fed", [True, False])
def test_a_branch_for_other_shapes_is_not_invalid(is_fed, tmp_path):
    other = graph([node("Add", "x three", "t")], "", "t", three=flow.floats(3))
    nodes = [node("If", "odd", "y", then_branch=other, else_branch=flow.dense("x", "Erf", "t"))]
    flag = {"odd": False}
    given = {"x": flow.floats(2, 8)} | (flag if is_fed else {})
    document = document_of(flow.sample(nodes, given, "y", **{} if is_fed else flag)[0], tmp_path)
    assert len(document.cases) == 3 and not any(case.invalid for case in document.cases)
    assert list(untested(document)) == ["y/then_branch/t"] * is_fed


def test_the_oracle_passes_onnx_s_node_tests_of_control_flow(tmp_path):
    tests = [t for t in node_tests() if t.model.graph.node[0].op_type in ("If", "Loop", "Scan")]
    assert len(tests) >= 6
    for test in tests:
        (inputs, outputs), document = test.data_sets[0], Document(saved(test.model, tmp_path))
        model = OnnxFile(document, named(test.model.graph.input, inputs), 0, lambda _: ())
        rights = Windows(model).end_to_end()
        assert not untested(document), test.name
        for (_, value), theirs in zip(model.outputs, outputs, strict=True):
            ours = rights[value].value if value in rights else model.copied(value)
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, err_msg=test.name)
            assert ours.shape == theirs.shape
