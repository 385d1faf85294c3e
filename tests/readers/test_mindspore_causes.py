"""Dumps with few types: the Python in them, and why a node is left without a shape."""

import pytest
from param_files import read_text


def dump(*calls):
    """The first call is on line 5."""
    nodes = "".join(f"  %{at}(y) = {call}\n" for at, call in enumerate(calls, 1))
    head = "# IR entry: @net\n# Total subgraphs: 1\n%para1_x : <Tensor[Float32], (2, 3, 4)>\n"
    return f"{head}subgraph @net(%para1_x) {{\n{nodes}  Return(%{len(calls)})\n}}\n"


def computing(derived):
    return [node for node in derived.skipped if node.computes]


WHOLE, TAIL = "S_Prim_make_slice(None, None, None)", "S_Prim_make_slice(I64(1), None, None)"
BY_KEYWORD = 'S_Prim_make_dict(("axis", "keepdims"), (I64(1), Bool(1)))'


@pytest.mark.parametrize(
    ("calls", "shape"),
    [
        (["S_Prim_getitem(%para1_x, I64(1))"], (3, 4)),
        ([WHOLE, TAIL, "MakeTuple(%1, %2)", "S_Prim_getitem(%para1_x, %3)"], (2, 2, 4)),
        ([WHOLE, "MakeTuple(%1, I64(-1))", "S_Prim_getitem(%para1_x, %2)"], (2, 4)),
        (['getattr(%para1_x, "permute")', "%1(I64(2), I64(0), I64(1))"], (4, 2, 3)),
        (['getattr(%para1_x, "view")', "%1(I64(-1), I64(2))"], (12, 2)),
        (['getattr(%para1_x, "sum")', BY_KEYWORD, "UnpackCall_unpack_call(%1, %2)"], (2, 1, 4)),
    ],
)
def test_a_tensors_methods_are_layers(tmp_path, calls, shape):
    derived = read_text(tmp_path, dump(*calls))
    assert [case.outputs[0].shape for case in derived.cases] == [shape]
    assert not computing(derived)


AFTER_UNKNOWN = dump("S_Prim_Mystery(%para1_x)", "S_Prim_ReLU(%1)", "S_Prim_Tanh(%2)")


def test_followers_share_one_reason(tmp_path):
    _, *followers = computing(read_text(tmp_path, AFTER_UNKNOWN))
    ((line, reason),) = {(node.follows, node.reason) for node in followers}
    assert (line, len(followers)) == (5, 2)
    assert "--input line5=" in reason


def test_input_gives_the_result_of_a_line(tmp_path):
    derived = read_text(tmp_path, AFTER_UNKNOWN, input_shapes={"line5": (7,)})
    assert list(map(str, derived.cases)) == ["relu(float32[7])", "tanh(float32[7])"]


def test_a_primitive_that_keeps_its_type_costs_only_itself(tmp_path):
    derived = read_text(tmp_path, AFTER_UNKNOWN.replace("Mystery", "Atan"))
    assert [node.type for node in computing(derived)] == ["Atan"]
    assert str(derived.cases[-1]) == "tanh(float32[2,3,4])"


def test_python_that_cannot_be_worked_out_is_named(tmp_path):
    calls = "S_Prim_floordiv(I64(1), I64(0))", "MakeTuple(%1)", "S_Prim_Reshape(%para1_x, %2)"
    (node,) = computing(read_text(tmp_path, dump(*calls)))
    assert node.follows == 5 and "floordiv on line 5" in node.reason


def test_an_unknown_attribute_is_named(tmp_path):
    text = dump('S_Prim_ReLU[input_names: ["x"], slope: F32(0.5)](%para1_x)')
    assert read_text(tmp_path, text).cases[0].assumed == ("the attribute slope is left out",)
