import pytest
from reports import AWKWARD, case, report, result, save, varied

from opparity.harness.report import changes
from opparity.harness.report.changes import ALTERED, BROKEN, DRIFT, FIXED, LOST, NEW, compare
from opparity.harness.report.files import write_report
from opparity.harness.report.history import trend
from opparity.harness.runtimes.info import BackendInfo


def with_state(state, **run):
    results = [result("concat-1")]
    if state:
        results.append(result("conv-1", verdict=state.split()[-1], known="known" in state))
    return report(results, **run)


@pytest.mark.parametrize(
    ("old", "new", "heading", "regression"),
    [
        ("pass", "mismatch", NEW, True),
        ("pass", "known mismatch", NEW, True),
        ("known mismatch", "mismatch", NEW, True),
        ("mismatch", "crash", NEW, True),
        (None, "refused", NEW, True),
        (None, "known crash", NEW, False),
        ("unsupported", "known refused", NEW, False),
        ("pass", None, LOST, True),
        ("pass", "unsupported", LOST, True),
        ("known mismatch", "unsupported", LOST, True),
        ("pass", "unavailable", LOST, True),
        ("unsupported", "error", BROKEN, True),
        (None, "unimplemented", BROKEN, True),
        ("known mismatch", "pass", FIXED, False),
        ("mismatch", "known mismatch", ALTERED, False),
        ("unimplemented", "pass", changes.GAINED, False),
        ("known refused", "known mismatch", changes.SILENCED, False),
    ],
)
def test_a_changed_verdict(old, new, heading, regression):
    (change,) = compare(with_state(old), with_state(new)).changes
    assert (change.case, change.heading, change.regression) == ("conv-1", heading, regression)


@pytest.mark.parametrize(
    ("old", "new", "seed", "shape", "listed"),
    [
        (0.05, 0.6, 7, (1,), True),
        (0.05, 0.6, 8, (64,), True),
        (0.05, 0.6, 8, (1,), False),
        (0.4, 0.9, 7, (64,), False),
        (0.001, 0.1, 7, (64,), False),
        (0.9, 0.1, 7, (64,), False),
    ],
)
def test_an_error_is_listed_when_it_moves_further_than_chance(old, new, seed, shape, listed):
    cases = [case("conv-1", shape)]
    before = report([result("conv-1", share=old)], cases)
    comparison = compare(before, report([result("conv-1", share=new)], cases, seed=seed))
    assert [change.heading for change in comparison.changes] == [DRIFT] * listed
    assert comparison.regressions == 0


def test_new_versions_are_listed_but_no_regression():
    def with_tvm(version, lock):
        info = BackendInfo(version=version, packages={"tvm": version, "numpy": "2"}, lock=lock)
        return report([result("conv-1")], backends={"relay": info})

    comparison = compare(with_tvm("0.19", "aa"), with_tvm("0.20", "bb"))
    ((heading, listed),) = comparison.sections()
    assert heading == changes.VERSIONS and comparison.regressions == 0
    assert [change.text for change in listed] == ["tvm 0.19 -> 0.20", "lock aa -> bb"]


def test_a_vanished_back_end_is_one_regression():
    both = report([result(f"conv-{i}", name) for i in range(9) for name in ("caffe", "relay")])
    (change,) = compare(both, report([result(f"conv-{i}") for i in range(9)])).changes
    assert (change.backend, change.heading, change.regression) == ("caffe", LOST, True)


def test_diff_catches_a_planted_regression_and_a_vanished_case(tmp_path, opparity):
    old = save(tmp_path / "old", report([result("conv-1"), result("conv-2"), result("conv-3")]))
    planted = result("conv-1", verdict="mismatch", detail=AWKWARD)
    new = save(tmp_path / "new", report([planted, result("conv-3")]))
    status, text = opparity("diff", old, new / "report.json")
    assert status == 1 and "\x1b" not in text
    assert "REGRESSION conv-1 on relay: pass -> mismatch" in text
    assert "REGRESSION conv-2 on relay: pass -> no result" in text
    status, text = opparity("diff", new, old)
    assert status == 0 and "0 regressions, 1 other change, 1 new result." in text


def test_old_failures_are_no_regression(tmp_path, opparity):
    status, text = opparity("diff", save(tmp_path / "a", varied()), save(tmp_path / "b", varied()))
    assert status == 0 and text.endswith("No changes.\n")


@pytest.mark.runtime("caffe")
def test_diff_is_quiet_for_two_real_runs_with_different_seeds(tmp_path, opparity):
    for seed in "12":
        selection = ["--op", "batch_norm", "--backend", "caffe", "-n", "1"]
        opparity("run", *selection, "--seed", seed, "--report", tmp_path / seed)
    status, text = opparity("diff", tmp_path / "1", tmp_path / "2")
    assert status == 0 and text.endswith("No changes.\n")


def test_a_long_list_is_cut_unless_all_is_asked_for(tmp_path, opparity):
    old = save(tmp_path / "old", report([result(f"conv-{i}") for i in range(31)]))
    new = save(tmp_path / "new", report([result("conv-0")], planned=31, complete=False))
    _, text = opparity("diff", old, new)
    assert "and 5 more" in text and "Incomplete" in text
    assert opparity("diff", old, new, "--all")[1].count("REGRESSION") == 30


def test_diff_refuses_what_it_cannot_compare(tmp_path, opparity):
    quick, full = save(tmp_path / "q", varied()), save(tmp_path / "f", varied(size="full"))
    for old, complaint in [
        (quick, "their cases differ"),
        (tmp_path / "absent", "No such file"),
        (tmp_path, "no earlier complete report of full size"),
    ]:
        status, text = opparity("diff", old, full)
        assert status == 2 and complaint in text


@pytest.fixture
def nights(tmp_path):
    """Of all these, only the first and second are earlier, sound and of the same size."""
    for name, state, day, run in [
        ("first", "pass", 1, {}),
        ("second", None, 2, {"complete": False}),
        ("other-size", "crash", 3, {"size": "full"}),
        ("shard", "crash", 4, {"shard": (1, 2)}),
        ("tonight", "mismatch", 6, {}),
        ("later", "crash", 7, {}),
    ]:
        save(tmp_path / name, with_state(state, started=f"2026-03-0{day}T01:00:00+00:00", **run))
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / "report.json").write_text("{")
    return tmp_path


def test_diff_finds_the_previous_complete_report(nights, opparity):
    status, text = opparity("diff", nights, nights / "tonight")
    assert status == 1 and text.startswith(f"old: {nights / 'first'}")


def test_the_trend_holds_the_earlier_runs_of_the_same_kind(nights):
    tonight = with_state("mismatch", started="2026-03-06T01:00:00+00:00")
    found = trend(nights, tonight)
    assert [point.counts["pass"] for point in found.points] == [2, 1, 1]
    assert found.comparison.regressions == 1 and len(found.problems) == 1
    write_report(nights / "tonight", tonight, nights)
    assert "**Regression** conv-1 on relay" in (nights / "tonight" / "summary.md").read_text()


def test_a_missing_history_is_an_empty_one(tmp_path):

    write_report(tmp_path, varied(), tmp_path / "absent")
    assert "holds no earlier run" in (tmp_path / "index.html").read_text()
