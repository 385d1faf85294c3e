import dataclasses

import pytest
from onnx_models import document_of, lowered, model, model_of, node, ones
from shared_files import SHARED, needs_shared

from opparity.harness.dialects.onnx import DIALECT
from opparity.harness.readers.derive import read_document
from opparity.harness.readers.document import Document
from opparity.ops.graphs.sketch import Sketch


def test_the_edges_are_kept(tmp_path):
    nodes = [
        node("Relu", "x", "a"),
        node("Identity", "a", "b"),
        node("Identity", "w", "stored"),
        node("Sub", "stored b", "c"),
        node("Mine", "c", "d", domain="example"),
        node("Tanh", "c", "y"),
    ]
    wiring = document_of(model(nodes, {"x": [2, 3]}, {"w": 2 * ones(3)}), tmp_path).wiring
    relu, sub, tanh = wiring.layers
    assert sub.reads == (None, *relu.writes)
    assert sub.constants[0].tolist() == [2, 2, 2]
    assert tanh.reads == sub.writes
    assert wiring.read_elsewhere == {*sub.writes, *tanh.writes}


def test_a_chain_is_replayed_as_it_was_written(tmp_path):
    nodes = [node("Mul", "x w", "a"), node("ReduceSum", "a", "y", axes=[-1])]
    sample = model(nodes, {"x": [2, 3]}, {"w": 2 * ones(3)}, opset=11)
    mul, total = document_of(sample, tmp_path).wiring.layers
    sketch = Sketch()
    product = sketch.place(mul.case, [sketch.input(2, 3), sketch.constant(mul.constants[1])])
    chain = sketch.case(*sketch.place(total.case, product))
    chain = dataclasses.replace(chain, chains=((*mul.case.origins, *total.case.origins),))
    source = lowered(chain, *DIALECT.written(chain)).source
    assert source.startswith("opset 11\n")
    assert "weight x1: float32[3]\nv0 = Mul(x0, x1)\nv1 = ReduceSum(v0, axes=[-1])\n" in source
    assert model_of(lowered(chain, *DIALECT.written(chain))).opset_import[0].version == 11
    unwritten = dataclasses.replace(total.case.origins[0], written=None)
    assert not DIALECT.written(dataclasses.replace(chain, chains=((*mul.case.origins, unwritten),)))


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("faults/graphs/*.onnx")), ids=lambda p: p.stem)
def test_a_graph_that_shows_a_fault_is_read_whole(path):
    document = Document(path)
    read_document(document)
    assert not document.skipped
    layers = document.wiring.layers
    read = {value for layer in layers for value in layer.reads}
    assert all(set(layer.writes) <= read for layer in layers[:-1])
    assert document.wiring.read_elsewhere == set(layers[-1].writes)
