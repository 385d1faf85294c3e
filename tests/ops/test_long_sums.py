"""The bound of a long sum holds on data that rounds one way, and stays sharp on signed data."""

import numpy as np
import pytest

from opparity.harness.judging.judge import error_shares
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.linear.matmul import InnerProduct, Matmul
from opparity.ops.linear.weighted_sums import Bilinear, ConvTbc
from opparity.ops.mutants.arithmetic import lane_sum, running_sum
from opparity.ops.oracle.expected import expect
from opparity.ops.reductions.reduce import ReduceMean, ReduceSum
from opparity.ops.rounding import U, likeness, signed_sum_error
from opparity.ops.sequence.recurrent import Rnn
from opparity.ops.spatial.adaptive_pool import AdaptiveAvgPool
from opparity.ops.spatial.conv_transpose import ConvTranspose


def up_then_down(x):
    """The last quarter cancels the rest."""
    return np.where(np.arange(len(x)) < 0.75 * len(x), x, -3 * x)


def between_giants(x):
    return np.r_[1, x[2:] * U, -1]


TERMS = {
    "equal": lambda k, rng: np.full(k, 0.1),
    "equal, cancelling": lambda k, rng: up_then_down(np.full(k, 0.1)),
    "nearly equal, cancelling": lambda k, rng: up_then_down(rng.normal(0.1, 1e-6, k)),
    "roughly equal, cancelling": lambda k, rng: up_then_down(rng.normal(0.1, 1e-4, k)),
    "periodic": lambda k, rng: np.resize([0.1, 0.1, 0.1, -0.3], k),
    "a few values, sorted": lambda k, rng: np.sort(rng.choice(rng.normal(size=8), k)),
    "half zeros": lambda k, rng: up_then_down(np.resize([0.1, 0], k)),
    "tiny after a giant": lambda k, rng: np.r_[1, rng.random(k - 1) * U],
    "tiny between giants": lambda k, rng: between_giants(rng.random(k)),
    "tiny of both signs": lambda k, rng: np.r_[1, [U] * (k // 2 - 1), -1, [-U] * (k // 2 - 1)],
    "one sign, equal low digits": lambda k, rng: rng.integers(0, 1000, k) + 0.1,
    "normal, sorted": lambda k, rng: np.sort(rng.normal(size=k)),
    "wide, sorted": lambda k, rng: np.sort(np.ldexp(rng.normal(size=k), rng.integers(-12, 12, k))),
}
ORDERS = (
    running_sum,
    lambda terms: running_sum(terms[::-1]),
    lambda terms: running_sum(terms.reshape(-1, 9).T.ravel()),
    lambda terms: lane_sum(terms, 4),
    lambda terms: lane_sum(terms, 16),
    np.sum,
)
PRODUCTS = {
    "conv": lambda a, b: (Conv(), a.reshape(1, -1, 3, 3), b.reshape(1, -1, 3, 3)),
    "conv_transpose": lambda a, b: (ConvTranspose(), a.reshape(1, -1, 1), b.reshape(-1, 1, 1)),
    "inner_product": lambda a, b: (InnerProduct(), a[None], b[None]),
    "matmul": lambda a, b: (Matmul(), a, b),
}
SUMS = {
    "reduce_sum": lambda x: (ReduceSum((0, 2)), x.reshape(9, 1, -1)),
    "reduce_mean": lambda x: (ReduceMean((0,)), x),
    "adaptive_avg_pool": lambda x: (AdaptiveAvgPool((1, 1)), x.reshape(1, 1, -1, 9)),
}


def expected_of(op, *values):
    return expect(Case.of(op, [value.shape for value in values]), values)[0]


def largest_share(expected, terms, divisor=1):
    return max(error_shares(expected, np.asarray(order(terms) / divisor))[0] for order in ORDERS)


@pytest.mark.parametrize("count", [72, 4608, 73728])
@pytest.mark.parametrize("kind", TERMS)
def test_honest_sums_pass_in_any_order(kind, count):
    rng = np.random.default_rng(0)
    for scale in (1, *rng.uniform(1, 2, 3)):
        x = np.float32(scale * TERMS[kind](count, rng))
        for name, build in SUMS.items():
            divisor = 1 if name == "reduce_sum" else count
            assert largest_share(expected_of(*build(x)), x, divisor) <= 1, name
        for other in map(np.float32, (np.ones(count), rng.uniform(0.5, 1, count))):
            for name, build in PRODUCTS.items():
                for factors in ((x, other), (other, x)):
                    assert largest_share(expected_of(*build(*factors)), x * other) <= 1, name


@pytest.mark.parametrize("kind", ["equal", "equal, cancelling", "tiny between giants"])
def test_these_sums_break_the_bound_for_random_signs(kind):
    x = np.float32(TERMS[kind](73728, np.random.default_rng(0)))
    error = abs(running_sum(x) - x.sum(dtype=float))
    assert error > signed_sum_error(len(x)) * np.abs(x).sum()


@pytest.mark.parametrize("name", [*PRODUCTS, *SUMS])
@pytest.mark.parametrize("rectified", [False, True])
def test_on_signed_data_the_bound_grows_with_the_root_of_the_length(name, rectified):
    a, b = np.random.default_rng(0).standard_normal((2, 4608), np.float32)
    a = np.maximum(a, 0) if rectified else a
    op, *values = PRODUCTS[name](a, b) if name in PRODUCTS else SUMS[name](a * b)
    size = expected_of(op, *map(np.abs, values)).value
    assert expected_of(op, *values).bound <= 1.02 * signed_sum_error(4608) * size


def test_each_sum_has_its_own_likeness():
    flat, noise = up_then_down(np.full(400, 0.1)), np.random.default_rng(0).normal(size=400)
    rows = np.stack([flat, noise, 0 * noise])
    assert likeness(rows, (1,), 400).ravel() == pytest.approx([0.79, 0, 0], abs=0.06)
    pooled = expected_of(AdaptiveAvgPool((3,)), rows.reshape(1, 1, -1)).bound
    assert pooled.ravel() == pytest.approx(expected_of(ReduceMean((1,)), rows).bound)


BIASED = {
    "conv": lambda a, b, c: (Conv(), a.reshape(1, -1, 1, 1), b.reshape(1, -1, 1, 1), c),
    "inner_product": lambda a, b, c: (InnerProduct(), a[None], b[None], c),
    "conv_tbc": lambda a, b, c: (ConvTbc(), a.reshape(2, 1, -1), b.reshape(2, -1, 1), c),
    "bilinear": lambda a, b, c: (Bilinear(), a[None], c[None], b.reshape(1, -1, 1), c),
    "rnn": lambda a, b, c: (
        Rnn(activation="relu"),
        *(v.reshape(1, 1, -1) for v in (a, b, 0 * c)),
        np.r_[c, 0 * c][None],
    ),
}


@pytest.mark.parametrize("name", BIASED)
def test_a_sum_may_start_at_its_bias(name):
    terms, ones = np.full(32, 0.99 * U, np.float32), np.ones(32, np.float32)
    expected = expected_of(*BIASED[name](terms, ones, ones[:1]))
    answer = np.full(expected.value.shape, running_sum(np.r_[ones[:1], terms]))
    assert 0.5 < error_shares(expected, answer).max() <= 1
