"""Whole nights, small ones, on the stand-in back end."""

import json
import shlex
import shutil
import signal
import sys
from xml.etree import ElementTree

import pytest
from commands import ROOT, assert_no_orphans, finish, opparity, start, wait_until
from faults import FAULTY, ON_FAULTY

from opparity.harness.report import store

ON_A_FIXED_DAY = """
import datetime, runpy, sys
sys.path[0] = sys.argv.pop(1)
import nightly
rotation = nightly.plan.rotation
nightly.plan.rotation = lambda _, places: rotation(datetime.date(2026, 3, 3), places)
runpy.run_module("nightly", run_name="__main__")
"""
"""The date chooses the slices, and some hold no case that the planted faults spoil."""
NIGHTLY = [sys.executable, "-c", ON_A_FIXED_DAY, ROOT / "tools"]
SMALL = [*ON_FAULTY, "-n", "1", "--examples", "1", "--seed", "3"]

KNOWN = """
format = 1
[[divergence]]
id = "three"
backend = "faulty"
ops = ["concat"]
verdict = "refused"
kind = "bug"
cause = "It cannot count to three."
witness = { op = "concat", attrs = { axis = 0 }, inputs = [[1], [1], [1]] }
"""


@pytest.fixture
def begin(tmp_path):
    env = {**FAULTY, "TEST_MARK": tmp_path, "FAULTY_HANGING": tmp_path / "hanging"}
    yield lambda *words: start([*NIGHTLY, *words], env, cwd=tmp_path)
    assert_no_orphans(tmp_path)


@pytest.fixture
def night(begin, tmp_path):
    """Runs one with this fault planted, and gives the process and the report."""

    def run(fault, *words):
        done = finish(begin(*SMALL, "--target", f"faulty={fault}", *words))
        assert "Traceback" not in done.stderr, done.stderr
        done.folder = max((tmp_path / "reports").iterdir())
        return done, store.load_report(done.folder)

    return run


def states(report):
    return {part.name: part.state for part in report.run.night.parts}


def test_one_report_holds_the_modes_and_each_command_repeats_its_own(night, tmp_path):
    first, report = night("none", "--mode", "dynamic")
    assert first.returncode == 0 and set(states(report).values()) == {"done"}
    assert {result.mode for result in report.results} == {"quick", "full", "dynamic"}
    assert report.run.night.peak_processes >= 4 and report.run.night.peak_memory_mb > 20
    assert "Peak memory" in (first.folder / "summary.md").read_text()

    second, report = night("wrong", "--mode", "none")
    assert second.returncode == 1 and "(quick): pass -> mismatch" in second.stdout
    compared = opparity("diff", "reports", second.folder, cwd=tmp_path)
    assert compared.returncode == 1 and "Lost coverage" not in compared.stdout
    assert f"{report.run.night.regressions} regressions" in compared.stdout

    wrong = next(r for r in report.results if r.diverges and r.mode == "full")
    tests = ElementTree.parse(second.folder / "junit.xml").getroot()
    failure = tests.find(f".//*[@classname='faulty.full.concat'][@name='{wrong.case}']/failure")
    rerun, repro = (shlex.split(line)[1:] for line in failure.text.splitlines()[-2:])
    assert {"full", "special"} <= set(rerun) and repro[-2:] == ["--mode", "full"]
    assert opparity(*rerun, env=FAULTY, cwd=tmp_path).returncode == 1
    assert "mismatch on faulty" in opparity(*repro, env=FAULTY, cwd=tmp_path).stdout


def test_a_device_takes_its_turn_beside_the_processor(night, tmp_path, monkeypatch):
    first, report = night("none", "--device", "toy", "--mode", "all", "--only-modes")
    assert first.returncode == 0 and states(report)["toy suite 4/4"] == "done"
    there = {result.case for result in report.results if result.backend == "faulty+toy"}
    assert there == {result.case for result in report.results if result.mode == "dynamic"}

    monkeypatch.setenv("FAULTY_ON_DEVICE", "wrong")
    second, report = night("none", "--device", "toy", "--mode", "all")
    assert second.returncode == 1 and "on faulty+toy (quick): pass -> mismatch" in second.stdout
    assert {result.backend for result in report.results if result.diverges} == {"faulty+toy"}
    assert "only on toy" in (second.folder / "summary.md").read_text()


