"""Every dialect lowers an operator whose operand another step computes."""

import pytest
from drawn import after, computable, drawn_cases

from opparity.harness.backend import backends
from opparity.harness.dialects.dialect import PLAIN, Trial, Unsupported
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import Sketch, operands_of
from opparity.ops.operator import operators
from opparity.ops.oracle.expected import make_data
from opparity.ops.reshaping import Reshape
from opparity.ops.unary.piecewise import ReLU
from opparity.ops.unary.smooth import Sigmoid

DIALECTS = {backend.dialect: backend.language() for backend in backends().values()}


def lowered(dialect, case, spelling=PLAIN, constant_weights=True):
    """None if the dialect cannot express it."""
    try:
        return dialect.lower(Trial(case, spelling, make_data(case, "normal", 0), constant_weights))
    except Unsupported:
        return None


def with_constant(case, position):
    sketch, operands = Sketch(), list(operands_of(case))
    inputs = [
        sketch.weight(*x.tensor.shape) if at == position else sketch.operand(x)
        for at, x in enumerate(operands)
    ]
    return sketch.case(*sketch.step(case.op, *inputs))


@pytest.mark.parametrize("name", operators())
def test_any_operand_but_a_weight_may_be_computed_or_constant(name):
    for case in drawn_cases(name, 3):
        for title, dialect in DIALECTS.items():
            alone = lowered(dialect, case)
            for position in computable(case) if alone else ():
                program = lowered(dialect, after(case, position))
                assert program, f"{title}: input {position} of {case}"
                lends_only_its_shape = (name, position) == ("crop", 1)
                assert "relu" in program.source.lower() or lends_only_its_shape
                assert lowered(dialect, with_constant(case, position)), f"{title}: {case}"


@pytest.mark.parametrize("name", operators())
def test_a_computed_weight_is_used_or_else_unsupported(name):
    for case in drawn_cases(name, 2):
        for position in case.op.weights(case.inputs):
            if not case.inputs[position].is_float:
                continue
            graph = after(case, position)
            for dialect in DIALECTS.values():
                if program := lowered(dialect, graph, constant_weights=False):
                    assert "relu" in program.source.lower()


def two_activations(shown=False, viewed=False):
    sketch = Sketch()
    first = sketch.input(2, 3).then(Sigmoid())
    second = (first.then(Reshape((3, 2))) if viewed else first).then(ReLU())
    return sketch.case(second, *[first] * shown)


@pytest.mark.parametrize("title", DIALECTS)
@pytest.mark.parametrize("shown", [False, True])
def test_a_graph_of_a_runtimes_own_layers_is_not_composed(title, shown):
    assert not lowered(DIALECTS[title], two_activations(shown)).composed


@pytest.mark.parametrize(
    ("backend", "spelling", "field"),
    [("caffe", "in_place", "in_place"), ("torch", "inplace", "inplace")],
)
def test_a_layer_works_in_place_only_where_nothing_else_needs_the_memory(backend, spelling, field):
    def overwrites(case: Case):
        program = lowered(backends()[backend].language(), case, spelling)
        [relu] = [node for node in program.nodes if "relu" in node.type.lower()]
        return relu.fields.get(field)

    assert overwrites(two_activations())
    assert not overwrites(two_activations(shown=True))
    assert not overwrites(two_activations(shown=True, viewed=True))


def test_ncnn_gets_a_copy_of_an_output_that_a_layer_also_reads():
    program = lowered(backends()["ncnn"].language(), two_activations(shown=True))
    [split] = [line.split() for line in program.source.splitlines() if line.startswith("Split")]
    assert program.settings["outputs"][0]["blob"] in split[-2:]
