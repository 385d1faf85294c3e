"""A node that cannot be tested costs that node, and no other."""

import pytest
from mangling import assert_survives_mangling
from onnx import AttributeProto, TensorProto, helper
from onnx_models import document_of, lowered, model, node, ones

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.onnx import DIALECT


def layers(document):
    return [(case.origins[0].line, str(case)) for case in document.cases]


def untested(document):
    return {each.type: each for each in document.skipped if each.computes}


def old_model():
    nodes = [
        node("Mul", "x w", "a", broadcast=1, axis=1, name="scale"),
        node("Add", "a z", "b", broadcast=1, axis=1),
        node("Dropout", "b", "c", is_test=0),
        node("Relu", "c", "y"),
    ]
    return model(nodes, {"x": [2, 3, 3], "z": [3]}, {"w": ones(3)}, opset=6)


def test_an_old_opset_is_read_node_by_node_and_runs_as_it_is(tmp_path):
    document = document_of(old_model(), tmp_path)
    assert layers(document) == [
        (1, "mul(float32[2,3,3], float32[3,1])"),
        (2, "add(float32[2,3,3], float32[3,1])"),
        (4, "relu(float32[2,3,3])"),
    ]
    assert "cannot convert it from opset 6" in untested(document)["Dropout"].reason
    scale = document.cases[0]
    assert scale.origins[0].name == "scale"
    source = lowered(scale, *DIALECT.written(scale)).source
    assert source.startswith("opset 6\n")
    assert "weight x1: float32[3]\nv0 = Mul(x0, x1, axis=1, broadcast=1)" in source
    assert [layer.reads[1] is None for layer in document.wiring.layers[:2]] == [True, False]


@pytest.mark.parametrize(
    ("first", "opset"),
    [
        (node("Ceil", "x", "a"), 1),
        (node("Mean", "x x", "a"), 5),
        (node("MeanVarianceNormalization", "x", "a"), 13),
        (node("GroupNormalization", "x s s", "a", num_groups=4), 18),
        (node("Upsample", "x s", "a"), 10),
    ],
)
def test_shapes_pass_an_operator_whose_own_opset_has_no_rule(first, opset, tmp_path):
    nodes = [first, node("Relu", "a", "y")]
    sample = model(nodes, {"x": [1, 4, 2, 3]}, {"s": ones(4)}, opset)
    assert layers(document_of(sample, tmp_path))[-1] == (2, "relu(float32[1,4,2,3])")


def test_an_old_slope_is_one_for_each_channel(tmp_path):
    sample = model([node("PRelu", "x s", "y")], {"x": [1, 3, 3]}, {"s": ones(3)}, opset=6)
    assert layers(document_of(sample, tmp_path)) == [(1, "prelu(float32[1,3,3], float32[3])")]


def test_an_old_attribute_becomes_an_operand(tmp_path):
    sample = model([node("Reshape", "x", "y", shape=[3, -1])], {"x": [6]}, opset=4)
    assert layers(document_of(sample, tmp_path)) == [(1, "reshape(float32[6], shape=(3, 2))")]


def test_nodes_out_of_order_keep_their_lines(tmp_path):
    nodes = [node("Tanh", "a", "y"), node("Relu", "x", "a")]
    nodes += [node("Abs", "q", "p"), node("Neg", "p", "q")]
    document = document_of(model(nodes, {"x": [2]}), tmp_path)
    assert layers(document) == [(2, "relu(float32[2])"), (1, "tanh(float32[2])")]
    assert untested(document)["Abs"].invalid
    assert untested(document)["Neg"].follows == 3


def with_functions(inner_type="LeakyRelu", domain=""):
    def function(name, nodes, **attributes):
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
        return helper.make_function("local", name, ["i"], ["o"], nodes, opsets, **attributes)

    def referring(written, name, to):
        written.attribute.add(name=name, ref_attr_name=to, type=AttributeProto.FLOAT)
        return written

    leaky = referring(node(inner_type, "i", "o", domain=domain), "alpha", "slope")
    call = referring(node("Inner", "t", "o", domain="local", name="inner"), "slope", "given")
    calls = [
        node("Outer", "x", "t", domain="local", name="first", given=0.25),
        node("Outer", "t", "y", domain="local", name="second"),
    ]
    sample = model(calls, {"x": [2]})
    sample.functions.extend(
        [
            function("Inner", [leaky], attribute_protos=[helper.make_attribute("slope", 0.5)]),
            function("Outer", [node("RandomUniformLike", "i", "t"), call], attributes=["given"]),
        ]
    )
    return sample


def test_the_body_of_a_function_takes_the_place_of_each_call(tmp_path):
    document = document_of(with_functions(), tmp_path)
    assert layers(document) == [
        (1, "relu(float32[2], negative_slope=0.25)"),
        (2, "relu(float32[2], negative_slope=0.5)"),
    ]
    assert [case.origins[0].name for case in document.cases] == ["first/inner/o", "second/inner/o"]
    assert [(each.line, each.name) for each in document.skipped] == [
        (1, "first/t"),
        (2, "second/t"),
    ]


def test_a_function_that_calls_itself_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match=r"model\.onnx:1: calls of the function Inner nest"):
        document_of(with_functions("Inner", "local"), tmp_path)


def after_a_foreign_node(declared=None):
    nodes = [node("Mine", "x", "m", domain="example"), node("Relu", "m", "r")]
    nodes += [node("Tanh", "r", "t"), node("Reshape", "t s", "f"), node("Abs", "f", "y")]
    return model(nodes, {"x": ["batch", 3]}, {"s": [6]}, outputs={"y": None, **(declared or {})})


