import dataclasses

import pytest

from opparity.harness.backend import backends
from opparity.harness.running.runner import Runner
from opparity.ops.binary import Add
from opparity.ops.case import Case
from opparity.ops.casefile import designed_cases

pytestmark = pytest.mark.runtime("relay")


def test_a_type_error_says_what_does_not_fit():
    with Runner() as runner:
        [result] = runner.run(Case.of(Add(), [(2, 3), (2, 4)]), ["relay"])
    assert "Incompatible broadcast type" in result.detail


def test_resize_is_right_without_the_pass_that_llvm_trips_over(tmp_path, monkeypatch):
    """The suite sees these cases refused, so nothing else checks their lowering or the cause."""
    relay = backends()["relay"]
    driver = tmp_path / "driver.py"
    without = 'opt_level=3, disabled_pass=["tir.CommonSubexprElimTIR"]'
    driver.write_text(relay.driver.read_text().replace("opt_level=3", without))
    monkeypatch.setitem(backends(), "relay", dataclasses.replace(relay, driver=driver))
    cases = [case for case in designed_cases("interpolate") if case.op.mode in ("linear", "cubic")]
    with Runner() as runner:
        verdicts = {runner.run(case, ["relay"])[0].verdict for case in cases}
    assert verdicts == {"pass"}
