import contextlib
import random
import subprocess
import sys

import numpy as np
import pytest
from drawn import cases, examples
from hypothesis import given, reject
from hypothesis import strategies as st
from mangling import assert_survives_mangling
from onnx import TensorProto, helper, numpy_helper
from onnx_models import EXPRESSIBLE, lowered, model, model_of, node, ones, valid_programs

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.dialects.onnx import DIALECT
from opparity.harness.formats.onnx.written import Input, loads
from opparity.harness.readers.derive import derive
from opparity.harness.readers.limits import Limits
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import expect, make_data


@pytest.fixture
def read(tmp_path):
    def read(sample, *options):
        path = tmp_path / "no-suffix"
        path.write_bytes(sample if isinstance(sample, bytes) else sample.SerializeToString())
        return derive([path], *options)

    return read


def classifier(batch=2):
    """It flattens as exporters do, by computing the new shape from the old one."""
    nodes = [
        node("Conv", "x w b", "c", strides=[2, 2], auto_pad="SAME_UPPER", name="卷积"),
        node("Constant", "", "six", value_float=6.0),
        node("Clip", "c zero six", "r"),
        node("MaxPool", "r", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Shape", "p", "s"),
        node("Constant", "", "first", value=numpy_helper.from_array(np.array(0))),
        node("Gather", "s first", "n"),
        node("Unsqueeze", "n axes", "n1"),
        node("Concat", "n1 rest", "flat", axis=0),
        node("Reshape", "p flat", "f"),
        node("Transpose", "fc", "fc_t"),
        node("Gemm", "f fc_t fc_b", "logits"),
        node("Softmax", "logits", "y"),
    ]
    constants = {"w": ones(4, 3, 3, 3), "b": ones(4), "fc": ones(5, 16), "fc_b": ones(1, 5)}
    constants |= {"zero": np.float32(0), "axes": [0], "rest": [-1]}
    return model(nodes, {"x": [batch, 3, 8, 8]}, constants, outputs={"y": [batch, 5]})


def untested(derived):
    return {skipped.type: skipped.reason for skipped in derived.skipped if skipped.computes}


def test_a_model_becomes_cases_and_each_node_is_accounted_for(read):
    derived = read(classifier())
    assert list(map(str, derived.cases)) == [
        "conv(float32[2,3,8,8], float32[4,3,3,3], float32[4], "
        "strides=(2, 2), pads=(0, 0, 1, 1), dilations=(1, 1))",
        "relu6(float32[2,4,4,4])",
        "max_pool(float32[2,4,4,4], "
        "kernel=(2, 2), strides=(2, 2), pads=(0, 0, 0, 0), dilations=(1, 1))",
        "reshape(float32[2,4,2,2], shape=(2, 16))",
        "permute(float32[5,16], order=(1, 0))",
        "inner_product(float32[2,16], float32[16,5], float32[5], transpose=True)",
        "softmax(float32[2,5], axis=1)",
    ]
    nodes = [*(origin for case in derived.cases for origin in case.origins), *derived.skipped]
    assert sorted(each.line for each in nodes) == list(range(1, 14))
    assert derived.cases[0].origins[0].name == "卷积"
    assert not untested(derived)
    assert not derived.warnings


def test_a_node_is_replayed_as_it_was_written(read):
    conv, *_, gemm, _ = read(classifier()).cases
    (spelling,) = DIALECT.written(conv)
    source = lowered(conv, spelling).source
    assert source.startswith("opset 17\n")
    assert "weight x1: float32[4, 3, 3, 3]" in source
    assert "Conv(x0, x1, x2, auto_pad=SAME_UPPER, strides=[2, 2])" in source
    assert "weight x2: float32[1, 5]" in lowered(gemm, *DIALECT.written(gemm)).source


def test_a_node_is_not_replayed_at_another_size(read):
    (case,) = read(model([node("Relu", "x", "y")], {"x": [1, 2, 32, 32]})).cases
    assert DIALECT.written(case)
    assert not DIALECT.written(case.shrunk())


@pytest.mark.parametrize("op", operators())
def test_what_the_dialect_writes_reads_back_with_its_meaning(read, op):
    for case, program in valid_programs(op):
        assert_reads_back(read, case, program)


@pytest.mark.parametrize("op", EXPRESSIBLE)
@examples(2)
@given(data=st.data())
def test_a_drawn_case_reads_back_with_its_meaning(read, op, data):
    case = data.draw(cases(op))
    try:
        program = lowered(case, data.draw(st.sampled_from(DIALECT.spellings(case))))
    except Unsupported:
        reject()
    assert_reads_back(read, case, program)


def assert_reads_back(read, case, program):
    original = model_of(program)
    derived = read(original)
    assert not any(each.invalid for each in derived.cases), program.source
    # A declared extent of 0 may stand for an open one, which the reader then asks for.
    is_open = derived.lacking_inputs and not all(tensor.size for tensor in case.inputs)
    if len(original.graph.node) > 1 or is_open:
        return
    (back,) = derived.cases
    replayed = model_of(lowered(back, *DIALECT.written(back))).graph.node[0]
    assert replayed.attribute == original.graph.node[0].attribute
    values = make_data(case, "normal", 0)
    operands = operands_of(back, program)
    for ours, theirs in zip(expect(case, values), expect(back, operands), strict=True):
        np.testing.assert_allclose(theirs.value, ours.value, 1e-6, 1e-6, strict=True)


def operands_of(case, program):
    """The values of a one-node program, as the inputs of the case that was read from it."""
    graph = model_of(program).graph
    known = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    known |= program.feeds
    pairs = zip(loads(case.origins[0].written).operands, graph.node[0].input, strict=True)
    names = {each.position: name for each, name in pairs if isinstance(each, Input)}
    return [known[names[i]].reshape(tensor.shape) for i, tensor in enumerate(case.inputs)]


def test_a_symbolic_extent_needs_input(read):
    derived = read(classifier("batch"))
    assert [case.op.name for case in derived.cases] == ["permute"]  # of a weight
    assert "--input x=" in derived.lacking_inputs[0]
    assert "--input x=" in untested(derived)["Softmax"]
    derived = read(classifier("batch"), {"x": (7, 3, 8, 8)})
    assert derived.cases[-1].outputs[0].shape == (7, 5)


def test_input_replaces_a_static_shape_and_what_was_declared_from_it(read):
    derived = read(classifier(), {"x": (3, 3, 8, 8)})
    assert derived.cases[-1].outputs[0].shape == (3, 5)
    assert not derived.warnings
    with pytest.raises(BadInput, match="gives x 2 axes"):
        read(classifier(), {"x": (3, 3)})


def test_a_wrong_declared_shape_is_a_warning(read):
    derived = read(model([node("Relu", "x", "y")], {"x": [2]}, outputs={"y": [3]}))
    assert "declares [3], but the oracle gives [2]" in derived.warnings[0]


def test_unknown_nodes_do_not_stop_the_rest(read):
    nodes = [
        node("Bernoulli", "x", "a"),
        node("Relu", "a", "b"),
        node("Mine", "b", "c", domain="example"),
        node("Tanh", "c", "d"),
        node("NonZero", "d", "e"),
        node("Abs", "e", "f"),
        node("Sigmoid", "d", "g", colour=1),
    ]
    derived = read(model(nodes, {"x": [2, 3]}, outputs={"c": [6]}))
    assert list(map(str, derived.cases)) == ["relu(float32[2,3])", "tanh(float32[6])"]
    reasons = untested(derived)
    assert list(reasons) == ["Bernoulli", "Mine", "NonZero", "Abs", "Sigmoid"]
    assert "NonZero (node 5)" in reasons["Abs"]
    assert "colour" in reasons["Sigmoid"]


@pytest.mark.parametrize(
    ("written", "constants", "reason"),
    [
        (node("LayerNormalization", "x s", "y"), {"s": ones(4, 1, 3)}, "does not broadcast"),
        (node("Gemm", "x w b", "y"), {"w": ones(3, 4), "b": ones(2, 1, 1)}, "does not broadcast"),
        (node("PRelu", "x s", "y"), {"s": ones(2, 1, 1)}, "does not broadcast"),
        (node("LayerNormalization", "x s", "y", colour=1), {"s": ones(3)}, "attribute colour"),
        (node("Gather", "x i", "y"), {"i": 2}, "outside the extent"),
        (node("Reshape", "x x", "y"), {}, "not a small constant"),
    ],
)
def test_what_no_operator_means_is_skipped_rather_than_invalid(read, written, constants, reason):
    derived = read(model([written], {"x": [2, 3]}, constants))
    assert reason in untested(derived)[written.op_type]


def test_an_infinite_limit_survives_replay(read):
    sample = model([node("Clip", "x a b", "y")], {"x": [3]}, {"a": ones(), "b": ones() * np.inf})
    (case,) = read(sample).cases
    assert str(case) == "maximum(float32[3], scalar=1.0)"
    assert "= inf" in lowered(case, *DIALECT.written(case)).source


def test_external_data_is_never_loaded(read, tmp_path):
    nodes = [node("MatMul", "x w", "m"), node("Reshape", "m shape", "y")]
    sample = model(nodes, {"x": [2, 3]}, {"w": ones(3, 4), "shape": [8]})
    for tensor in sample.graph.initializer:
        (tmp_path / tensor.name).write_bytes(tensor.raw_data)
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=tensor.name)
    derived = read(sample)
    assert list(map(str, derived.cases)) == ["matmul(float32[2,3], float32[3,4])"]
    assert "stored in the model file" in untested(derived)["Reshape"]