def test_followers_share_one_reason_until_the_shape_is_known_again(tmp_path):
    document = document_of(after_a_foreign_node(), tmp_path, x=(2, 3))
    assert layers(document) == [(5, "abs(float32[6])")]
    _, *followers = document.skipped
    ((reason, follows),) = {(each.reason, each.follows) for each in followers}
    assert follows == 1
    assert "--input m=" in reason


def test_input_gives_the_shape_of_an_intermediate_value(tmp_path):
    document = document_of(after_a_foreign_node(), tmp_path, x=(2, 3), m=(3, 2))
    assert list(untested(document)) == ["Mine"]
    assert layers(document)[0] == (2, "relu(float32[3,2])")
    assert document.cases[0].assumed == ("what Mine gives is taken to be float32",)
    with pytest.raises(BadInput, match=r"gives r the shape \[6\], but it is \[3, 2\]"):
        document_of(after_a_foreign_node(), tmp_path, x=(2, 3), m=(3, 2), r=(6,))


def test_a_named_axis_has_the_extent_that_the_input_gives_it(tmp_path):
    document = document_of(after_a_foreign_node({"m": [3, "batch"]}), tmp_path, x=(2, 3))
    assert layers(document)[0] == (2, "relu(float32[3,2])")


def two_inputs(x, z):
    return model([node("Relu", "x", "r"), node("Tanh", "z", "y")], {"x": x, "z": z})


@pytest.mark.parametrize("given", ["x", "z"])
def test_inputs_share_the_extent_of_a_named_axis(tmp_path, given):
    sample = two_inputs(["batch", "tokens"], ["batch", "tokens"])
    document = document_of(sample, tmp_path, **{given: (2, 5)})
    assert layers(document) == [(1, "relu(float32[2,5])"), (2, "tanh(float32[2,5])")]


@pytest.mark.parametrize(("x", "z"), [(["?", 5], "?"), (["n", "n"], "n"), (["other", 5], "batch")])
def test_a_name_that_says_nothing_is_not_shared(tmp_path, x, z):
    sample = two_inputs(x, [z, 3])
    (message,) = document_of(sample, tmp_path, x=(2, 5)).lacking_inputs
    assert message.endswith("--input z=1x3")


def test_an_open_axis_is_named_with_a_line_to_paste(tmp_path):
    (message,) = document_of(after_a_foreign_node(), tmp_path).lacking_inputs
    assert "[batch, 3]" in message
    assert message.endswith("--input x=1x3")


def with_control_flow():
    def branch(inner):
        result = helper.make_tensor_value_info(inner.output[0], TensorProto.FLOAT, None)
        return helper.make_graph([inner], "branch", [], [result])

    branches = {
        "then_branch": branch(node("Flatten", "r", "flat")),
        "else_branch": branch(node("Identity", "r", "same")),
    }
    nodes = [node("Relu", "x", "r"), node("If", "yes", "i", **branches), node("Abs", "i", "a")]
    nodes += [node("SplitToSequence", "a", "s"), node("SequenceAt", "s first", "e")]
    return model([*nodes, node("Tanh", "e", "y")], {"x": [2, 3, 4]}, {"yes": True, "first": 0})


def test_shapes_pass_through_a_known_branch_and_a_sequence(tmp_path):
    document = document_of(with_control_flow(), tmp_path)
    assert layers(document)[2:] == [(3, "abs(float32[2,12])"), (6, "tanh(float32[1,12])")]
    assert document.wiring.layers[1].writes[0] in document.wiring.read_elsewhere


def test_each_computing_node_of_a_subgraph_that_is_not_followed_is_untested(tmp_path):
    sample = with_control_flow()
    outer = sample.graph.node[1]
    inner = helper.make_node("If", ["yes"], ["deep"])
    inner.attribute.extend(outer.attribute)
    outer.attribute[0].g.node.append(inner)
    outer.output.append("one too many")
    document = document_of(sample, tmp_path)
    assert [(x.type, x.name) for x in document.skipped if x.computes and x.line == 2] == [
        ("If", "i"),
        ("If", "i/else_branch/deep"),
        ("Flatten", "i/else_branch/deep/then_branch/flat"),
        ("Flatten", "i/then_branch/flat"),
    ]


def test_nodes_on_constants_are_layers_unless_they_work_out_a_shape(tmp_path):
    nodes = [node("Shape", "x", "s"), node("Mul", "s two", "long"), node("Cast", "long", "f", to=1)]
    nodes += [node("Sqrt", "f", "root"), node("Div", "x root", "d"), node("Det", "w", "det")]
    nodes += [node("Range", "det det det", "r"), node("Range", "one nine one", "steps")]
    nodes += [node("Cast", "root", "n", to=7), node("Tile", "d n", "y")]
    constants = {"two": 2, "w": ones(2, 2), "one": ones(), "nine": 9 * ones()}
    document = document_of(model(nodes, {"x": [8]}, constants), tmp_path)
    kinds = [case.origins[0].type for case in document.cases]
    assert kinds == ["Cast", "Sqrt", "Div", "Range", "Cast", "Tile"]
    assert list(untested(document)) == ["Det", "Range"]
    assert [case.outputs[0].shape for case in document.cases[3::2]] == [(8,), (32,)]
    _, root, divided, *_ = document.wiring.layers
    assert divided.reads[1] == root.writes[0]


def test_what_onnx_cannot_work_out_is_reported(tmp_path):
    sample = model([node("Det", "x", "y")], {"x": [2]})
    (warning,) = document_of(sample, tmp_path).warnings
    assert "Det (node 1)" in warning
    assert "rank must be >= 2" in warning


@pytest.mark.parametrize("sample", [old_model, with_functions, with_control_flow])
def test_mangling(sample, tmp_path):
    assert_survives_mangling(sample().SerializeToString(), tmp_path, examples=30)
