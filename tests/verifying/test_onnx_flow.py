"""Verify follows branches and loops, and takes computed settings from their values."""

import deep_models as deep
import flow_models as flow
import numpy as np
import planted
import pytest
from flow_models import graph, node, saved
from onnx import helper, numpy_helper

from opparity.harness.readers.limits import Limits
from opparity.harness.report import outcomes
from opparity.harness.verifying import verify

pytestmark = pytest.mark.runtime("onnxruntime")


def verified(sample, folder, fault=lambda graph: None, **options):
    model, inputs = sample
    with deep.injected(fault):
        return verify(saved(model, folder), None, inputs, ["onnxruntime"], **options)


def names(report, status):
    return [row.name for row in report.layers if row.status == status]


def untaken(report):
    return {x.name for x in report.skipped if "does not take" in x.reason and not x.computes}


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (flow.branching, 10),
        (flow.counted_loop, 6),
        (flow.growing_loop, 13),
        (flow.nested_loops, 7),
        (flow.scan, 5),
        (lambda: flow.scan(opset=9), 5),
        (flow.computed_settings, 13),
    ],
)
def test_each_layer_is_one_right_row_and_the_outputs_are_judged(make, rows, tmp_path):
    report = verified(make(), tmp_path)
    assert [(row.status, row.reason) for row in report.layers] == [("right", "")] * rows
    assert len(report.cases) == rows and outcomes.status(report) == 0
    assert report.outputs and all(row.error < 1e-5 for row in report.outputs)


@pytest.mark.parametrize(
    ("rate", "sign", "taken", "others"),
    [
        (16000, 1, "b/then_branch/f/then_branch/a", 6),
        (16000, -1, "b/then_branch/f/else_branch/a", 6),
        (8000, 1, "b/else_branch/a", 9),
    ],
)
def test_branches_not_taken_are_listed_apart(rate, sign, taken, others, tmp_path):
    report = verified(flow.branching(rate, sign), tmp_path)
    assert [name for name in names(report, "right") if name.endswith("/a")] == [taken]
    assert len(untaken(report)) == others and outcomes.status(report) == 0
    assert report.notes[0].startswith("Not taken on this input")


def test_a_loop_that_never_runs_hands_its_operands_on(tmp_path):
    model, inputs = flow.counted_loop(0)
    model.graph.node.append(node("Tanh", "last", "y"))
    model.graph.output[0].name = "y"
    report = verified((model, inputs), tmp_path)
    assert "last/body/p" in untaken(report) and names(report, "right") == ["y"]
    assert outcomes.status(report) == 0


def test_a_fault_that_only_the_added_nodes_cause_is_no_finding(tmp_path):
    def when_traced(whole):
        for inner in (inner for inner in flow.graphs_in(whole) if len(inner.output) > 4):
            planted.Fault("p", None, planted.ALWAYS, 1e-2)(inner)

    report = verified(flow.counted_loop(), tmp_path, when_traced)
    assert outcomes.status(report) == 0 and "upset it" in report.notes[-1]


@pytest.mark.parametrize("way", [planted.ALWAYS, planted.FUSED])
@pytest.mark.parametrize(
    ("make", "name", "window"),
    [
        (flow.branching, "a", "pa"),
        (flow.counted_loop, "p", ["xt", "p", "s", "next"]),
        (flow.nested_loops, "p", ["p", "s", "next"]),
        (flow.scan, "p", ["p", "s", "next"]),
    ],
)
def test_a_fault_only_inside_a_subgraph_is_located(make, name, window, way, tmp_path):
    def inside(whole):
        for inner in flow.graphs_in(whole):
            planted.Fault(name, None, way, 1e-3)(inner)

    blamed = {x.rpartition("/")[2] for x in deep.named(verified(make(), tmp_path, inside))}
    assert name in blamed and blamed <= {*window}


