"""Special values and casts past a range: who gets them, what is demanded, and what is left open."""

import numpy as np
import pytest

from opparity.harness.judging.attempt import Sample
from opparity.ops import special
from opparity.ops.case import Case
from opparity.ops.data import ALL_SPECIAL
from opparity.ops.mutants import implementations
from opparity.ops.operator import Operator, as_list, operators
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.tensor import Tensor, held

NAN, INF = np.nan, np.inf
OPEN = object()

FOR_FINITE_VALUES = {
    "a comparison drops a NaN": "maximum minimum reduce_min scatter_elements scatter_nd "
    "multilabel_margin_loss top_k",
    "a choice is made by multiplying with 0": "relu relu6 threshold embed nll_loss",
    "an infinity meets a zero or itself": "sqrt log1p mod attention reduce_logsumexp",
}
"""Operators with an honest implementation that has one of the runtimes' known conventions."""

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def small_cases(name):
    return [c for c in designed_cases(name) if not (c.invalid or c.has_empty) and c.size < 2000]


@pytest.mark.parametrize("name", operators())
def test_each_operator_or_its_family_states_its_special_values(name):
    own = operators()[name].__mro__[: -len(Operator.__mro__)]
    assert any("special_values" in vars(kind) for kind in own)


def scattered(case, rng):
    """Any of the values, in any input."""
    values = [x.copy() for x in make_data(case, "normal", 0)]
    if floats := [x for x in values if x.dtype.kind == "f"]:
        x = floats[rng.integers(len(floats))]
        x.flat[rng.integers(0, x.size, rng.choice([1, 3, x.size]))] = rng.choice(ALL_SPECIAL)
    return Sample.of(case, "special", values)


@pytest.mark.parametrize("name", operators())
def test_honest_implementations_agree_wherever_the_values_stand(name):
    rng, cases = np.random.default_rng(0), small_cases(name)[:4]
    samples = [Sample.generated(case, "special", 0) for case in cases if special.applies(case)]
    samples += [scattered(case, rng) for case in cases for _ in range(3)]
    honest = [each for each in implementations() if each.is_honest and each.op.name == name]
    for sample in samples:
        assert all(y.bound is None or (y.bound >= 0).all() for y in sample.expected)
        if sample.is_undefined or name in " ".join(FOR_FINITE_VALUES.values()).split():
            continue
        for each in honest:
            outputs = as_list(each.run(sample.case.op, *(x.copy() for x in sample.values)))
            stored = [held(y, t.dtype) for y, t in zip(outputs, sample.declared, strict=True)]
            assert sample.judge(stored).problem is None, (each.name, sample.case)


@pytest.mark.parametrize("name", [name for name, op in operators().items() if op.special_values])
def test_the_data_set_demands_something_of_what_its_values_reach(name):
    for case in filter(special.applies, small_cases(name)):
        usual, own = (Sample.generated(case, each, 0).expected[0] for each in ("normal", "special"))
        is_judged = True if own.bound is None else np.isfinite(own.bound)
        if (is_judged & (own.value != usual.value)).any():
            return
    pytest.fail("no case shows a special value")


@pytest.mark.parametrize(
    "name", [name for name in operators() if small_cases(name)[0].op.mask_value]
)
def test_a_whole_row_is_masked(name):
    cases = [case for case in small_cases(name) if special.applies(case)]
    if name == "attention":
        inputs = [make_data(cases[0], "special", 0)[3]]
    else:
        inputs = [make_data(case, "special", 0)[0] for case in cases]
    lines = [np.moveaxis(x, axis, 0) for x in inputs for axis, n in enumerate(x.shape) if n > 2]
    assert any((np.isinf(line) & (line == line[0])).all(0).any() for line in lines)


def demanded(name, attrs, *inputs):
    """The first output, with OPEN for each element of which nothing is demanded."""
    values = [x if isinstance(x, np.ndarray) else np.float32(x) for x in inputs]
    case = Case.of(operators()[name](**attrs), [Tensor(x.shape, x.dtype.name) for x in values])
    right = expect(case, values, "special")[0]
    is_open = np.zeros(right.value.shape) if right.bound is None else np.isinf(right.bound)
    return [OPEN if o else y for y, o in zip(right.value.flat, is_open.flat, strict=True)]