def test_a_large_constant_is_never_computed(read):
    nodes = [node("ConstantOfShape", "s", "big"), node("Add", "x big", "y")]
    (case,) = read(model(nodes, {"x": [1]}, {"s": [1 << 20, 1 << 20]})).cases
    assert case.inputs[1].size == 1 << 40
    with pytest.raises(BadInput, match="--max-nodes"):
        read(classifier(), {}, Limits(nodes=5))


def test_a_truncated_model_is_bad_input(read):
    data = classifier().SerializeToString()
    for length in [*range(2, len(data), 23), len(data) - 6, len(data) - 1]:
        with pytest.raises(BadInput, match="truncated"):
            read(data[:length])


def test_a_damaged_initializer_and_an_unknown_opset_are_bad_input(read):
    sample = classifier()
    sample.graph.initializer[0].raw_data = b"1234"
    with pytest.raises(BadInput, match="the initializer w is damaged"):
        read(sample)
    with pytest.raises(BadInput, match="opset 999"):
        read(model([helper.make_node("Relu", ["x"], ["y"])], {"x": [2]}, opset=999))


def test_mangling(read, tmp_path):
    data = classifier().SerializeToString()
    assert_survives_mangling(data, tmp_path, examples=100)
    # A changed byte leaves the lengths intact, and so reaches past the parser.
    rng = random.Random(0)
    for _ in range(300):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.choice([0, 1, 2, 7, 127, 255])
        with contextlib.suppress(BadInput):
            read(bytes(damaged)).case_file().dumps()


def test_listing_the_readers_does_not_import_onnx():
    script = (
        "import sys; from opparity.harness.readers.derive import formats; formats(); "
        "sys.exit('onnx' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
