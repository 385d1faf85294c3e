"""Graphs in case files."""

import json

import pytest
from commands import opparity

from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.graphs.sketch import Sketch
from opparity.ops.suite.casefile import CaseRecord
from opparity.ops.unary.piecewise import ReLU


def step(op, inputs, output, **attrs):
    return {"op": op, "attrs": attrs, "inputs": inputs.split(), "outputs": [output]}


def derive(folder, *steps, **attrs):
    inputs = [{"shape": [2, 3]}, {"shape": [2]}]
    case = {"op": "graph", "attrs": {"steps": steps, **attrs}, "inputs": inputs}
    (folder / "cases.json").write_text(json.dumps({"format": 1, "cases": [case]}))
    return opparity("derive", folder / "cases.json")


def only_case(done):
    assert done.returncode == 0, done.stderr
    (case,) = json.loads(done.stdout)["cases"]
    return case


def test_a_graph_of_one_step_is_that_case(tmp_path):
    case = only_case(derive(tmp_path, step("relu", "x0", "y")))
    assert (case["op"], case["id"]) == ("relu", Case.of(ReLU(), [(2, 3)]).id)


def test_names_and_a_step_out_of_order_change_no_id(tmp_path):
    one = only_case(derive(tmp_path, step("relu", "x0", "a"), step("neg", "a", "b")))
    other = only_case(derive(tmp_path, step("neg", "p", "q"), step("relu", "x0", "p")))
    assert one["op"] == "graph"
    assert one["id"] == other["id"]


def test_a_graph_survives_its_record():
    g = Sketch()
    y = g.input(1, 2, 3).then(Conv(), g.weight(2, 2, 1))
    case = g.case(y, y * g.constant([0.1, 2, 3]))
    assert CaseRecord.of(case).case() == case


@pytest.mark.parametrize(
    ("steps", "attrs", "message"),
    [
        (
            [step("add", "x0 b", "a"), step("neg", "a", "b")],
            {},
            "cycle: step 1 (a = add) -> step 2",
        ),
        (
            [step("relu", "x0", "a"), step("neg", "z", "b")],
            {},
            "step 2 (b = neg): nothing defines z",
        ),
        (
            [step("relu", "x0", "a"), step("add", "a x1", "b")],
            {},
            "step 2 (b = add): it does not fit",
        ),
        (
            [step("relu", "x0", "a"), step("neg", "a", "a")],
            {},
            "step 2 (a = neg): a is defined twice",
        ),
        ([step("relu", "x0", "a"), step("nag", "a", "b")], {}, "step 2 (b = nag): no operator"),
        ([step("relu", "", "a")], {}, "step 1 (a = relu): has no input"),
        ([step("relu", "x0", "a")], {"outputs": ["b"]}, "no step gives the graph's output b"),
        ([step("relu", "x1", "a")], {"constants": {"x1": [1]}}, "constant x1 do not fit"),
        ([], {}, "has no step"),
    ],
)
def test_a_bad_graph_is_refused_by_its_step(tmp_path, steps, attrs, message):
    done = derive(tmp_path, *steps, **attrs)
    assert done.returncode == 2
    assert "cases.json:1: " in done.stderr
    assert message in done.stderr
