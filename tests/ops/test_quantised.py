"""The quantised operators on values worked out on paper, and their bound in a graph."""

import re

import numpy as np
import pytest
from worked import right

from opparity.harness.cli import main
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.quantised.integer_products import ConvInteger, MatmulInteger, QLinearConv
from opparity.ops.quantised.packed import GatherQuantised, MatmulNBits
from opparity.ops.quantised.quantize import Dequantize, DynamicQuantize, Quantize
from opparity.ops.suite.drawing import usual
from opparity.ops.suite.patterns import PATTERNS


def u8(values):
    return np.array(values, np.uint8)


def s8(values):
    return np.array(values, np.int8)


def floats(*values):
    return [np.array(value, np.float32) for value in values]


def test_a_half_is_rounded_before_the_zero_point_is_added():
    x = [1, 3, -1, 1000, -1000]
    assert right(Quantize(), x, 2, u8(3)).tolist() == [3, 5, 3, 255, 0]
    assert right(Quantize(to="int8", ties="away", narrow=True), x, 2).tolist() == [
        *(1, 2, -1, 127, -127)
    ]


def test_scales_for_channels_and_for_blocks():
    x = s8([[1, 2, 3], [4, 5, 6]])
    assert right(Dequantize(0), x, [1, 10], s8([1, 5])).tolist() == [[0, 1, 2], [-10, 0, 10]]
    assert right(Dequantize(block=2), x, [[1, 2], [3, 4]]).tolist() == [[1, 2, 6], [12, 15, 24]]


def test_the_dynamic_range_holds_zero():
    y, scale, zero = expect(Case.of(DynamicQuantize(), [(2,)]), floats([-510, -102]))
    assert (y.value.tolist(), scale.value, zero.value) == ([0, 204], 2, 255)


def test_padding_stands_for_the_zero_point():
    x, w, padded = u8([[[12, 13]]]), s8([[[2, 3]]]), {"pads": (1, 0)}
    assert right(ConvInteger(**padded), x, w, u8(10), s8(1)).tolist() == [[[4, 8]]]
    bias = np.array([2], np.int32)
    y = right(QLinearConv(**padded), x, 0.5, u8(10), w, 3, s8(1), 0.3, u8(220), bias)
    assert y.tolist() == [[[250, 255]]]


def test_a_vector_of_zero_points_is_for_rows_on_the_left_and_columns_on_the_right():
    x = u8([[1, 2], [3, 4]])
    assert right(MatmulInteger(), x, x, u8([1, 3]), u8([0, 2])).tolist() == [[3, 2], [3, 2]]


@pytest.mark.parametrize(("scale", "bounds"), [(2, [0, 1, 0]), (3, [1, 1, 0])])
def test_only_what_lies_at_a_half_has_a_choice(scale, bounds):
    steps = np.array([2.5, 2.5000002, 2.499], np.float32)
    [y] = expect(Case.of(Quantize(), [(3,), ()]), floats(steps * scale, scale))
    assert y.bound.tolist() == bounds


def test_one_choice_in_a_graph_counts_once():
    g = Sketch()
    case = g.case((g.input(2) * 0.1).then(Quantize(), g.constant(0.3)))
    [y] = expect(case, floats([7.5, 7.6], 0.3))
    assert y.bound.tolist() == [1, 0]


def test_after_a_quantised_convolution_nearly_all_integers_are_settled():
    case = usual(next(pattern for pattern in PATTERNS if pattern.name == "qdq_conv"))
    [y] = expect(case, make_data(case, "normal", 0))
    assert np.mean(y.bound > 1e-4) < 0.05
    assert len(np.unique(y.value)) > y.value.size / 2


def test_the_mutation_table_has_rows_for_int8(capsys):
    assert main(["mutate", "--op", "quantize", "--precision", "float32", "-v"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"int8 +\| opparity .*100\.0%", printed)
    assert "customary misses quantize/overflows_int32" in printed


def test_packed_weights_begin_in_the_low_bits_and_end_at_k():
    w = np.array([[[0x21, 0xF3, *[0xFF] * 6]]], np.uint8)
    x, scale = np.array([1.0, 10, 100]), np.array([[0.5]])
    assert MatmulNBits().reference(x, w, scale) == [(-7 - 60 - 500) / 2]
    zero, bias = np.array([[0xF1]], np.uint8), np.array([3.0])
    assert MatmulNBits(has_zero=True).reference(x, w, scale, zero, bias) == [210 / 2 + 3]
    assert MatmulNBits(2).reference(x, w[..., :4], scale) == [(-1 - 20 + 0) / 2]


def test_only_a_packed_table_has_its_zero_point_in_the_middle():
    scale, last = np.array([[1.0], [2.0]]), np.array([-1])
    packed, whole = np.array([[0], [0x9A]], np.uint8), np.array([[0, 0], [10, 9]], np.uint8)
    assert GatherQuantised(bits=4).reference(packed, last, scale).tolist() == [[4, 2]]
    assert GatherQuantised().reference(whole, last, scale).tolist() == [[20, 18]]
