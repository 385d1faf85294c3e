import numpy as np
import pytest

from opparity.harness.backends.ncnn.winograd import F23, F43, F63, applies, extra_bound
from opparity.harness.dialects.dialect import PLAIN, WRITTEN, Trial, Unsupported
from opparity.harness.dialects.ncnn import DIALECT
from opparity.ops.binary import Add
from opparity.ops.case import Case
from opparity.ops.concat import Concat
from opparity.ops.conv import Conv
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.tensor import Tensor
from opparity.ops.unary.piecewise import ReLU
from opparity.ops.unary.smooth import Softsign


def lower(op, inputs, spelling=PLAIN, constant=True):
    case = Case.of(op, inputs)
    return DIALECT.lower(Trial(case, spelling, make_data(case, "normal", 0), constant))


def layers(program):
    return [line.split() for line in program.source.splitlines()[2:]]


def test_a_convolution_is_one_layer_with_its_weights_in_file_order():
    case = Case.of(Conv((2, 1), (0, 1, 2, 3)), [(2, 3, 6, 5), (4, 3, 3, 2), (4,)])
    x, weight, bias = values = make_data(case, "normal", 0)
    program = DIALECT.lower(Trial(case, PLAIN, values, constant_weights=True))
    _, conv = layers(program)
    assert conv[0] == "Convolution"
    assert {"11=3", "1=2", "13=2", "3=1", "14=0", "4=1", "16=2", "15=3"} < set(conv)
    assert program.constants["weights"].tolist() == [0, *weight.flat, *bias]
    assert [feed.tolist() for feed in program.feeds.values()] == [x.tolist()]
    assert not program.composed


def test_work_along_axis_0_happens_in_a_batch_of_one():
    batched, whole = (lower(Concat(axis), [(2, 3, 4)] * 2) for axis in (1, 0))
    assert [feed.shape for feed in batched.feeds.values()] == [(2, 3, 4)] * 2
    assert [feed.shape for feed in whole.feeds.values()] == [(1, 2, 3, 4)] * 2


def test_no_blob_has_two_readers():
    program = lower(Softsign(), [(2, 3)])
    read = [name for words in layers(program) for name in words[4 : 4 + int(words[2])]]
    assert len(read) == len(set(read))
    assert "Split" in program.source
    assert program.composed


def test_a_float_field_fits_the_15_characters_that_ncnn_reads():
    text = layers(lower(ReLU(-1.1754944e-38), [(3,)]))[-1][-1].removeprefix("0=")
    assert len(text) <= 15
    assert np.float32(text) == np.float32(-1.1754944e-38)


def test_a_written_layer_keeps_its_own_fields_and_stores_its_weights():
    written = "ConvolutionDepthWise 0=2 1=3 4=-233 6=18 7=1"
    program = lower(Conv(pads=(1,) * 4), [(1, 1, 4, 4), (2, 1, 3, 3)], WRITTEN + written, False)
    kind, *words = layers(program)[-1]
    assert [kind, *words[5:]] == written.split()
    assert program.constants["weights"].size == 19


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        (Add(), [(2, 3), (2, 4)]),
        (Conv(), [(1, 4, 4, 4), (2, 3, 1, 1)]),
        (Conv(strides=(2, 2)), [(1, 2, 2, 2), (3, 2, 3, 3)]),
        (Interpolate("linear", (4, 4), coordinates="half_pixel"), [(1, 2, 1, 1)]),
        (Interpolate("cubic", (4, 4), coordinates="half_pixel"), [(1, 2, 5, 3)]),
    ],
)
def test_what_would_be_read_out_of_bounds_is_not_sent(op, inputs):
    with pytest.raises(Unsupported, match="out of bounds"):
        lower(op, inputs)


def test_a_blob_of_another_width_is_not_sent():
    with pytest.raises(Unsupported, match="no int64 blobs"):
        lower(Concat(0), [Tensor((2,), "int64")] * 2)


@pytest.mark.parametrize("transforms", [F23, F43, F63])
def test_the_transforms_convolve(transforms):
    case = Case.of(Conv(groups=2), [(2, 4, 9, 12), (6, 2, 3, 3)])
    values = [value.astype(np.float64) for value in make_data(case, "normal", 0)]
    [right] = expect(case, values)
    np.testing.assert_allclose(transforms.convolve(*values, 2), right.value, atol=1e-11)


@pytest.mark.parametrize(
    ("op", "weight", "picked"),
    [
        (Conv(), (9, 1, 3, 3), True),
        (Conv(), (1, 9, 3, 3), True),
        (Conv(groups=2), (18, 2, 3, 3), True),
        (Conv(), (8, 8, 3, 3), False),
        (Conv(groups=16), (16, 1, 3, 3), False),
        (Conv(strides=(1, 2)), (9, 9, 3, 3), False),
        (Conv(dilations=(2, 2)), (9, 9, 3, 3), False),
        (Conv(), (9, 9, 3, 2), False),
    ],
)
def test_the_allowance_is_only_for_what_ncnn_runs_by_winograd(op, weight, picked):
    assert applies(Case.of(op, [(1, weight[1] * op.groups, 6, 6), weight])) == picked


def test_the_allowance_does_not_excuse_half_precision():
    case = Case.of(Conv(), [(1, 16, 14, 14), (16, 16, 3, 3)])
    values = make_data(case, "normal", 0)
    [right] = expect(case, values)
    [narrow] = expect(case, [value.astype(np.float16) for value in values])
    allowed = right.bound + extra_bound(case, values, right)
    assert (np.abs(narrow.value - right.value) > allowed).mean() > 0.5
