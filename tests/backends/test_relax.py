import contextlib

import pytest

from opparity.harness.backend import backends
from opparity.harness.judging.attempt import Sample, Variant, attempt
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.losses.nll_loss import NllLoss
from opparity.ops.tensor import Tensor

pytestmark = pytest.mark.runtime("relax")
PLAIN = Variant("plain", "constant")


@pytest.fixture(scope="module")
def runtime():
    with contextlib.closing(Runtime(backends()["relax"], Settings())) as shared:
        yield shared


def scaled(factors):
    sketch = Sketch()
    case = sketch.case(abs(sketch.input(2, 3)) * abs(sketch.constant(factors)))
    return Sample.generated(case, "normal", 0)


@pytest.mark.parametrize("optimise", [True, False])
def test_the_optimising_passes_run_unless_they_are_switched_off(runtime, optimise):
    program = PLAIN.lower(scaled([1, -2, 3]), runtime)
    reply = runtime.run(program, rewrites=True, optimise=optimise)
    assert ("FuseOps" in reply.rewrites) == optimise
    assert "LegalizeOps" in reply.rewrites


def test_modules_that_differ_in_one_constant_share_no_build(runtime):
    for sample in (scaled([1, 2, 3]), scaled([1, 2, 4])):
        assert attempt(sample, PLAIN, PLAIN.lower(sample, runtime), runtime).verdict == "pass"


def test_a_loss_that_is_written_out_runs_in_spite_of_the_float64_one_hot(runtime):
    case = Case.of(NllLoss("mean"), [(3, 5), Tensor((3,), "int64")])
    sample = Sample.generated(case, "normal", 0)
    expanded = Variant("expanded", "fed")
    assert attempt(sample, expanded, expanded.lower(sample, runtime), runtime).verdict == "pass"
