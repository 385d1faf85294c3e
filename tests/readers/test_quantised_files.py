"""What the readers make of quantised models."""

import numpy as np
import onnx
import pytest
from onnx_models import document_of, lowered, model, model_of, node
from param_files import by_name, param_text, read_text, reasons
from quantised_models import dynamic, four_bits, grid, narrow_types, operator_form, qdq

from opparity.harness.dialects.onnx import DIALECT
from opparity.harness.readers.chains import chains
from opparity.harness.report.onnx_text import as_code
from opparity.harness.worker import onnx_helper
from opparity.ops.oracle.expected import expect, make_data, too_wide


@pytest.mark.parametrize("form", [qdq, operator_form, dynamic])
def test_every_node_is_a_layer_that_can_be_judged(tmp_path, form):
    document = document_of(form(), tmp_path)
    assert (document.skipped, document.warnings) == ([], [])
    for case in document.cases:
        assert too_wide(expect(case, make_data(case, "normal", 0))) < 0.05, case


@pytest.mark.parametrize(("limit", "reduced"), [(64, True), (65, False)])
def test_weights_are_tried_in_the_range_that_the_model_uses(tmp_path, limit, reduced):
    case = document_of(qdq(limit), tmp_path).cases[2]
    assert case.op.reduced == reduced
    assert (np.abs(make_data(case, "wide", 0)[0] * 1.0).max() <= 64) == reduced


@pytest.mark.parametrize(("scale", "ties"), [(0.25, "even"), (0.3, "either")])
def test_ties_are_tried_only_if_the_scale_can_give_one(tmp_path, scale, ties):
    sample = model([node("QuantizeLinear", "x s z", "y")], {"x": (4,)}, grid("", scale, 3))
    assert document_of(sample, tmp_path).cases[0].op.ties == ties


def test_each_chain_has_all_that_an_integer_kernel_takes_in(tmp_path):
    found = chains(document_of(qdq(layers=4, channels=70), tmp_path).wiring)
    assert found
    for graph in (case.op for case in found):
        makers = {step.outputs[0]: step for step in graph.steps}
        assert sum(step.case.op.name == "conv" for step in graph.steps) <= 2
        for conv in (step for step in graph.steps if step.case.op.name == "conv"):
            of_x, of_w, of_bias = (
                graph.literals()[graph.inputs.index(makers[name].inputs[1])] for name in conv.inputs
            )
            assert np.array_equal(of_x * of_w, of_bias)
            assert [s.case.op.name for s in graph.steps if conv.outputs[0] in s.inputs] == [
                "quantize"
            ]


def test_a_zero_point_for_the_weights_alone(tmp_path):
    product = node("MatMulInteger", "w w", "y")
    product.input.extend(["", "z"])
    nodes = [node("QuantizeLinear", "x s z", "w"), product]
    case = document_of(model(nodes, {"x": (2, 2)}, grid("", 1, 1)), tmp_path).cases[1]
    x, z = np.array([[1, 2], [3, 4]], np.uint8), np.uint8(1)
    assert expect(case, [x, x, case.op.literals()[2], z])[0].value.tolist() == [[4, 7], [8, 15]]


@pytest.mark.parametrize(
    ("form", "at", "nodes"),
    [
        (operator_form, 2, ["com.microsoft.QLinearAdd"]),
        (four_bits, 0, ["com.microsoft.GatherBlockQuantized"]),
        (narrow_types, 8, [".Cast", ".DequantizeLinear"]),
    ],
)
def test_a_node_is_replayed_and_reproduced_in_its_domain_and_dtypes(tmp_path, form, at, nodes):
    case = document_of(form(), tmp_path).cases[at]
    program = lowered(case, *DIALECT.written(case))
    assert [f"{n.domain}.{n.op_type}" for n in model_of(program).graph.node] == nodes
    scope = {**vars(onnx_helper), "np": np}
    exec(
        as_code(program.constants["model"], lambda x: f"np.array({x.tolist()}, '{x.dtype}')"), scope
    )
    assert scope["onnx_model"]() == program.constants["model"].tobytes()


def test_ncnn_hands_int8_from_one_layer_to_the_next(tmp_path):
    text = param_text(
        "Input x 0 1 x 0=6 1=6 2=4",
        "Convolution first 1 1 x a 0=4 1=3 6=144 8=102 9=1",
        "Convolution second 1 1 a b 0=2 1=1 6=8 8=2",
        "Quantize wrong 1 1 b c 0=3",
    )
    derived = read_text(tmp_path, text)
    first, second = (by_name(derived)[name] for name in ("first", "second"))
    assert " ".join(first.op.keywords()) == "quantize dequantize dequantize conv relu quantize"
    assert (second.inputs[0].dtype, second.outputs[0].dtype) == ("int8", "float32")
    assert reasons(derived) == {"wrong": "its scale_data_size does not fit its input"}


def test_an_option_of_matmul_nbits_that_is_not_modelled_is_refused_by_name(tmp_path):
    grouped, prepacked = four_bits(), four_bits()
    grouped.graph.node[3].input[4] = "z"
    prepacked.graph.node[3].attribute.append(onnx.helper.make_attribute("weight_prepacked", 1))
    assert document_of(grouped, tmp_path).skipped[0].reason.endswith("g_idx")
    assert document_of(prepacked, tmp_path).skipped[0].reason.endswith("weight_prepacked")
