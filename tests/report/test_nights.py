"""Which parts a night takes, and what it is compared with."""

import dataclasses
from datetime import UTC, date, datetime, timedelta

import nightly
import pytest
from reports import night, report, result, save

from night import plan
from opparity.harness.backend import backends
from opparity.harness.basics.errors import Exit
from opparity.harness.judging.results import Night, Part
from opparity.harness.report import nights, outcomes, repeat
from opparity.harness.report.changes import compare
from opparity.harness.report.junit import junit
from opparity.harness.runtimes.info import Machine

DAY = date(2026, 3, 5)
EVERYTHING = {part.name for part in plan.rotation(DAY)}


def ended(parts, *states):
    """A night whose last parts ended in these states."""
    states = ["done"] * (len(parts) - len(states)) + list(states)
    told = (dataclasses.replace(p, state=s) for p, s in zip(parts, states, strict=True))
    return Night(modes={}, parts=tuple(told))


@pytest.mark.parametrize("first", range(4))
@pytest.mark.parametrize(
    ("days_apart", "has_history"), [(1, False), (1, True), (0, True), (2, True)]
)
def test_any_four_nights_cover_everything(first, days_apart, has_history):
    earlier = []
    for count in range(8):
        parts = plan.rotation(DAY + timedelta(first + count * days_apart))
        earlier.insert(0, ended(plan.share(parts, earlier if has_history else [])))
        names = [part.name for night in earlier[:4] for part in night.parts]
        assert count < 3 or sorted(names) == sorted(EVERYTHING)


def test_each_case_is_in_one_slice_of_the_full_size():
    parts = plan.rotation(DAY)
    assert {sum(p.holds(f"conv-{n}", "relay", "full") for p in parts) for n in range(200)} == {1}


def test_what_did_not_fit_comes_first_but_blocks_nothing_for_ever():
    parts = plan.rotation(DAY)
    first = plan.share(parts, [])
    earlier = [ended(first, "cut short", "waits")]
    second = plan.share(parts, earlier)
    assert second[:2] == first[-2:] and len(second) == len(first) + 2
    earlier.insert(0, ended(second, "cut short", *["waits"] * (len(second) - 1)))
    third = plan.share(parts, earlier)
    assert third[: len(second) - 1] == second[1:] and third[-1] == second[0]


def planned(tmp_path, *words):
    args = nightly.parse(["--reports", str(tmp_path), "--op", "concat", *words])
    tonight = plan.Plan(args)
    return tonight, tonight.report(datetime(2026, 3, 5, tzinfo=UTC), words).run.night


@pytest.mark.parametrize("words", [(), ("--mode", "all")])
def test_the_default_night_hunts_for_ten_minutes_and_ends_in_time(tmp_path, monkeypatch, words):
    monkeypatch.setattr(plan.Plan, "jobs", lambda *_: ([], []))
    tonight, made = planned(tmp_path, "--op", "all", *words)
    hunts = [tonight.hunt_seconds(part, made.parts) for part in made.parts if part.kind != "suite"]
    assert sum(hunts) == pytest.approx(600) and made.budget < 70 * 60
    assert made.parts[0].name == "quick suite"
    names = set(made.modes["quick"].backends)
    assert names >= {name for name, backend in backends().items() if backend.in_all}
    assert names >= {"ncnn@cortex-a53", "openvino@neoverse-n1", "ncnn+vulkan", "onnxruntime+webgpu"}
    assert "caffe@cortex-a53" not in names


def test_a_target_reaches_all_modes_but_those_that_cap_it(tmp_path, monkeypatch):
    monkeypatch.setattr(Machine, "instruction_sets", ["avx512", "avx2"])
    _, made = planned(tmp_path, "--mode", "all")
    assert made.modes["torch-compile"].backends == ("torch-compile",)
    assert [made.modes[m].targets["mindspore"] for m in ("quick", "full")] == ["native", "avx2"]
    _, made = planned(tmp_path, "--mode=all", "--backend=caffe", "--target=mindspore=native")
    assert "torch-compile" not in made.modes


def test_what_the_chosen_suite_leaves_out_is_not_lost(tmp_path):
    tonight, _ = planned(tmp_path, "--backend", "relay", "--mode", "none")
    blank = tonight.report(datetime(2026, 3, 5, tzinfo=UTC), ())
    left_out = {job.case.id for job in tonight.jobs(Part("quick"))[1]}
    assert left_out and set(blank.run.left_out_cases["relay"]) == left_out


def on(day, results, *parts, **fields):
    return night(results, parts, started=f"2026-03-0{day}T01:00:00+00:00", **fields)


def test_each_result_is_compared_with_the_last_night_that_ran_it(tmp_path):
    def full(name, verdict="pass", known=False):
        return result(name, "relay", verdict, known, mode="full")

    done, cut = Part("full", state="done"), Part("full", state="cut short")
    save(tmp_path / "1", on(1, [full("conv-0"), full("conv-1")], done))
    save(tmp_path / "2", on(2, [full("conv-1"), full("conv-2"), full("conv-3")], done))
    save(tmp_path / "3", on(3, [full("conv-2", "crash", known=True)], cut))
    save(tmp_path / "4", on(4, [result("conv-1", mode="grad")], Part("grad", state="done")))
    results = [full("conv-1", "crash", known=True), full("conv-2", "crash", known=True)]
    for part, expected in ((cut, ["conv-1"]), (done, ["conv-1", "conv-3"])):
        tonight = on(5, results, part, Part("grad"))
        changes = compare(nights.baseline(tmp_path, tonight), tonight).changes
        assert [(c.case, c.mode, c.regression) for c in changes] == [
            (case, "full", True) for case in expected
        ]


def test_a_plain_run_is_compared_with_the_nights_mode_of_its_kind():
    plain = report([result("conv-1", "caffe"), result("conv-1", "relay", "crash")])
    assert [c.subject for c in compare(night(), plain).changes] == ["conv-1 on relay"]
    regressions = [c.subject for c in compare(plain, night()).changes if c.regression]
    assert regressions == ["conv-1 on relay (avx2)"]


def test_a_part_that_waits_is_no_failure_and_no_pass(tmp_path):
    made = night([result("conv-1", mode="quick")])
    assert outcomes.status(made) == Exit.OK and outcomes.tone(made) == "warn"
    assert outcomes.headline(made) == "No divergence in what ran; 2 parts did not finish"
    assert '<skipped type="waits"' in junit(made, tmp_path)
    assert "--isa avx2" in repeat.commands(made, tmp_path, "relay", "avx2")[0].of("conv-1")


@pytest.mark.parametrize("fields", [{"regressions": 1}, {"finds_fail": True}])
def test_every_file_shows_a_night_that_fails_without_a_failing_result(tmp_path, fields):
    made = night([result("conv-1", mode="quick")], **fields)
    assert outcomes.status(made) == Exit.DIVERGENCE and outcomes.tone(made) == "bad"
    assert "<failure" in junit(made, tmp_path)
