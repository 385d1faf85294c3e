"""A back end may leave the operators that it must decompose to the full suite."""

import dataclasses

import pytest

from opparity.harness.backend import backends
from opparity.harness.basics.errors import BadInput
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import Selection, suite


@pytest.fixture
def run_on(monkeypatch):
    strict = dataclasses.replace(backends()["caffe"], quick_compositions=(), known=None)
    monkeypatch.setitem(backends(), "caffe", strict)

    def run_on(op, names=("caffe", "torch"), **options):
        selection = Selection((op,), names, all_cases=True, **options)
        return {job.backends for job in suite(selection, Runner())}

    return run_on


def test_only_a_decomposed_operator_waits_for_the_full_size(run_on):
    assert run_on("selu") == {("torch",)}
    assert run_on("elu") == run_on("selu", size="full") == {("caffe", "torch")}
    assert run_on("selu", cases=("selu",)) == {("caffe", "torch")}


def test_a_selection_that_this_empties_says_so(run_on):
    with pytest.raises(BadInput, match="only at --size full"):
        run_on("selu", ("caffe",))
