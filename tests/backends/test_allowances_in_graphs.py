"""In a graph, an allowance is part of its own step's bound, and later steps inherit it."""

import numpy as np
import pytest

from opparity.harness.backend import backends
from opparity.harness.judging.attempt import Sample
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.sequence.attention import Attention
from opparity.ops.spatial.interpolate import Interpolate
from opparity.ops.suite.casefile import designed_cases
from opparity.ops.unary import Exp, Log
from opparity.ops.unary.smooth import Tanh

IMAGE = (1, 9, 6, 6)
STEPS = {
    "winograd": ("ncnn", Case.of(Conv(), [IMAGE, (9, 9, 3, 3)])),
    "fast-exp": ("mindspore", Case.of(Exp(), [IMAGE])),
    "fast-log": ("mindspore", Case.of(Log(), [IMAGE])),
    "fast-tanh": ("mindspore", Case.of(Tanh(), [IMAGE])),
    "cubic-table": ("mindspore", Case.of(Interpolate("cubic", (7, 11)), [IMAGE])),
}
GAIN = 1024


def amplified(step):
    """The step with a gain behind it, and a second output that does not depend on it."""
    sketch = Sketch()
    x = sketch.input(*IMAGE)
    y = x.then(step.op, *(sketch.weight(*tensor.shape) for tensor in step.inputs[1:]))
    return sketch.case(y * GAIN, x * 3)


def added(backend, sample):
    wide = backends()[backend].widen(sample.case, sample.values, sample.expected)
    return [a.bound - b.bound for a, b in zip(wide, sample.expected, strict=True)]


def test_each_allowance_is_tried():
    assert {a.name for b in ("ncnn", "mindspore") for a in backends()[b].allowances} == {*STEPS}


@pytest.mark.parametrize("name", STEPS)
def test_it_grows_with_what_follows_and_reaches_no_other_branch(name):
    backend, step = STEPS[name]
    whole = Sample.generated(amplified(step), "normal", 0)
    [alone] = added(backend, Sample.of(step, "normal", whole.values))
    behind, beside = added(backend, whole)
    assert alone.any()
    np.testing.assert_allclose(behind, GAIN * alone, rtol=0.02, atol=1e-9)
    assert not beside.any()


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.runtime(STEPS[n][0])) for n in ("winograd", "fast-tanh")],
)
def test_a_graph_that_needs_it_passes_and_names_it(name):
    backend, step = STEPS[name]
    with Runner() as runner:
        [result] = runner.run(amplified(step), [backend])
    assert (result.verdict, result.allowances) == ("pass", (name,))


@pytest.mark.runtime("mindspore")
def test_an_attention_inherits_that_of_its_softmax():
    shapes = [(2, 4, 2, 1), (2, 2, 2, 1), (2, 2, 2, 5), (2, 1, 2, 2)]
    with Runner(Settings(seed=504678606)) as runner:
        [result] = runner.run(Case.of(Attention(scale=0.3, masked=True), shapes), ["mindspore"])
    assert (result.verdict, result.allowances) == ("pass", ("fast-exp",))


@pytest.mark.parametrize("case", designed_cases("attention"), ids=str)
def test_that_of_an_attention_is_small_whatever_its_operands(case):
    [extra] = added("mindspore", Sample.generated(case, "normal", 0))
    assert np.nanmax(extra) < (0.1 if case.op.softcap else 1e-3)
