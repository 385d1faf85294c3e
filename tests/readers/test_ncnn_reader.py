import numpy as np
import pytest
from param_files import by_name, param_text, read_text, reasons

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Trial, Unsupported
from opparity.harness.dialects.ncnn import DIALECT
from opparity.harness.readers.param.graph import NO_SHAPE
from opparity.ops.binary import Mul
from opparity.ops.case import Case
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.conv import Conv
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.reshaping import Permute, Reshape
from opparity.ops.slicing import Slice, Split
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.spatial.pool import MaxPool
from opparity.ops.suite.casefile import designed_cases

X = (1, 6, 7, 8)
INPUT = "Input input 0 1 x 0=8 1=7 2=6"


@pytest.mark.parametrize(
    ("layer", "op", "weights"),
    [
        ("Convolution 0=2 1=3 4=1 14=2 6=108", Conv(pads=(2, 1, 2, 1)), [(2, 6, 3, 3)]),
        ("Convolution 0=2 1=3 11=1 4=1 15=0 6=36", Conv(pads=(1, 1, 1, 0)), [(2, 6, 1, 3)]),
        ("Convolution 0=1 1=3 3=2 4=-234 6=54", Conv((2, 2), (1, 1, 1, 0)), [(1, 6, 3, 3)]),
        ("Pooling 1=3 2=2", MaxPool((3, 3), (2, 2), ceil=True), []),
        ("Pooling 1=3 2=2 5=2", MaxPool((3, 3), (2, 2), (1, 0, 1, 1)), []),
        ("ShuffleChannel 0=2 1=1", ChannelShuffle(3), []),
        ("Permute 0=3", Permute((0, 2, 3, 1)), []),
        ("Reshape 0=0 1=-1", Reshape((1, 42, 8)), []),
        ("Interp 0=1 1=2.f 2=2.f", Interpolate("nearest", scales=(2.0, 2.0)), []),
        ('Reshape 6="*(0w,2),-1,//(0c,2)"', Reshape((1, 3, 7, 16)), []),
        ("Crop 0=1 6=2 3=-233 4=3 5=-233", Slice((1, 2, 3), (0, 0, 1), (6, 3, 6)), []),
    ],
)
def test_fields_take_the_defaults_of_ncnn(tmp_path, layer, op, weights):
    kind, _, fields = layer.partition(" ")
    [case] = read_text(tmp_path, param_text(INPUT, f"{kind} n 1 1 x y {fields}")).cases
    assert str(case) == str(Case.of(op, [X, *weights]))


def test_a_pooled_vector_lines_up_with_the_channels(tmp_path):
    text = param_text(
        INPUT,
        "Split split 1 2 x x1 x2",
        "Pooling pool 1 1 x1 pooled 0=1 4=1 -23330=4,1,6,1,1",
        "Convolution excite 1 1 pooled gate 0=6 1=1 6=36 9=4",
        "BinaryOp gated 2 1 x2 gate y 0=2",
    )
    derived = read_text(tmp_path, text)
    cases = by_name(derived)
    assert not derived.warnings
    assert cases["gated"].id == Case.of(Mul(), [X, (1, 6, 1, 1)]).id
    assert [step.case.op.name for step in cases["excite"].op.steps] == ["conv", "sigmoid"]
    assert cases["excite"].origins[0].written.endswith("9=4 reads=x0:1x6 writes=1x6")


def test_slices_share_what_is_left(tmp_path):
    [case] = read_text(tmp_path, param_text(INPUT, "Slice n 1 3 x a b c 0=1,-233,-233")).cases
    assert case.op == Split(1, (1, 2, 3))


def test_every_field_is_kept_as_written_and_an_unknown_one_is_named(tmp_path):
    fields = "0=2 1=3 4=1 6=108 9=2 -23310=1,0.1 31=1 29=5"
    derived = read_text(tmp_path, param_text(INPUT, f"Convolution mine 1 1 x y {fields}"))
    [case], [warning] = derived.cases, derived.warnings
    assert case.origins[0].written == f"Convolution {fields}"
    assert case.assumed == ("the field 29 of Convolution changes nothing",)
    assert ":4: Convolution has the field 29, which opparity does not know" in warning


@pytest.mark.parametrize(
    ("fields", "right"),
    [
        ("9=1", [0, 0, 1, 4]),
        ("9=2 -23310=1,0.5", [-2, -0.5, 1, 4]),
        ("9=3 10=-2.0,2.0", [-2, -1, 1, 2]),
        ("9=4", [0.017986, 0.268941, 0.731059, 0.982014]),
        ("9=5", [-0.072592, -0.303401, 0.865098, 3.997413]),
        ("9=6 -23310=2,0.2,0.5", [0, -0.3, 0.7, 4]),
    ],
)
def test_a_fused_activation_is_part_of_its_layer(tmp_path, fields, right):
    text = param_text("Input in 0 1 x 0=1 1=4", f"InnerProduct n 1 1 x y 0=1 2=1 {fields}")
    [case] = read_text(tmp_path, text).cases
    [y] = expect(case, [np.float32([[[-4], [-1], [1], [4]]]), np.float32([[1]])])
    np.testing.assert_allclose(y.value.ravel(), right, atol=1e-6)


