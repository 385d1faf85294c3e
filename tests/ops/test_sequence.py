"""The sequence family, on values worked out on paper."""

import math

import numpy as np
import pytest
from worked import right

from opparity.ops.case import Case
from opparity.ops.oracle.expected import expect, make_data, too_wide
from opparity.ops.sequence.attention import Attention
from opparity.ops.sequence.fourier import Dft, Stft
from opparity.ops.sequence.recurrent import Gru, Lstm, Rnn
from opparity.ops.sequence.rotary import RotaryEmbedding
from opparity.ops.tensor import Tensor

A, LN2, LN3 = np.array, math.log(2), math.log(3)


# Two queries, and two keys whose scores are 0 and log 3. So the weights are 1/4 and 3/4.
QKV = [[[[[1], [1]]]], [[[[0], [LN3]]]], [[[[4], [8]]]]]


WORKED = [
    (RotaryEmbedding(), [[[[[1, 2, 3, 4, 5]]]], [[[0, 1]]], [[[1, 0]]]], [[[[-3, 2, 1, 4, 5]]]]),
    (RotaryEmbedding(True), [[[[[1, 2, 3, 4]]]], [[[0, 1]]], [[[1, 0]]]], [[[[-2, 1, 3, 4]]]]),
    (Attention(), QKV, [[[[7], [7]]]]),
    (Attention(scale=2.0), QKV, [[[[7.6], [7.6]]]]),
    (Attention(after=0), QKV, [[[[4], [7]]]]),
    (Attention(after=0, offset=1), QKV, [[[[7], [7]]]]),
    (Attention(before=0), QKV, [[[[7], [8]]]]),
    (Attention(padded=True), [*QKV, A([1])], [[[[4], [4]]]]),
    (Attention(masked=True), [*QKV, [LN3, 0]], [[[[6], [6]]]]),
    (Attention(softcap=2.0, gives="capped"), QKV, [[[[0, 1], [0, 1]]]]),
]


@pytest.mark.parametrize(("op", "inputs", "wanted"), WORKED, ids=[row[0].name for row in WORKED])
def test_the_reference_gives_what_was_worked_out(op, inputs, wanted):
    np.testing.assert_allclose(right(op, *inputs), wanted, rtol=1e-6)


def expected(op, *values):
    values = [x if isinstance(x, np.ndarray) else A(x, "float32") for x in values]
    return expect(Case.of(op, [Tensor(x.shape, x.dtype.name) for x in values]), values)


def test_nothing_is_demanded_of_a_query_that_sees_no_key():
    [y] = expected(Attention(masked=True), *QKV, A([[False, False], [True, False]]))
    assert np.isinf(y.bound).ravel().tolist() == [True, False]


LOG3 = math.log(3)


def column(*values):
    return [[[value] for value in values]]


def test_each_direction_of_an_rnn_keeps_the_order_of_time():
    op = Rnn("bidirectional", bias=False, activation="relu")
    y = right(op, [[[1]], [[2]], [[3]]], [[[1]], [[1]]], [[[10]], [[10]]])
    assert y[..., 0, 0].T.tolist() == [[1, 12, 123], [321, 32, 3]]


@pytest.mark.parametrize(("resets_first", "inside"), [(False, 0.5 * 6), (True, 0.5 * 4 + 2)])
def test_a_gru_resets_the_recurrent_bias_or_not(resets_first, inside):
    op = Gru(initial=True, resets_first=resets_first)
    y = right(op, [[[1]]], column(LOG3, 0, -3), column(0, 0, 1), [[0] * 5 + [2]], [[[4]]])
    assert y.item() == pytest.approx(0.75 * 4 + 0.25 * math.tanh(inside - 3))


def test_an_lstms_gates_are_input_output_forget_and_cell():
    inputs = [[[1]]], column(0, LOG3, -LOG3, LOG3), column(0, 0, 0, 0), [[[0]]], [[[2]]]
    c = 0.25 * 2 + 0.5 * 0.8
    assert right(Lstm(bias=False, initial=True, gives=(2,)), *inputs).item() == pytest.approx(c)
    assert right(Lstm(bias=False, initial=True), *inputs).item() == pytest.approx(
        0.75 * math.tanh(c)
    )


@pytest.mark.parametrize("kind", [Rnn, Gru, Lstm])
def test_a_long_sequence_is_still_judged(kind):
    case = Case.of(*kind().example(100, 1, 8, 32))
    [y] = expect(case, make_data(case, "normal", 0))
    assert too_wide([y]) == 0
    assert np.median(y.bound) < 1e-3


def test_dft():
    signal, spectrum = column(1, 2, 3, 4), [[[10, 0], [-2, 2], [-2, 0]]]
    assert right(Dft(1, 4, onesided=True), signal).tolist() == spectrum
    assert right(Dft(1, 4, inverse=True, onesided=True), spectrum).tolist() == signal
    assert right(Dft(1, 2), signal).tolist() == [[[3, 0], [-1, 0]]]


def test_stft():
    y = right(Stft(2, 3), column(1, 2, 3, 4, 5, 6), [1, 10])
    assert y[0, ..., 0].tolist() == [[21, -19], [54, -46]]
