"""Every ONNX lowering inside a graph, and at every opset."""

import contextlib

import onnx
import pytest
from drawn import drawn_cases
from onnx_models import EXPRESSIBLE, NEWER, model_of, opset_for

from opparity.harness.dialects.dialect import Spelling, Trial, Unsupported
from opparity.harness.dialects.onnx import DIALECT
from opparity.harness.formats.onnx.written import Input, Written
from opparity.ops.binary.scale import BiasAdd
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import Sketch, operands_of
from opparity.ops.linear.matmul import InnerProduct
from opparity.ops.norms.per_sample import GroupNorm, LayerNorm
from opparity.ops.oracle.expected import make_data
from opparity.ops.reductions.softmax import Softmax
from opparity.ops.slicing.crop import Crop
from opparity.ops.spatial.pool import MaxPool
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.unary import Abs
from opparity.ops.unary.glu import GLU
from opparity.ops.unary.piecewise import ReLU


def lowered(case, spelling="plain", opset=None):
    opset = opset or opset_for(case)
    return DIALECT.lower(Trial(case, spelling, make_data(case, "integers", 0), True, opset))


def require_valid(case, program):
    model = model_of(program)
    for output, tensor in zip(model.graph.output, case.outputs, strict=True):
        for dim, extent in zip(output.type.tensor_type.shape.dim, tensor.shape, strict=True):
            dim.dim_value = extent
    onnx.checker.check_model(model, full_check=True)
    assert {node.fields["opset"] for node in program.nodes} == {model.opset_import[0].version}


def graphs_around(case):
    """The case with its float operands computed and shown, shared, and repeated."""
    for way in ("computed", "shared", "repeated"):
        sketch = Sketch()
        inputs = list(map(sketch.operand, operands_of(case)))
        floats = [at for at, x in enumerate(inputs) if x.tensor.dtype == "float32"]
        shown = [inputs[at].then(Abs()) for at in floats]
        if way == "computed":
            for at, value in zip(floats, shown, strict=True):
                inputs[at] = value
        if way == "repeated":
            inputs = [next(y for y in inputs if y.tensor == x.tensor) for x in inputs]
        if floats:
            yield sketch.case(*sketch.step(case.op, *inputs), *shown)


@pytest.mark.parametrize("op", EXPRESSIBLE)
def test_a_step_takes_computed_shared_and_repeated_operands(op):
    cases = [case for case in drawn_cases(op, 3) if not case.invalid]
    assert cases
    for graph in (graph for case in cases for graph in graphs_around(case)):
        require_valid(graph, lowered(graph))
        for spelling in DIALECT.spellings(graph)[1:]:
            with contextlib.suppress(Unsupported):
                require_valid(graph, lowered(graph, spelling))


@pytest.mark.parametrize("op", EXPRESSIBLE)
def test_a_model_is_valid_at_every_opset_or_is_not_written(op):
    cases = [case for case in designed_cases(op) if not case.invalid and case.size < 5000]
    written = set()
    for opset in range(7, onnx.defs.onnx_opset_version() + 1):
        for case in cases[opset % 4 :: 4] or cases:
            with contextlib.suppress(Unsupported):
                program = lowered(case, opset=opset)
                require_valid(case, program)
                assert model_of(program).opset_import[0].version <= opset
                written.add(opset)
    assert len(written) > (0 if op in NEWER else 12)


def after_relu(op, *shapes):
    sketch = Sketch()
    x = sketch.input(*shapes[0]).then(ReLU())
    return sketch.case(x.then(op, *(sketch.weight(*shape) for shape in shapes[1:])))


def types(program):
    return " ".join(node.type for node in program.nodes)


@pytest.mark.parametrize(
    ("op", "shapes", "spelling", "nodes"),
    [
        (BiasAdd(), [(1, 3, 2, 2), (3,)], "plain", "Add"),
        (InnerProduct(axis=2), [(2, 3, 4), (5, 4), (5,)], "plain", "MatMul Add"),
        (GLU(axis=1), [(2, 4)], "plain", "Split Sigmoid Mul"),
        (Softmax(axis=1), [(2, 3, 4)], "opset11", "Transpose Softmax Transpose"),
        (Softmax(axis=1, flatten=True), [(2, 3, 4)], "plain", "Flatten Softmax Reshape"),
        (
            LayerNorm(axis=1),
            [(2, 4), (4,), (4,)],
            "opset13",
            "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add",
        ),
    ],
)
def test_a_step_is_written_as_exporters_write_it(op, shapes, spelling, nodes):
    assert types(lowered(after_relu(op, *shapes), spelling)) == f"Relu {nodes}"


def test_plain_steps_take_the_opset_of_the_written_ones():
    relu = Written("Relu", 12, {}, [Input(0, (2, 4))], 1, [(2, 4)]).dumps()
    case, spelling = after_relu(GLU(axis=1), (2, 4)), str(Spelling(steps=(relu, None)))
    program = lowered(case, spelling, opset=19)
    require_valid(case, program)
    assert program.source.startswith("opset 12\n")
    with pytest.raises(Unsupported, match="needs opset 12; the newest here is 11"):
        lowered(case, spelling, opset=11)


def test_what_only_lends_its_shape_is_not_in_the_model():
    sketch = Sketch()
    x, reference = sketch.input(1, 2, 5, 5), sketch.input(1, 2, 3, 3).then(ReLU())
    program = lowered(sketch.case(x.then(Crop(axis=2), reference)))
    assert (types(program), len(program.feeds)) == ("Slice", 1)


def test_an_opset_that_lacks_something_says_what():
    pool = Case.of(MaxPool((2,), dilations=(2,)), [(1, 1, 5)])
    with pytest.raises(Unsupported, match="MaxPool has no dilations in opset 9"):
        lowered(pool, opset=9)


def test_the_withdrawn_group_normalization_is_not_written():
    case = Case.of(GroupNorm(groups=2), [(1, 4, 3), (4,), (4,)])
    assert "GroupNormalization" in types(lowered(case, opset=21))
    assert "GroupNormalization" not in types(lowered(case, opset=20))