@pytest.mark.parametrize(
    ("layer", "reason", "invalid"),
    [
        ("YoloDetectionOutput n 1 1 x y", "no operator computes YoloDetectionOutput", False),
        ("Convolution n 1 1 x y 0=2 1=3 6=100", "does not fit", False),
        ("Convolution n 1 1 x y 0=2 1=3 6=108 9=3 10=0.0", "lacks its parameters", True),
        ("Pooling n 1 1 x y 1=2 stride=2", "stride is not the number of a field", True),
        ("Reduction n 1 1 x y 1=0 -23303=1,1", "too old", True),
        ("Slice n 1 1 x y -23300=2,6", "not of the length it states", False),
        ('Reshape n 1 1 x y 6="//(0w,0)"', "cannot be worked out", False),
    ],
)
def test_the_readers_of_a_layer_without_a_shape_follow_from_it(tmp_path, layer, reason, invalid):
    after = "Split copy 1 2 y y1 y2", "MVN odd 1 1 y1 z", "ReLU a 1 1 z u", "ReLU b 1 1 y2 v"
    derived = read_text(tmp_path, text := param_text(INPUT, layer, *after))
    first, odd, *others = (node for node in derived.skipped if node.computes)
    assert (reason in first.reason, first.invalid) == (True, invalid)
    assert odd.reason == "no operator computes MVN"
    assert [(node.reason, node.follows) for node in others] == [(NO_SHAPE, 4)] * 2
    assert "--input y=" in derived.warnings[0]
    supplied = by_name(read_text(tmp_path, text, input_shapes={"y": (1, 5, 2)}))
    assert [str(supplied[name]) for name in "ab"] == ["relu(float32[1,5,2])"] * 2


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ("Mystery n 1 1 x y -23330=4,2,5,3,1", (1, 3, 5)),
        ("MVN n 1 1 x y", X),
        ("YoloV5Focus n 1 1 x y", (1, 24, 3, 4)),
        ("rife.Warp n 2 1 x x y", X),
        ("UnaryOp n 1 1 x y 0=17", X),
        ("Softmax n 1 1 x y 0=1", X),
        ("Reduction n 1 1 x y 0=9 1=0 -23303=1,1 5=1", (1, 6, 8)),
        ("Padding n 1 1 x y 0=1 6=6", (1, 6, 8, 8)),
        ("PriorBox n 2 1 x x y -23300=1,6.0 -23301=1,9.0 -23302=1,2.0", (1, 2, 7 * 8 * 4 * 4)),
    ],
)
def test_an_untested_layer_of_a_known_shape_costs_only_itself(tmp_path, layer, shape):
    derived = read_text(tmp_path, param_text(INPUT, layer, "ReLU after 1 1 y z"))
    assert list(reasons(derived)) == ["n"]
    assert by_name(derived)["after"].inputs[0].shape == shape


def test_an_input_of_several_caches_is_no_layer_and_needs_no_shape(tmp_path):
    text = param_text(INPUT, "Input kv 0 2 k v", "SDPA n 5 1 x x x k v y", "ReLU after 1 1 y z")
    derived = read_text(tmp_path, text)
    assert "kv" not in reasons(derived) and not derived.lacking_inputs
    assert by_name(derived)["after"].inputs[0].shape == X


def test_a_pytorch_node_that_the_converter_left_does_not_make_it_a_pnnx_file(tmp_path):
    text = param_text(INPUT, "ReLU n 1 1 x y", "torch.eq left 1 1 y z")
    assert list(by_name(read_text(tmp_path, text))) == ["n"]


def test_open_axes_are_shown_with_a_line_to_paste(tmp_path):
    [message] = read_text(tmp_path, param_text("Input in 0 1 x 0=-1 1=-1 2=3")).lacking_inputs
    assert message.endswith("[1, 3, ?, ?]; supply them as in --input x=1x3x32x32")


def test_an_input_without_a_shape_needs_the_option(tmp_path):
    text = param_text("Input in 0 1 in0", "ReLU n 1 1 in0 y")
    assert "--input in0=" in read_text(tmp_path, text).lacking_inputs[0]
    [case] = read_text(tmp_path, text, input_shapes={"in0": (2, 3, 5, 5)}).cases
    assert case.inputs[0].shape == (2, 3, 5, 5)
    with pytest.raises(BadInput, match="must have a batch extent"):
        read_text(tmp_path, text, input_shapes={"in0": (5,)})


def one_layer_programs():
    for case in (case for name in operators() for case in designed_cases(name)):
        if case.invalid or case.op.facts(case.inputs).get("overhangs"):
            continue
        values = make_data(case, "normal", 0)
        programs = {}
        for spelling in DIALECT.spellings(case):
            try:
                program = DIALECT.lower(Trial(case, spelling, values, constant_weights=True))
            except Unsupported:
                continue
            if not program.composed:
                programs[program.source] = program
        yield from ((case, values, program) for program in programs.values())


def test_reading_what_the_dialect_wrote_gives_the_same_answers(tmp_path):
    """The suite holds the dialect's layers against ncnn itself, so this checks the reader too."""
    compared = set()
    for case, values, program in one_layer_programs():
        shapes = {name: feed.shape for name, feed in program.feeds.items()}
        derived = read_text(tmp_path, program.source, input_shapes=shapes)
        if len(derived.cases) != 1 or reasons(derived):
            continue
        [read] = derived.cases
        assert not derived.warnings
        assert not read.invalid, program.source
        sizes = [tensor.size for tensor in read.inputs]
        # A transposed weight is stored the other way round.
        if sizes == [value.size for value in values] and not getattr(case.op, "transpose", False):
            fed = [v.reshape(t.shape) for v, t in zip(values, read.inputs, strict=True)]
            for ours, right in zip(expect(read, fed), expect(case, values), strict=True):
                np.testing.assert_allclose(
                    ours.value.ravel(), right.value.ravel(), 1e-6, err_msg=program.source
                )
            compared.add(case.op.name)
    assert len(compared) >= 55
