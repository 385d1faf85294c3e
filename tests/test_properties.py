"""Hypothesis properties of opparity's own code, for every operator and for graphs."""

import msgspec
import pytest
from drawn import cases, examples
from hypothesis import given
from hypothesis import strategies as st

from opparity.harness.running.mutation import OURS, examine
from opparity.ops.data import DATA_SETS
from opparity.ops.mutants import implementations
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import expect, make_data
from opparity.ops.suite.casefile import FORMAT, CaseFile, CaseRecord

NAMES = [*operators(), "graph"]


@pytest.mark.parametrize("name", NAMES)
@examples(5)
@given(data=st.data())
def test_a_case_survives_a_case_file(name, data):
    case = data.draw(cases(name))
    text = CaseFile(FORMAT, (CaseRecord.of(case),)).dumps()
    (record,) = msgspec.json.decode(text, type=CaseFile).cases
    assert (record.case(), record.case().id) == (case, case.id)


@pytest.mark.parametrize("name", NAMES)
@examples(5)
@given(data=st.data(), dataset=st.sampled_from(DATA_SETS))
def test_the_reference_has_the_inferred_shapes_and_a_bound(name, data, dataset):
    case = data.draw(cases(name))
    values = make_data(case, dataset, seed=0)
    assert [v.shape for v in values] == [t.shape for t in case.inputs]
    expected = expect(case, values, dataset)
    assert [e.value.shape for e in expected] == [t.shape for t in case.outputs]
    assert all(e.bound is None or (e.bound >= 0).all() for e in expected)


@pytest.mark.parametrize("name", sorted({i.op.name for i in implementations() if i.is_honest}))
@examples(2)
@given(data=st.data(), seed=st.integers(0, 99))
def test_honest_implementations_stay_within_the_bound(name, data, seed):
    honest = [each for each in implementations() if each.op.name == name and each.is_honest]
    case = data.draw(cases(name).filter(lambda case: case.precision == "float32"))
    for record in examine(honest, [case], [seed]):
        assert (record.rejections.get((OURS, seed)), record.raised) == (None, None)
