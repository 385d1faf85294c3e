"""The chosen suite keeps what it promises. Where it no longer does, run tools/choose_suite.py."""

import dataclasses
import json
import runpy

import pytest
from commands import PYTEST, ROOT, SUITE, finish, opparity, start
from reports import report, result

from opparity.harness.backend import DEFAULT_BACKENDS, backends
from opparity.harness.report.changes import compare
from opparity.harness.running import selection
from opparity.harness.running.mutation import OURS, chosen_cases, examine, narrowed
from opparity.harness.running.runner import Runner
from opparity.harness.running.selection import Selection, choice, split_suite, suite
from opparity.harness.runtimes.settings import Settings
from opparity.ops.operator import GRAPH, operators

TOOL = runpy.run_path(str(ROOT / "tools" / "choose_suite.py"))
EVERYTHING = Selection((*operators(), GRAPH), DEFAULT_BACKENDS)
CONV = Selection(("conv",), DEFAULT_BACKENDS)


def pairs(jobs):
    return {(job.case.id, name) for job in jobs for name in job.backends}


def kinds_of_layer(case):
    return {(o.document, o.type, case.op.name, *case.op.stated()) for o in case.origins}


def promised(rows):
    found = set()
    for each in rows:
        case, op = each.case, each.case.op.name
        found.add(("a result", op))
        if each.is_native and not case.invalid:
            found |= {("native", op), *kinds_of_layer(case)}
            found |= {(op, v.spelling.partition(":")[0], v.weights) for v in each.programs}
            if op in TOOL["DEEPEST"]:
                found |= {(op, str(attribute)) for attribute in case.op.stated().items()}
        if each.is_native and op in TOOL["DEEPEST"]:
            found.add((op, case.flaw))
    return found


@pytest.mark.parametrize("name", TOOL["built_in_backends"]())
def test_a_back_end_keeps_its_operators_spellings_and_kinds_of_layer(name):
    rows = TOOL["lowered"](name)
    kept = [each for each in rows if name not in choice().get(each.case.id, ())]
    assert len(kept) < len(rows)
    assert promised(rows) - promised(kept) == set()


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_mutant_that_survives_it_in_a_narrow_type_survives_all_cases(precision):
    """tests/test_mutation.py has float32 and the gradients, where none may survive."""
    every = TOOL["all_cases"]()
    chosen = narrowed(chosen_cases(every), precision)
    ids = {case.id for case in chosen}
    kept, left_out = split_suite(EVERYTHING, Runner(Settings(precisions=(precision,))))
    assert ids & {job.case.id for job in left_out} <= {job.case.id for job in kept}
    others = [case for case in narrowed(every, precision) if case.id not in ids]
    for op in EVERYTHING.ops:
        alive = TOOL["mutants"](op, precision)
        for cases in (chosen, others):
            records = examine(alive, [case for case in cases if case.op.name == op], [0], [OURS])
            alive = [record.implementation for record in records if not record.rejections]
        assert [record.implementation.name for record in records if record.rejections] == []


def test_every_witness_runs_even_if_the_choice_lists_it(monkeypatch):
    runner = Runner()
    witnesses = {(d.witness, b) for b in DEFAULT_BACKENDS for d in runner.divergences(b)}
    monkeypatch.setattr(selection, "choice", lambda: {c.id: DEFAULT_BACKENDS for c, _ in witnesses})
    wanted = {(case.id, name) for case, name in witnesses if not case.is_narrow}
    assert wanted <= pairs(suite(EVERYTHING, runner))


def test_what_runs_and_what_is_left_out_make_all_cases():
    kept, left_out = map(pairs, split_suite(CONV, Runner()))
    assert left_out and not kept & left_out
    assert kept | left_out == pairs(suite(dataclasses.replace(CONV, all_cases=True), Runner()))


@pytest.mark.parametrize("option", [{"size": "full"}, {"cases": ("conv",)}, {"sample": 9}])
def test_these_options_reach_every_case(option):
    assert split_suite(dataclasses.replace(CONV, **option), Runner())[1] == []


def test_a_case_or_back_end_that_the_choice_never_saw_runs(monkeypatch):
    monkeypatch.setitem(backends(), "new", dataclasses.replace(backends()["relay"], name="new"))
    assert split_suite(Selection(("conv",), ("new",)), Runner())[1] == []
    case, name = min(pairs(split_suite(CONV, Runner())[1]))
    monkeypatch.delitem(choice(), case)
    assert (case, name) in pairs(suite(CONV, Runner()))


def test_diff_tells_what_is_left_out_from_what_vanished():
    old = report([result(f"conv-{n}", name) for n in "123" for name in ("caffe", "relay")])
    ran = [result("conv-1", "caffe"), result("conv-1", "relay")]
    left_out = {"caffe": ("conv-2", "conv-3"), "relay": ("conv-2", "conv-4")}
    comparison = compare(old, report(ran, left_out=4, left_out_cases=left_out))
    assert [(c.subject, c.regression) for c in comparison.changes] == [("conv-3 on relay", True)]
    assert comparison.conclusion.endswith("not compared: 3.")


@pytest.mark.runtime("caffe")
def test_run_and_pytest_say_how_many_they_leave_out(tmp_path):
    options = ["--op=relu", "--op=concat", "--backend=caffe", "-k", "relu"]
    done = opparity("run", *options, "-n", 1, "--report", tmp_path / "run")
    opparity("run", *options, "-n", 1, "--all-cases", "--report", tmp_path / "all")
    finish(start([*PYTEST, SUITE, *options, f"--report={tmp_path / 'pytest'}"], cwd=ROOT))
    chosen, every, tested = (
        json.loads((tmp_path / name / "report.json").read_text())["run"]
        for name in ("run", "all", "pytest")
    )
    count = every["planned"] - chosen["planned"]
    assert count == chosen["left_out"] == tested["left_out"] > 0
    assert (every["all_cases"], every["left_out"], chosen["all_cases"]) == (True, 0, False)
    for text in (
        done.stdout,
        *((tmp_path / "run" / n).read_text() for n in ("summary.md", "index.html")),
    ):
        assert f"leaves out {count} more" in text
    assert opparity("diff", tmp_path / "all", tmp_path / "run").returncode == 0
