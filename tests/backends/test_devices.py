"""`--device` with a third party's back end."""

import contextlib
import dataclasses

import pytest
from commands import ROOT

from opparity.harness.backend import Backend
from opparity.harness.environments.environment import Environment
from opparity.harness.judging.attempt import Sample
from opparity.harness.judging.case_run import CaseRun
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.concat import Concat

DRIVER = """
import numpy as np

def versions():
    return {"mine": "1"}

def find_device(settings):
    if settings["state"] == "missing":
        raise OSError("no card in the slot")
    return f"an {settings['device']}", "2.0"

def build(source, constants, settings):
    if settings.get("state") == "broken":
        raise OSError("the card is asleep")
    scope = {"join": np.concatenate}
    exec(source, scope)
    return lambda feeds: scope["model"](**feeds, **constants)
"""


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests" / "support" / "faulty")
    from faulty_backend import DIALECT

    (driver := tmp_path / "driver.py").write_text(DRIVER)

    def in_state(state):
        devices = {"npu": lambda own: dataclasses.replace(own, settings={"state": state})}
        return Backend(name="mine", summary="", dialect=DIALECT, driver=driver, devices=devices)

    return in_state


def ran(backend, device):
    case = Case.of(Concat(0), [(2,), (3,)])
    with contextlib.closing(Runtime(backend, Settings(device=device))) as runtime:
        run = CaseRun(case, runtime, [])
        run.take(Sample.generated(case, "normal", 0))
        return run.result(), runtime.info.machine


@pytest.mark.parametrize(("device", "names"), [("npu", ("an npu", "2.0")), (None, ("", ""))])
def test_the_driver_names_the_device(record, device, names):
    result, machine = ran(record("working"), device)
    assert (result.verdict, machine.device, machine.driver) == ("pass", *names)


@pytest.mark.parametrize(
    ("state", "device", "cause"),
    [
        ("missing", "npu", "no card in the slot"),
        ("broken", "npu", "the card is asleep"),
        ("working", "cuda", "mine has no --device cuda; it has npu"),
    ],
)
def test_a_device_that_cannot_be_used_is_unavailable_with_the_cause(record, state, device, cause):
    result, _ = ran(record(state), device)
    assert result.verdict == "unavailable"
    assert cause in result.detail


def test_builds_are_kept_apart(record):
    backend = dataclasses.replace(record("working"), environment=Environment.builtin("ncnn"))
    places = ({}, {"device": "npu"}, {"machine": "cortex-a53"}, {"machine": "neoverse-n1"})
    assert len({Runtime(backend, Settings(**place)).cache_folder for place in places}) == 4
