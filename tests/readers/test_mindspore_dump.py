import re
import sys
import tracemalloc
from collections import Counter

import pytest
from mangling import assert_survives_mangling
from shared_files import SHARED, needs_shared

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive
from opparity.harness.readers.limits import Limits

DAT = """\
# [No.1] net.1 @ctx.addr=0x1
funcgraph fg_1(
        %para1 : Tensor(F32)[2, 3, 7, 8]    # größe
        , %para2 : Ref[Tensor(F32)][4, 3, 3, 3]    # weight
    ) {
    %1 : Tensor(F32)[2, 4, 4, 8] = DoSignaturePrimitive::S-Prim-Conv2D{prim_type=1}\
[pad_mode=I64(1), group=I64(1), format="NCHW", stride=(I64(1), I64(1), I64(2), I64(1))]\
(%para1, %para2)    #(Tensor(F32)[2, 3, 7, 8], Ref[Tensor(F32)][4, 3, 3, 3]) #scope: Net/stem
    %2 : Tuple[Tensor(F32)*2] = Primitive::MakeTuple(%1, %1)    \
#(Tensor(F32)[2, 4, 4, 8], Tensor(F32)[2, 4, 4, 8])
    %3 : Tensor(F32)[2, 8, 4, 8] = DoSignaturePrimitive::S-Prim-Concat[axis=I64(-3)](%2)    \
#(Tuple[Tensor(F32)*2])
    %4 : Func = ClassType()
      # In file net.py(9)/        y = P.Maximum()(y, P.Tanh()(y))/
    %5 : Func = ClassType()
      # In file net.py(9)/        y = P.Maximum()(y, P.Tanh()(y))/
    %6 = %5(%3)
    %7 = %4(%3, %6)
    %8 = DoSignaturePrimitive::S-Prim-sub(I64(1), %7)
    %9 = DoSignaturePrimitive::S-Prim-Erfinv(%8)
    %10 = DoSignaturePrimitive::S-Prim-ReLU(%9)    #(Undefined)
    Primitive::Return(%10)    #(Undefined)
}
# num of total function graphs: 1
"""

FAILED_IR = """\
# IR entry: @net_1
# Total subgraphs: 5
%para1_x : <null>
%para2_w : <Ref[Tensor[Float32]], (5, 24), ref_key=:w>  :  has_default
subgraph @net_1(%para1_x, %para2_w) {
  %1(y) = call @act_2(%para1_x)
  %2(CNode_1) = S_Prim_Shape(%1)
  %3(CNode_2) = S_Prim_getitem(%2, I64(0))
  %4(CNode_3) = S_Prim_MakeTuple(%3, I64(-1))
  %5(y) = S_Prim_Reshape[input_names: ["tensor", "shape"]](%1, %4)
  %6(y) = S_Prim_MatMul[transpose_a: Bool(0), transpose_b: Bool(1)](%5, %para2_w)
  %7(y) = call @act_2(%6)
  Return(%7)
}
subgraph @act_2(%para3_y) {
  %1(CNode_4) = S_Prim_equal("relu", "relu")
  %2(CNode_5) = Switch(%1, @act_3, @act_4)
  %3(CNode_6) = %2()
  Return(%3)
}
subgraph @act_3 parent: [subgraph @act_2]() {
  %1(CNode_7) = $(act_2):S_Prim_ReLU(%para3_y)
      : (<null>) -> (<null>)
      #scope: (Default/act)
  Return(%1)
}
subgraph @act_4 parent: [subgraph @act_2]() {
  %1(CNode_8) = S_Prim_Tanh(%para3_y)
  Return(%1)
}
subgraph @forever_5() {
  %1(CNode_9) = call @forever_5()
  Return(%1)
}
"""

X = "<Tensor[Float32], (2, 4, 6, 5)>"
SHAPES = {"x": (2, 2, 3, 4)}


def validated(call, *types, result="<null>"):
    return (
        f"# IR entry: @net\n# Total subgraphs: 1\nsubgraph @net() {{\n  %0([CNode]1) = {call}\n"
        f"      : ({', '.join(types)}) -> ({result})\n"
        "      # Fullname with scope: (Default/layer-op0)\n  Return(%0)\n}\n"
    )


@pytest.fixture
def read(tmp_path):
    def run(text, *arguments):
        (tmp_path / "dump").write_bytes(text.encode())
        return derive([tmp_path / "dump"], *arguments)

    return run


def summary(derived):
    return [(case.op.name, case.outputs[0].shape) for case in derived.cases]


def assert_each_node_once(text, derived):
    numbered = enumerate(text.split("\n"), 1)
    nodes = [number for number, line in numbered if re.match(r"[-\s]*%\d+", line)]
    origins = [origin.line for case in derived.cases for origin in case.origins]
    assert sorted(origins + [node.line for node in derived.skipped]) == nodes


