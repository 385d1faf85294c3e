"""Layers are named for their modules, and repeated blocks are folded."""

import pytest

from opparity.harness.report.folding import folded_names


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("/layer1/layer1.0/conv1/Conv /Add a/b", "layer1.0.conv1/Conv, /Add, a/b"),
        ("/h.9/mlp/Mul /h.10/mlp/Mul /h.10/attn/Mul", "h.9-10.mlp/Mul, h.10.attn/Mul"),
        ("h.0.fc1 h.0.fc2 h.2.fc1 h.3.fc1", "h.{0,2-3}.fc1, h.0.fc2"),
        ("b.0.layer.1/x b.1.layer.1/x", "b.0-1.layer.1/x"),
        ("stage.1.b.0/x stage.1.b.1/x", "stage.1.b.0-1/x"),
        ("h.0/mul h.1/mul_7", "h.0-1/mul*"),
        ("h.0/mul h.0/mul_7 conv1 conv2", "h.0/mul, h.0/mul_7, conv1, conv2"),
    ],
)
def test_only_a_layer_and_its_like_in_other_blocks_are_folded(names, text):
    assert folded_names(names.split()) == text


def test_a_pytorch_layer_keeps_its_source_line():
    names = [f"h.{n}.fc/linear_{n + 1} (net.py:7)" for n in range(3)]
    assert folded_names(names) == "h.0-2.fc/linear* (net.py:7)"


def test_what_is_cut_off_is_counted_in_layers():
    assert folded_names(["first", "h.0.fc", "h.1.fc"], 1) == "first and 2 more"


def test_a_long_name_keeps_its_end():
    assert folded_names(["branch/" * 30 + "MatMul"]).endswith("branch/branch/MatMul")
