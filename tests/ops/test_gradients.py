"""The backward formulas against central differences of the references."""

import numpy as np
import pytest

from opparity.harness.judging.attempt import Sample
from opparity.harness.judging.backward import Backward
from opparity.ops.case import Case
from opparity.ops.graphs.graph import Graph
from opparity.ops.graphs.walk import precise
from opparity.ops.losses.probability_losses import KlDiv
from opparity.ops.operator import GRAPH, operators
from opparity.ops.oracle.gradients import differentiable, has_bound
from opparity.ops.reductions.reduce import ReduceMax
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.unary.piecewise import ReLU

WITHOUT_GRADIENT = {
    *("argmax", "bit_shift", "bitwise", "classify", "compare", "invert"),
    *("non_max_suppression", "one_hot"),
}


def cases_of(name):
    found = [c for c in designed_cases(name, True) if differentiable(c) and has_bound(c)]
    return [case for case in found if case.size < 20_000][:: 12 if name == GRAPH else 1]


@pytest.mark.parametrize("name", ["cumprod", "reduce_prod"])
def test_the_data_shows_a_gradient_that_divides_by_a_zero_factor(name):
    backward = Backward.after(Sample.generated(cases_of(name)[0], "integers", 0), 0)
    [x], [dx] = backward.values, backward.expected
    assert dx.value[x == 0].size == 1
    assert dx.value[x == 0].all()


def loss(case, values, cotangents):
    with np.errstate(all="ignore"):
        pairs = zip(case.reference(values), cotangents, strict=True)
    return np.concatenate([(y * dy).ravel() for y, dy in pairs if dy is not None])


@pytest.mark.parametrize("name", [*operators(), GRAPH])
def test_each_gradient_is_the_slope_of_the_reference(name):
    """Along a random direction, in which any wrong element would show."""
    rng, judged = np.random.default_rng(0), []
    for case in cases_of(name):
        step = 1e-1 if "cast" in (name, *case.op.keywords()) else 1e-7  # which it would round away
        sample = Backward.after(Sample.generated(case, "normal", 0), 0)
        for at, right in zip(sample.wanted, sample.expected, strict=True):
            bound, size = right.bound, np.abs(np.nan_to_num(right.value))
            is_sharp = size >= 0 if bound is None else bound <= 1e-2 * (size + size.mean()) + 1e-4
            direction = rng.normal(size=size.shape) * is_sharp
            ends = []
            for sign in (1, -1):
                values = list(map(precise, sample.values))
                values[at] = np.asarray(values[at] + sign * step * direction)
                ends.append(loss(case, values, sample.cotangents))
            with np.errstate(all="ignore"):
                slope = np.nansum(ends[0] - ends[1]) / (2 * step)
            terms = np.where(is_sharp, right.value, 0) * direction
            noise = 1e-7 * np.abs(np.nan_to_num(ends[0], posinf=0, neginf=0)).sum()
            near = pytest.approx(slope, abs=1e-5 * np.abs(terms).sum() + noise)
            assert terms.sum() == near, f"input {at} of {case}"
            judged += [is_sharp.mean()] * (at not in sample.optional or name == "range")
    assert bool(judged) == (
        name not in WITHOUT_GRADIENT and operators().get(name, Graph).has_gradient
    )
    assert np.mean(judged or 1) > 0.8


def sample_of(case, *values):
    return Backward.after(Sample.of(case, "integers", [np.float32(x) for x in values]), 0)


@pytest.mark.parametrize(("slope", "is_right"), [(0, True), (0.5, True), (1, True), (1.1, False)])
def test_any_slope_between_the_sides_of_a_kink_is_right(slope, is_right):
    sample = sample_of(Case.of(ReLU(), [(3,)]), [-1, 0, 1])
    judged = sample.judge([sample.cotangents[0] * np.float32([0, slope, 1])])
    assert judged.gradient == (() if is_right else (0,))


@pytest.mark.parametrize(
    ("shares", "is_right"),
    [([1, 0, 0], True), ([0.25, 0.75, 0], True), ([1, 1, 0], False), ([0.5, 0, 0.5], False)],
)
def test_tied_maxima_share_their_cotangent(shares, is_right):
    sample = sample_of(Case.of(ReduceMax((0,)), [(3,)]), [2, 2, 1])
    assert (sample.judge([sample.cotangents[0] * np.float32(shares)]).problem is None) == is_right


def test_only_an_auxiliary_input_may_be_answered_with_zeros():
    sample = Backward.after(Sample.generated(Case.of(KlDiv("sum"), [(4,), (4,)]), "normal", 0), 0)
    of_x, of_target = (np.float32(right.value) for right in sample.expected)
    assert sample.judge([of_x, 0 * of_target]).problem is None
    assert sample.judge([0 * of_x, of_target]).gradient == (0,)
    assert sample.judge([of_x, 2 * of_target]).gradient == (1,)
