"""Recurrent layers, sampling, folding and boxes, in each format."""

import numpy as np
import pytest
from onnx_models import document_of, lowered, model, node, ones
from param_files import by_name, param_text, read_text, reasons

from opparity.harness.dialects.dialect import PLAIN, Trial
from opparity.harness.dialects.ncnn import DIALECT as NCNN
from opparity.harness.dialects.onnx import DIALECT as ONNX
from opparity.ops.oracle.expected import make_data
from opparity.ops.sequence.recurrent import Rnn
from opparity.ops.spatial.detection import RoiAlign
from opparity.ops.spatial.sampling import GridSample
from opparity.ops.spatial.unfolding import Fold, Unfold


def rnn(tmp_path, lengths=(3, 3), **attributes):
    constants = {"w": ones(1, 4, 5), "r": ones(1, 4, 4), "b": ones(1, 8), "n": np.int32(lengths)}
    nodes = [node("RNN", "x w r b n", "y", hidden_size=4, **attributes)]
    return document_of(model(nodes, {"x": (3, 2, 5)}, constants), tmp_path)


def test_an_onnx_nodes_activations_are_read_and_replayed(tmp_path):
    [case] = rnn(tmp_path, activations=["Relu"]).cases
    assert case.op == Rnn(activation="relu")
    [written] = ONNX.written(case)
    assert "Relu" in ONNX.lower(Trial(case, written, make_data(case, "normal", 0), True)).source


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"activations": ["Gelu"]}, "ONNX's activations"),
        ({"activations": ["Affine"]}, "no default"),
        ({"clip": -1.0}, "positive clip"),
    ],
)
def test_what_no_cell_has_leaves_the_node_untested(tmp_path, changes, reason):
    [skipped] = rnn(tmp_path, **changes).skipped
    assert reason in skipped.reason


def test_a_suppression_is_never_replayed_without_its_filling(tmp_path):
    nodes = [node("NonMaxSuppression", "boxes scores n", "y")]
    sample = model(nodes, {"boxes": (1, 6, 4), "scores": (1, 2, 6)}, {"n": [4]})
    [case] = document_of(sample, tmp_path).cases
    assert case.outputs[0].shape == (8, 3)
    [spelling] = ONNX.written(case)
    assert lowered(case, spelling).filled == {0: (8, 3)}


def ncnn_case(tmp_path, layer, *inputs):
    lines = [f"Input in{at} 0 1 x{at} {fields}" for at, fields in enumerate(inputs)]
    derived = read_text(tmp_path, param_text(*lines, layer))
    assert not reasons(derived)
    return by_name(derived)["it"]


@pytest.mark.parametrize(
    ("layer", "inputs", "op"),
    [
        (
            "Unfold it 1 1 x0 y 1=3 11=2 4=1",
            ["0=5 1=4 2=2"],
            Unfold((2, 3), (1, 1), (1,) * 4, (1, 1)),
        ),
        (
            "Fold it 1 1 x0 y 1=2 20=4 21=3",
            ["0=6 1=8"],
            Fold((2, 2), (1, 1), (0,) * 4, (1, 1), (3, 4)),
        ),
        (
            "GridSample it 2 1 x0 x1 y 0=2 1=3",
            ["0=5 1=4 2=2", "0=2 1=3 2=3"],
            GridSample("nearest", "reflection"),
        ),
        ("ROIAlign it 2 1 x0 x1 y 0=3 1=2 4=1 5=1", ["0=5 1=4 2=2", "0=4"], RoiAlign((2, 3))),
    ],
)
def test_ncnn_layers(tmp_path, layer, inputs, op):
    assert ncnn_case(tmp_path, layer, *inputs).op == op


def test_an_ncnn_spectrogram_has_its_frequencies_first(tmp_path):
    case = ncnn_case(tmp_path, "Spectrogram it 1 1 x0 y 0=8 1=2", "0=20")
    assert case.outputs[0].shape == (1, 5, 11)


def test_an_ncnn_lstm_is_written_again_with_its_fields(tmp_path):
    case = ncnn_case(tmp_path, "LSTM it 1 3 x0 y h c 0=4 1=160 2=2", "0=5 1=3")
    assert [y.shape for y in case.outputs] == [(1, 3, 8), (1, 2, 4), (1, 2, 4)]
    program = NCNN.lower(Trial(case, PLAIN, make_data(case, "normal", 0), True))
    assert "0=4 1=160 2=2" in program.source


def test_a_pnnx_gru_of_two_layers(tmp_path):
    fields = "batch_first=True bidirectional=True hidden_size=4 input_size=5 num_layers=2"
    layers = "pnnx.Input x 0 1 x #x=(2,3,5)f32", f"nn.GRU it 1 2 x y h {fields}"
    case = by_name(read_text(tmp_path, param_text(*layers)))["it"]
    assert [y.shape for y in case.outputs] == [(2, 3, 8), (4, 2, 4)]
    assert [s.case.inputs[0].shape for s in case.op.steps if s.case.op.name == "gru"] == [
        (3, 2, 5),
        (3, 2, 8),
    ]
