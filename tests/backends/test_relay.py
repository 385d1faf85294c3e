import pytest

from opparity.harness.judging.attempt import Sample, Variant, attempt
from opparity.harness.running.runner import Runner
from opparity.ops.binary import Add
from opparity.ops.case import Case
from opparity.ops.suite.casefile import designed_cases

pytestmark = pytest.mark.runtime("relay")


def test_a_type_error_says_what_does_not_fit():
    with Runner() as runner:
        [result] = runner.run(Case.of(Add(), [(2, 3), (2, 4)]), ["relay"])
    assert "Incompatible broadcast type" in result.detail


def test_resize_is_judged_without_the_pass_that_llvm_trips_over():
    """That build is cached first, and must not stand in for the plain one."""
    case = next(case for case in designed_cases("interpolate") if case.op.mode == "linear")
    with Runner() as runner:
        sample, relay = Sample.generated(case, "normal", 0), runner.runtime("relay")
        for spelling, verdict in [("without_cse", "pass"), ("plain", "refused")]:
            variant = Variant(spelling, "fed")
            assert attempt(sample, variant, variant.lower(sample, relay), relay).verdict == verdict
