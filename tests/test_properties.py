"""Hypothesis properties of opparity's own code, for every operator and for graphs."""

import msgspec
import numpy as np
import onnx
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from onnx_models import EXPRESSIBLE, lowered, model_of

from opparity import strategies
from opparity.harness.dialects.dialect import Unsupported
from opparity.harness.dialects.onnx import DIALECT
from opparity.harness.readers.derive import read_document
from opparity.harness.readers.document import Document
from opparity.harness.running.mutation import OURS, examine
from opparity.ops.casefile import FORMAT, CaseFile, CaseRecord
from opparity.ops.data import DATA_SETS
from opparity.ops.mutants import implementations
from opparity.ops.operator import operators
from opparity.ops.oracle import expect, make_data

NAMES = [*operators(), "graph"]


def examples(times):
    """Seeded, and so many times the profile's number."""
    return settings(max_examples=times * settings().max_examples, derandomize=True)


def cases(name):
    return strategies.graphs() if name == "graph" else strategies.cases(name)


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
def test_no_honest_implementation_passes_the_bound(name, data, seed):
    honest = [each for each in implementations() if each.op.name == name and each.is_honest]
    case = data.draw(cases(name).filter(lambda case: case.precision == "float32"))
    for record in examine(honest, [case], [seed]):
        assert (record.rejections.get((OURS, seed)), record.raised) == (None, None)


def computed(wiring, feeds):
    """The values of a model that was read, by name, from each layer's reference."""
    values = dict(feeds)
    for layer in wiring.layers:
        given = [
            layer.constants[at] if read is None else values[wiring.names[read]]
            for at, read in enumerate(layer.reads)
        ]
        shaped = [np.reshape(x, t.shape) for x, t in zip(given, layer.case.inputs, strict=True)]
        outputs = [e.value for e in expect(layer.case, shaped)]
        values.update(zip(map(wiring.names.get, layer.writes), outputs, strict=False))
    return values


@pytest.mark.parametrize("name", EXPRESSIBLE)
@examples(2)
@given(data=st.data())
def test_an_onnx_model_reads_back_with_its_meaning(tmp_path_factory, name, data):
    case = data.draw(cases(name))
    try:
        program = lowered(case, data.draw(st.sampled_from(DIALECT.spellings(case))))
    except Unsupported:
        reject()
    model, path = model_of(program), tmp_path_factory.getbasetemp() / "drawn.onnx"
    onnx.save(model, path)
    read_document(document := Document(path))
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    values = computed(document.wiring, {**stored, **program.feeds})
    expected = expect(case, make_data(case, "normal", 0))
    for output, ours in zip(model.graph.output, expected, strict=True):
        np.testing.assert_allclose(
            values[output.name].reshape(ours.value.shape), ours.value, 1e-4, 1e-5
        )
