"""The backward formulas against central differences of the references."""

import numpy as np
import pytest

from opparity.harness.judging.attempt import Sample
from opparity.harness.judging.backward import Backward
from opparity.ops.casefile import designed_cases
from opparity.ops.gradients import differentiable, has_bound
from opparity.ops.graphs.walk import precise
from opparity.ops.operator import GRAPH, operators

WITHOUT_GRADIENT = {
    *("argmax", "bit_shift", "bitwise", "classify", "compare", "invert"),
    *("non_max_suppression", "one_hot"),
}


def cases_of(name):
    found = [c for c in designed_cases(name, True) if differentiable(c) and has_bound(c)]
    return [case for case in found if case.size < 20_000][:: 12 if name == GRAPH else 1]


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
    assert bool(judged) == (name not in WITHOUT_GRADIENT)
    assert np.mean(judged or 1) > 0.8
