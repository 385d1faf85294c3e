import dataclasses

import onnx
import pytest
from onnx_models import EXPRESSIBLE, lowered, model_of, valid_programs

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Trial, Unsupported
from opparity.harness.dialects.onnx import DIALECT
from opparity.ops.binary.eltwise import Eltwise
from opparity.ops.binary.scale import BiasAdd
from opparity.ops.case import Case, Origin
from opparity.ops.conv import Conv
from opparity.ops.oracle.expected import make_data
from opparity.ops.slicing import Slice


@pytest.mark.parametrize("op", EXPRESSIBLE)
def test_every_spelling_is_valid_onnx_of_the_right_shape(op):
    programs = valid_programs(op)
    assert programs
    for case, program in programs:
        model = model_of(program)
        for output, tensor in zip(model.graph.output, case.outputs, strict=True):
            for dim, extent in zip(output.type.tensor_type.shape.dim, tensor.shape, strict=True):
                assert not dim.HasField("dim_value"), "the runtime must find the shape itself"
                dim.dim_value = extent
        for node in model.graph.node:
            if node.op_type == "SimplifiedLayerNormalization":  # ONNX Runtime's name for it
                node.op_type = "RMSNormalization"
        # ONNX cannot infer past a node of another domain.
        onnx.checker.check_model(model, full_check=not any(x.domain for x in model.graph.node))


def test_auto_pad_is_offered_only_where_it_means_the_same():
    case = Case.of(Conv(strides=(2,), pads=(0, 1)), [(1, 2, 6), (3, 2, 3)])
    assert "auto_pad=SAME_UPPER" in lowered(case, "same_upper").source
    for spelling in ("same_lower", "valid"):
        with pytest.raises(Unsupported):
            lowered(case, spelling)


def test_defaults_are_left_out():
    case = Case.of(Conv(strides=(2,)), [(1, 2, 6), (3, 2, 3)])
    assert "v0 = Conv(x0, x1, strides=[2])\n" in lowered(case, "defaults").source


def test_an_open_end_is_the_largest_integer():
    case = Case.of(Slice((0,), (1,), (4,)), [(4,)])
    source = lowered(case, "from_end").source
    assert "= [-3]" in source
    assert f"= [{2**63 - 1}]" in source


def test_constant_weights_are_initializers():
    case = Case.of(Conv(), [(1, 2, 6), (3, 2, 3)])
    program = DIALECT.lower(Trial(case, "plain", make_data(case, "normal", 0), True))
    assert list(program.feeds) == ["x0"]
    assert [tensor.name for tensor in model_of(program).graph.initializer] == ["x1"]


@pytest.mark.parametrize(
    ("op", "shapes"), [(Eltwise(), [(2, 3), (2, 1)]), (BiasAdd(), [(2, 3, 4), (1,)])]
)
def test_a_case_that_onnx_would_broadcast_is_not_held_against_a_runtime(op, shapes):
    case = Case.of(op, shapes)
    assert case.invalid
    with pytest.raises(Unsupported, match="broadcasts"):
        lowered(case)


def test_a_case_file_with_a_damaged_node_is_bad_input():
    case = Case.of(Eltwise(), [(2,), (2,)])
    case = dataclasses.replace(case, origins=(Origin("m.onnx", 1, "n", "onnx", "{"),))
    with pytest.raises(BadInput, match="no ONNX node"):
        DIALECT.spellings(case)