def test_a_fault_of_one_late_iteration_is_its_layer_s(tmp_path):
    def on_four_rows(whole):
        for inner in (whole, *flow.graphs_in(whole)):
            for at, own in reversed(list(enumerate(inner.node))):
                if own.op_type == "Erf":
                    y, own.output[0] = own.output[0], f"{at}r"
                    steps = [node("Size", f"{at}r", f"{at}n"), node("Neg", f"{at}r", f"{at}w")]
                    steps += [node("Constant", "", f"{at}m", value_int=32)]
                    steps += [node("Equal", f"{at}n {at}m", f"{at}is")]
                    steps += [helper.make_node("Where", [f"{at}is", f"{at}w", f"{at}r"], [y])]
                    for step in reversed(steps):
                        inner.node.insert(at + 1, step)

    report = verified(flow.growing_loop(), tmp_path, on_four_rows)
    assert names(report, "wrong") == ["all/body/b/else_branch/a"] and len(report.layers) == 13


def swapping(whole):
    for attribute in (a for own in whole.node if own.op_type == "If" for a in own.attribute):
        attribute.name = "else_branch" if attribute.name == "then_branch" else "then_branch"


def counting(count):
    def change(whole):
        for own in (own for own in whole.node if own.op_type == "Loop"):
            own.input[0] = "miscounted"
            whole.initializer.append(numpy_helper.from_array(np.array(count), "miscounted"))

    return change


def forwards(whole):
    for attribute in (a for own in whole.node for a in own.attribute):
        if attribute.name == "scan_output_directions":
            attribute.ints[0] = 0


@pytest.mark.parametrize(
    ("make", "fault", "wrong", "said"),
    [
        (flow.branching, swapping, "b", "does not take its then_branch"),
        (flow.counted_loop, counting(3), "last", "ends after only 3 iterations"),
        (flow.nested_loops, counting(5), "y", "does not end after 4 iterations"),
        (flow.scan, forwards, "last", "wrong values"),
    ],
)
def test_a_wrong_course_is_the_fault_of_its_node(make, fault, wrong, said, tmp_path):
    rows = [row for row in verified(make(), tmp_path, fault).layers if row.status == "wrong"]
    assert [row.name for row in rows] == [wrong] and said in rows[0].reason


def test_a_wrong_branch_that_exposing_hides_is_caught(tmp_path):
    report = verified(flow.branching(), tmp_path, lambda x: x.output[1:] or swapping(x))
    assert outcomes.status(report) == 1


def test_a_wrong_setting_is_blamed_on_the_layer_that_gives_it(tmp_path):
    def one_fewer(whole):
        for own in (own for own in whole.node if own.name == "length"):
            own.op_type = "ReduceMax"

    report = verified(flow.computed_settings(), tmp_path, one_fewer)
    assert names(report, "wrong") == ["length"] and "cut" in names(report, "untested")


def test_a_loop_past_the_limit_is_untested_unless_it_is_wrong(tmp_path):
    limits = Limits(iterations=3)
    report = verified(flow.counted_loop(), tmp_path, limits=limits)
    assert outcomes.status(report) == 4 and not names(report, "right")
    assert "--max-iterations" in report.layers[0].reason
    fault = planted.Fault("p", None, planted.ALWAYS, 1e-3)
    assert deep.named(verified(flow.counted_loop(), tmp_path, fault, limits=limits)) == {
        "last/body/p"
    }


def test_a_random_node_of_a_branch_gets_fixed_values(tmp_path):
    noisy = graph([node("RandomNormalLike", "x", "noise"), node("Add", "x noise", "t")], "", "t")
    nodes = [
        node("If", "is_noisy", "y", then_branch=noisy, else_branch=flow.dense("x", "Erf", "t"))
    ]
    report = verified(flow.sample(nodes, {"x": flow.floats(2, 8), "is_noisy": True}, "y"), tmp_path)
    assert names(report, "right") == ["y", "y/then_branch/t"] and not deep.named(report)
    assert not any("two runs" in note for note in report.notes)
