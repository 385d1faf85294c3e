import numpy as np
import pytest
from param_files import by_name, param_text, read_text, reasons

from opparity.harness.basics.errors import BadInput
from opparity.harness.dialects.dialect import Trial, Unsupported
from opparity.harness.dialects.ncnn import DIALECT
from opparity.ops.binary import Mul
from opparity.ops.case import Case
from opparity.ops.casefile import designed_cases
from opparity.ops.channel_shuffle import ChannelShuffle
from opparity.ops.conv import Conv
from opparity.ops.operator import operators
from opparity.ops.oracle import expect, make_data
from opparity.ops.pool import MaxPool
from opparity.ops.reshaping import Permute, Reshape
from opparity.ops.slicing import Slice, Split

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
        ("Slice 0=1,-233,-233", Split(1, (1, 2, 3)), []),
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
    assert cases["excite"].assumed == ("without the layer's fused Sigmoid",)


def test_only_understood_fields_are_kept_as_written(tmp_path):
    layer = "Convolution mine 1 1 x y 0=2 1=3 4=-233 6=108 9=2 -23310=1,0.1 31=1"
    [case] = read_text(tmp_path, param_text(INPUT, layer)).cases
    assert case.origins[0].written == "Convolution 0=2 1=3 4=-233 6=108"


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        ("YoloDetectionOutput n 1 1 x y", "no operator computes YoloDetectionOutput"),
        ("Convolution n 1 1 x y 0=2 1=3 6=108 8=2", "is quantised"),
        ("Convolution n 1 1 x y 0=2 1=3 6=100", "does not fit"),
        ("Softmax n 1 1 x y 0=1", "too old"),
        ("HardSwish n 1 1 x y", "with this alpha"),
        ("Slice n 1 1 x y -23300=2,6", "not of the length it states"),
    ],
)
def test_a_layer_without_a_case_is_listed_and_so_are_its_readers(tmp_path, layer, reason):
    found = reasons(read_text(tmp_path, param_text(INPUT, layer, "ReLU after 1 1 y z")))
    assert reason in found["n"]
    assert found["after"] == "the shape of its input y is not known"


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
        # Across channels an even window has no side in ncnn (lrn-even-size); the reader picks one.
        if (
            case.op.name == "lrn"
            and case.op.region == "across"
            and case.op.reach[1] > case.op.reach[0]
        ):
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