def test_dat_syntax(read):
    derived = read(DAT)
    conv, concat, tanh, maximum, sub = derived.cases
    assert (conv.op.strides, conv.op.pads) == ((2, 1), (1, 1, 1, 1))
    assert (conv.origins[0].name, conv.origins[0].written) == ("Net/stem", "same graph")
    assert (concat.op.axis, len(concat.inputs)) == (1, 2)
    assert (tanh.op.name, maximum.op.name) == ("tanh", "maximum")
    assert (sub.op.scalar, sub.op.scalar_first, sub.inputs[0].shape) == (1, True, (2, 8, 4, 8))
    assert [node.type for node in derived.skipped if node.computes] == ["Erfinv", "ReLU"]
    assert not derived.warnings
    assert_each_node_once(DAT, derived)


def test_types_are_inferred_through_calls_and_branches(read):
    derived = read(FAILED_IR, SHAPES)
    assert summary(derived) == [
        ("reshape", (2, 24)),
        ("matmul", (2, 5)),
        ("relu", (2, 5)),
        ("relu", (2, 2, 3, 4)),
    ]
    [tanh] = [node for node in derived.skipped if node.type == "Tanh"]
    assert "does not take" in tanh.reason
    assert not any(node.computes for node in derived.skipped)
    assert_each_node_once(FAILED_IR, derived)


def test_an_untyped_input_asks_for_the_option(read):
    derived = read(FAILED_IR)
    assert not derived.cases
    assert ":3: " in derived.lacking_inputs[0]
    assert "--input x=" in derived.lacking_inputs[0]


def test_endless_recursion_ends(read):
    text = FAILED_IR.replace("call @act_2(%6)", "call @forever_5()")
    assert_each_node_once(text, read(text, SHAPES))


@pytest.mark.parametrize(
    ("call", "types", "expected"),
    [
        (
            "Conv2D(%a, %b) {instance name: c} primitive_attrs: {pad: (1, 2, 0, 3), "
            "pad_mode: pad, dilation: (1, 1, 2, 1), group: 2, format: NCHW}",
            ["<Tensor[Float32]x[const vector][2, 4, 6, 5]>", "<Ref[Tensor(F32)], (6, 2, 2, 2)>"],
            "strides=(1, 1), pads=(1, 0, 2, 3), dilations=(2, 1), groups=2",
        ),
        (
            "Conv2DTranspose(%a, %b, (I64(2), I64(3), I64(12), I64(10))) primitive_attrs: "
            "{pad: (1, 1, 1, 1), pad_mode: I64(0), stride: (1, 1, 2, 2)}",
            [X, "<Tensor[Float32], (4, 3, 3, 3)>", "<Tuple[Int64*4], TupleShape(NoShape)>"],
            "output_padding=(1, 1)",
        ),
        (
            "PrimFunc_AvgPool(%a, (I64(2), I64(3)), (I64(2), I64(2)), I64(1), I64(0))",
            [X, *["<Int64, NoShape>"] * 4],
            "kernel=(2, 3), strides=(2, 2), pads=(0, 1, 0, 1)",
        ),
        (
            "PrimFunc_Concat(%a, I64(0))",
            ["<Tuple[Tensor[Float32]*2], TupleShape((1, 3), (2, 3))>", "<Int64, NoShape>"],
            "concat(float32[1,3], float32[2,3], axis=0)",
        ),
        ("PrimFunc_Concat(%a, %b, I64(3))", [X, X, "<Int64, NoShape>"], "5], axis=3)"),
        (
            "PrimFunc_OneHot(%a, I64(5), Tensor(shape=[], dtype=Float32, value=0.9), "
            "Tensor(shape=[], dtype=Float32, value=0.1), I64(0))",
            ["<Tensor[Int64], (2)>", "<Int64, NoShape>", *["<Tensor[Float32], ()>"] * 2, "<null>"],
            "depth=5, axis=0, on=0.9, off=0.1, outside='off'",
        ),
        (
            "StridedSlice(%a, (0, 9, 4), (0, 3, 0), (1, 2, -1)) primitive_attrs: "
            "{begin_mask: 3, end_mask: 5}",
            [X, "<null>", "<null>", "<null>"],
            "starts=(0, 0, 4), ends=(2, 3, -7), steps=(1, 2, -1)",
        ),
        (
            'PadV3(%a, (I64(1), I64(2), I64(3), I64(0))) primitive_attrs: {mode: "edge"}',
            [X, "<null>"],
            "pads=(0, 0, 3, 1, 0, 0, 0, 2), mode='replicate'",
        ),
        ("S_Prim_MixedPrecisionCast(F16, %a)", ["<null>", X], "cast(float32[2,4,6,5], "),
        (
            'MaxPool3D(%a) primitive_attrs: {kernel_size: 3, pad_mode: "CALCULATED", '
            "pad_list: (1, 1, 1, 1, 1, 1)}",
            ["<Tensor[Float32], (1, 2, 4, 4, 4)>"],
            "pads=(1, 1, 1, 1, 1, 1)",
        ),
        ("LRN(%a) primitive_attrs: {depth_radius: 2, alpha: 0.1}", [X], "size=5, alpha=0.5"),
    ],
)
def test_validated_nodes(read, call, types, expected):
    [case] = read(validated(call, *types)).cases
    assert expected in str(case)
    assert not case.invalid
    assert case.origins[0].name == "Default/layer-op0"