ROWS = [[1, NAN, 5], [NAN, 1, 5]]
KEYS = [[[[1], [3]]]]
IGNORING = {"reduction": "none", "ignore_index": -1}


@pytest.mark.parametrize(
    ("name", "attrs", "inputs", "right"),
    [
        ("argmax", {"axis": 1}, [ROWS], [1, 0]),
        ("argmax", {"axis": 1, "smallest": True}, [ROWS], [1, 0]),
        ("argmax", {"axis": 0}, [[-INF, -INF]], [0]),
        ("top_k", {"axis": 0, "k": 2}, [[INF, 1, NAN]], [NAN, INF]),
        ("top_k", {"axis": 0, "k": 2, "largest": False}, [[INF, 1, NAN]], [1, INF]),
        ("reduce_logsumexp", {"axes": (1,)}, [[[-INF, -INF], [-INF, 2]]], [-INF, 2]),
        ("softmax", {"axis": 1}, [[[-INF, -INF], [-INF, 2]]], [NAN, NAN, 0, 1]),
        ("softmax", {"axis": 1}, [[[INF, 0], [0, 0]]], [OPEN, OPEN, 0.5, 0.5]),
        ("attention", {"masked": True}, [KEYS, KEYS, KEYS, [[-INF, -INF], [-INF, 0]]], [0, 3]),
        ("attention", {"after": 0}, [KEYS, KEYS, [[[[1], [NAN]]]]], [OPEN, NAN]),
        ("mod", {"truncated": True}, [[1, INF], [INF, 1]], [1, NAN]),
        ("pow", {}, [[NAN, NAN, 2], [0, 2, INF]], [OPEN, NAN, OPEN]),
        ("threshold", {"threshold": 1.0, "value": 0.0}, [[NAN, -INF]], [OPEN, 0]),
        ("silu", {}, [[-INF, NAN, 0]], [OPEN, NAN, 0]),
        ("prelu", {}, [[[1, -1]], [NAN]], [OPEN, OPEN]),
        ("nll_loss", IGNORING, [[[NAN, 0], [NAN, -2]], np.int64([-1, 1])], [OPEN, 2]),
        ("reduce_sum", {"axes": (1,)}, [[[3e38, 3e38, -INF], [1, 2, -INF]]], [OPEN, -INF]),
        ("quantize", {}, [[INF, -INF, NAN], 0.5], [255, 0, OPEN]),
        ("dynamic_quantize", {}, [[NAN, 1]], [OPEN, OPEN]),
        ("cast", {"to": "float16"}, [[1e5, -1e5, 65519, 65520]], [INF, -INF, 65504, INF]),
        ("cast", {"to": "float16"}, [np.int32([70000, -70000])], [INF, -INF]),
        ("cast", {"to": "int8"}, [np.int16([200, -129])], [-56, 127]),
        ("cast", {"to": "uint32"}, [np.int64([-1, 2**32 + 5])], [2**32 - 1, 5]),
        ("cast", {"to": "int8"}, [[200, NAN, INF, -3.5]], [OPEN, OPEN, OPEN, -3]),
        ("neg", {}, [np.int8([-128, 5])], [OPEN, -5]),
    ],
)
def test_what_is_demanded(name, attrs, inputs, right):
    assert demanded(name, attrs, *inputs) == pytest.approx(right, nan_ok=True)


@pytest.mark.parametrize(
    ("source", "to", "beyond"),
    [("float32", "float16", 65536), ("int64", "int32", 2**31), ("int32", "uint8", -1)],
)
def test_only_the_special_data_set_takes_a_cast_past_its_range(source, to, beyond):
    case = Case.of(operators()["cast"](to), [Tensor((30,), source)])
    assert special.applies(case)
    assert beyond in make_data(case, "special", 0)[0]
    assert beyond not in make_data(case, "edges", 0)[0]