def test_a_find_is_news_once_and_fails_only_on_request(night, tmp_path):
    words = ["--sample", "1", "--mode", "none", "--examples", "30"]
    first, report = night("refuse", *words, "--fail-on-finds")
    (find,) = report.run.night.news
    assert first.returncode == 1 and not any(result.diverges for result in report.results)
    assert (
        find.command in first.stdout and find.command in (first.folder / "summary.md").read_text()
    )
    assert opparity(*shlex.split(find.command)[1:], env=FAULTY, cwd=tmp_path).returncode == 1

    second, later = night("refuse", *words, "--fail-on-finds", "--seed", "4")
    assert [find.first_seen for find in later.run.night.finds] == [report.run.started]
    assert second.returncode == 0 and "opparity check" not in second.stdout
    assert "0 new finds, 1 already seen" in (second.folder / "summary.md").read_text()


def test_a_known_divergence_is_a_regression_unless_only_the_seed_brought_it(night, tmp_path):
    (tmp_path / "known.toml").write_text(KNOWN)
    words = ["--sample", "2", "--mode", "none"]
    night("remember", *words)
    for fault, status in (("refuse_new", 0), ("refuse", 1)):
        done, report = night(fault, *words, "--known", "known.toml", "--seed", "4")
        assert done.returncode == status and any(result.known for result in report.results)
        assert opparity("diff", "reports", done.folder, cwd=tmp_path).returncode == status
        shutil.rmtree(done.folder)


def test_a_hunt_that_breaks_fails_the_night_and_a_lost_runner_costs_one_case(night):
    done, report = night("kill_runner", "--mode", "none", "--examples", "30", "--sample", "3")
    assert done.returncode == 3 and states(report)["quick hunt"] == "broke"
    assert states(report)["quick suite"] == "done"
    assert {"pass", "error"} <= {result.verdict for result in report.results}


def test_the_budget_ends_a_hang_and_nothing_unfinished_passes(night):
    done, report = night("hang", "--mode", "none", "--budget", "0.03")
    assert done.returncode == 4 and states(report).pop("quick suite") == "cut short"
    assert list(states(report).values())[1:] == ["waits"] * 5
    assert "The quick suite did not finish" in (done.folder / "summary.md").read_text()


@pytest.mark.parametrize(
    ("fault", "cap", "words"),
    [
        ("hog", "--max-memory=500", "500 MB of memory"),
        ("leak", "--max-processes=12", "12 processes"),
    ],
)
def test_a_worker_past_a_cap_is_an_ordinary_result(night, fault, cap, words):
    done, report = night(fault, cap, "--mode", "none", "--sample", "2")
    crashes = [result for result in report.results if result.verdict == "crash"]
    assert done.returncode == 1 and set(states(report).values()) == {"done"}
    assert crashes and all(f"passed its cap of {words}" in result.detail for result in crashes)
    assert any(result.verdict == "pass" for result in report.results)
    assert report.run.night.kills and report.run.night.peak_memory_mb < 1000


def test_orphans_count_and_are_ended(night):
    done, report = night("leak_orphans", "--max-processes=10", "--mode=none", "--sample=2")
    assert done.returncode == 0 and report.run.night.peak_processes > 10


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_night_goes_on_from_its_journal(begin, tmp_path, stop):
    words = [*SMALL[:-2], "--mode", "none", "--target", "faulty=hang_once"]
    first = begin(*words)
    wait_until((tmp_path / "hanging").exists)
    if stop == signal.SIGKILL:
        assert "still going" in finish(begin(*words)).stderr
    first.send_signal(stop)
    assert finish(first).returncode in (-signal.SIGKILL, 128 + signal.SIGTERM)
    assert_no_orphans(tmp_path)
    (journal,) = tmp_path.glob("reports/*/journal-*")
    header, *entries = map(json.loads, journal.read_text().splitlines())
    before = [entry["result"] for entry in entries if entry["result"]]
    with journal.open("a") as file:
        file.write('{"result": {"case": "cut off')

    done = finish(begin(*(words if stop == signal.SIGKILL else ["--resume"])))
    (folder,) = (tmp_path / "reports").iterdir()
    report = json.loads((folder / store.REPORT).read_text())
    assert done.returncode == 0 and report["run"]["seed"] == header["run"]["seed"]
    # A result's seconds would differ if it had run again.
    assert before and all(result in report["results"] for result in before)
    assert {part["state"] for part in report["run"]["night"]["parts"]} == {"done"}
    assert not list(folder.glob("journal-*"))


@pytest.mark.parametrize("words", ["--resume", "--known absent.toml", "--max-memory 1"])
def test_bad_input_is_refused_before_anything_runs(begin, tmp_path, words):
    done = finish(begin(*words.split()))
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert not (tmp_path / "reports").exists()
