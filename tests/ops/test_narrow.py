"""Narrow cases: their ids, their data, and what their bounds let through."""

import numpy as np
import pytest

from opparity.harness.judging.judge import judge
from opparity.harness.running.mutation import OURS, examine, mutation_cases, narrowed
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.data import DATA_SETS
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.linear.matmul import Matmul
from opparity.ops.mutants import implementations, narrow
from opparity.ops.norms.per_sample import LayerNorm
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.oracle.precisions import in_float32, in_precision
from opparity.ops.reductions.reduce import ReduceMean, ReduceSum
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.suite.casefile import CaseRecord
from opparity.ops.tensor import NARROW, Tensor, held, typed
from opparity.ops.unary import Exp
from opparity.ops.unary.piecewise import Threshold

each_dtype = pytest.mark.parametrize("dtype", NARROW)


def accepts(case, values, answer, dataset="normal"):
    values = [held(x, t.dtype) for x, t in zip(values, case.inputs, strict=True)]
    outputs = [held(answer, case.outputs[0].dtype)]
    return judge(case.outputs, expect(case, values, dataset), outputs).problem is None


@each_dtype
def test_a_narrow_case_is_one_of_its_own(dtype):
    wide = Case.of(Conv(), [(1, 2, 4, 4), (3, 2, 3, 3)])
    case = in_precision(wide, dtype)
    assert case.outputs == (Tensor((1, 3, 2, 2), dtype),)
    assert case.id != wide.id == in_float32(case).id
    assert CaseRecord.of(case).case() == case


@each_dtype
@pytest.mark.parametrize("dataset", [*DATA_SETS, "one_sign"])
def test_the_data_fits_the_type(dtype, dataset):
    [x] = make_data(Case.of(Softmax(1), typed(dtype, (6, 40))), dataset, 0)
    assert np.array_equal(held(x, dtype), x)
    assert np.isfinite(held(np.square(x, dtype=float), dtype)).all()
    assert (x.min() >= 0) == (dataset == "one_sign")


def test_the_mean_of_4096_ones_is_not_a_half():
    case, ones = Case.of(ReduceMean((1,)), typed("float16", (1, 4096))), [np.ones((1, 4096))]
    assert accepts(case, ones, [1 - 2**-10])
    assert not accepts(case, ones, [0.99])


@pytest.mark.parametrize(("dtype", "limit"), [("float16", 2048), ("bfloat16", 256)])
def test_integers_are_exact_while_the_type_holds_their_sums(dtype, limit):
    for terms, is_exact in ((limit, True), (limit + 2, False)):
        case = Case.of(ReduceSum((0,)), typed(dtype, (terms,)))
        assert accepts(case, [np.resize([1, -1], terms)], 0.5, "integers") != is_exact


def test_an_overflow_is_excused_in_the_result_and_not_in_a_partial_sum():
    case, b = Case.of(Matmul(), typed("float16", (1, 3), (3, 1))), np.full((3, 1), 200)
    assert accepts(case, [[[200, 200, 200]], b], [[np.inf]])
    assert not accepts(case, [[[200, 200, -200]], b], [[np.inf]])


def test_an_attribute_may_be_rounded():
    case = Case.of(Threshold(0.3, -1), typed("float16", (2,)))
    just_above = float(np.float16(0.3))
    assert accepts(case, [[just_above, 1]], [just_above, 1])
    assert accepts(case, [[just_above, 1]], [-1, 1])
    assert not accepts(case, [[just_above, 1]], [-1, 1.001])
    norm = Case.of(LayerNorm(1, epsilon=1e-12, scale=False, bias=False), typed("float16", (2, 2)))
    assert accepts(norm, [[[3, 3], [1, -1]]], [[np.nan, np.nan], [1, -1]])
    assert not accepts(norm, [[[3, 3], [1, -1]]], [[0, 0], [np.nan, np.nan]])


@each_dtype
def test_a_graph_may_store_each_step(dtype):
    sketch = Sketch()
    case = in_precision(sketch.case((sketch.input(50) * 1.5).then(Exp()) - 1), dtype)
    [x] = make_data(case, "normal", 0)
    stepwise = held(np.exp(held(x * 1.5, dtype)), dtype) - 1
    assert accepts(case, [x], stepwise)
    assert not accepts(case, [x], stepwise * 1.1)


@each_dtype
@pytest.mark.parametrize("name", ["reduce_sum", "reduce_mean", "sigmoid", "softmax"])
def test_honest_rounding_passes_and_a_narrow_accumulator_does_not(name, dtype):
    special = [each for each in narrow.in_dtype(dtype) if each.op.name == name]
    honest = [each for each in implementations() if each.op.name == name and each.is_honest]
    cases = [case for case in narrowed(mutation_cases([name]), dtype) if case.op.name == name]
    records = examine([*special, *honest], cases, [0])
    assert all(record.answered and not record.misjudged(OURS) for record in records)
