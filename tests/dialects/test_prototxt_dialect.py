import dataclasses

import pytest
from drawn import cases, examples
from hypothesis import assume, given
from hypothesis import strategies as st

from opparity.harness.dialects.dialect import PLAIN, WRITTEN, Trial, Unsupported
from opparity.harness.dialects.prototxt import DIALECT, extended
from opparity.harness.readers.derive import derive
from opparity.ops.case import Case
from opparity.ops.concat import Concat
from opparity.ops.oracle.expected import make_data
from opparity.ops.reshaping import Permute, Reshape
from opparity.ops.suite.casefile import designed_cases

OWN_LAYERS = """adaptive_avg_pool bias_add concat conv conv_transpose crop dropout eltwise elu embed
flatten inner_product lrn max_pool permute power prelu reduce_mean relu repeat reshape scale softmax
split"""


def lower(case, spelling=PLAIN, dialect=DIALECT):
    return dialect.lower(Trial(case, spelling, make_data(case, "normal", 0), True))


def meaning(case):
    """Without what a layer cannot say: the dtype of indices, and an idle rounding."""
    op = dataclasses.replace(case.op, ceil=True) if hasattr(case.op, "ceil") else case.op
    return op, [tensor.shape for tensor in case.inputs], case.outputs


@pytest.mark.parametrize("name", OWN_LAYERS.split())
def test_every_spelling_reads_back_as_its_case_and_replays(tmp_path, name):
    valid = [case for case in designed_cases(name) if not case.invalid]
    assert sum(spellings_read_back(case, tmp_path) for case in valid)


@pytest.mark.parametrize("name", OWN_LAYERS.split())
@examples(3)
@given(data=st.data())
def test_a_drawn_case_reads_back_and_replays(tmp_path_factory, name, data):
    assume(spellings_read_back(data.draw(cases(name)), tmp_path_factory.getbasetemp()))


def spellings_read_back(case, folder):
    """Asserts that each spelling in one layer reads back as the case, and counts them."""
    path, count = folder / "net.prototxt", 0
    for spelling in DIALECT.spellings(case):
        try:
            program = lower(case, spelling, extended.DIALECT)
        except Unsupported:
            continue
        if program.composed:
            continue
        path.write_text(program.source)
        [found] = derive([path]).cases
        if case.op.name != "conv_transpose" or not any(case.op.output_padding):
            assert meaning(found) == meaning(case), program.source
        [written] = DIALECT.written(found)
        replay = lower(found, written, extended.DIALECT)
        assert sorted(replay.source.split()) == sorted(program.source.split())
        count += 1
    return count


def test_only_the_importer_gets_the_forks_permute():
    case = Case.of(Permute((1, 0)), [(2, 3)])
    stock, fork = lower(case), lower(case, dialect=extended.DIALECT)
    assert (stock.composed, "Permute" in stock.source) == (True, False)
    assert (fork.composed, "Permute" in fork.source) == (False, True)


@pytest.mark.parametrize(
    "written",
    [
        'type: "Python" bottom: "x0" top: "y0" python_param { module: "os" }',
        'type: "Concat" bottom: "x0" top: "y0" concat_param { axis: 0 }',
        'type: "Concat" bottom: "x0" top: "y0" python_param { module: "os" }',
        'type: "Concat" bottom: "x0" {',
    ],
)
def test_written_text_never_reaches_the_runtime_unchecked(written):
    case = Case.of(Concat(1), [(2, 3)])
    assert lower(case, WRITTEN + written).source == lower(case).source


def test_a_layer_that_no_longer_fits_its_shrunk_case_is_restated():
    case = Case.of(Reshape((1, 2, 400)), [(1, 2, 20, 20)]).shrunk()
    written = 'type: "Reshape" bottom: "x0" top: "y0" reshape_param { shape { dim: [1, 2, 400] } }'
    assert lower(case, WRITTEN + written).source == lower(case).source