@pytest.mark.parametrize(
    ("call", "operand", "reason"),
    [
        ("ReLU(%a)", "<Tensor[Float32], (-1, 4)>", "dynamic shape"),
        ("ReLU(%a)", "<Tensor[Complex64], (2, 4)>", "dtype"),
        ('MaxPool(%a) primitive_attrs: {format: "NHWC"}', X, "channels-last"),
    ],
)
def test_what_the_oracle_lacks_is_skipped(read, call, operand, reason):
    [node] = read(validated(call, operand)).skipped
    assert node.computes
    assert reason in node.reason


def test_a_declared_shape_checks_the_oracle(read):
    [warning] = read(validated("Flatten(%a)", X, result="<Tensor[Float32], (8, 30)>")).warnings
    assert ":4: Flatten declares [8, 30], but the oracle gives [2, 120]" in warning


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n"),
        lambda text: text.replace("  ", "\t"),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: re.sub(r"(?i)total \w+", "\x1b[31m\\g<0>\x1b[0m", text),
        lambda text: "Menu\n100% }\n" + re.sub(r"(?m)^ *", "- ", text) + "\nShare (this\n",
    ],
)
def test_the_way_it_was_saved_changes_nothing(read, save):
    assert summary(read(save(DAT))) == summary(read(DAT))
    assert summary(read(save(FAILED_IR), SHAPES)) == summary(read(FAILED_IR, SHAPES))


@pytest.mark.parametrize("text", [DAT, FAILED_IR])
def test_every_truncation_is_refused(read, text):
    for end in range(25, len(text) - 2, 7):
        with pytest.raises(BadInput, match=r"dump:\d+: "):
            read(text[:end])


@pytest.mark.parametrize(
    ("limits", "option"), [(Limits(nodes=3), "--max-nodes"), (Limits(nesting=2), "--max-nesting")]
)
def test_limits(read, limits, option):
    with pytest.raises(BadInput, match=option):
        read(DAT, {}, limits)


@pytest.mark.parametrize("text", [DAT, FAILED_IR.replace("x : <null>", f"x : {X}")])
def test_mangling(tmp_path, text):
    assert_survives_mangling(text, tmp_path)


def test_ten_times_the_text_costs_at_most_twelve_times_as_much(read):
    def cost(copies):
        calls = Counter()
        tracemalloc.start()
        sys.setprofile(lambda frame, event, argument: calls.update([event]))
        try:
            read(DAT * copies)
            return calls.total(), tracemalloc.get_traced_memory()[1]
        finally:
            sys.setprofile(None)
            tracemalloc.stop()

    read(DAT)
    assert all(large <= 12 * small for small, large in zip(cost(2), cost(20), strict=True))


def derive_shared(name):
    derived = derive([SHARED / name])
    assert not derived.warnings
    assert not derived.lacking_inputs
    assert_each_node_once((SHARED / name).read_text(), derived)
    return derived, Counter(case.op.name for case in derived.cases for _ in case.origins)


@needs_shared
def test_esrgan():
    derived, counts = derive_shared("documents/esrgan-mindspore-ir.txt")
    assert (counts["conv"], counts["concat"], counts["batch_norm"]) == (359, 276, 7)
    assert [o.line for case in derived.cases if case.invalid for o in case.origins] == [2388]
    lines = (SHARED / "documents/esrgan-mindspore-ir.txt").read_text().split("\n")
    assert not [n for n in derived.skipped if n.computes and " : Tensor" in lines[n.line - 1]]


@needs_shared
def test_public_dumps():
    derived, counts = derive_shared("models/mindspore/classifier_2x.ir")
    assert [counts[op] for op in ("conv", "batch_norm", "max_pool", "matmul")] == [3, 3, 3, 2]
    assert [case.op.name for case in derived.cases if case.invalid] == ["softmax_cross_entropy"]
    derived, _ = derive_shared("models/mindspore/conv_channel_mismatch.dat")
    assert [case.invalid for case in derived.cases] == ["x has 1 channels, the weight needs 3"]
