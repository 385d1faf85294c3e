"""A worker that dies, hangs or floods costs one result, and leaves no process behind."""

import json
import signal

import pytest
from commands import (
    OPPARITY,
    PYTEST,
    SUITE,
    assert_no_orphans,
    finish,
    marked_processes,
    opparity,
    results,
    start,
    wait_until,
)
from faults import FAULTY, ON_FAULTY, case_file


def check_with(fault, tmp_path, *options, env=None):
    arguments = ["check", case_file(tmp_path, 2, 3, 1), *ON_FAULTY, "--target", f"faulty={fault}"]
    env = {**FAULTY, "TEST_MARK": tmp_path, **(env or {})}
    return [*OPPARITY, *arguments, "--report", tmp_path / "report", *options], env


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [
        ("kill", "crash", "killed by SIGKILL"),
        ("segfault", "crash", "killed by SIGSEGV"),
        ("abort", "crash", "heap is corrupt"),
        ("exit", "crash", "exited with status 0"),
        ("hang_with_child", "timeout", "waiting for a lock"),
        ("flood_forever", "timeout", "chatter"),
        ("refuse", "refused", "three are too many"),
        ("nothing", "refused", "an output is missing"),
        ("stateful", "mismatch", "on the second run only"),
    ],
)
def test_a_fault_costs_one_result(tmp_path, fault, verdict, words):
    timeout = ["--timeout", "3"] if verdict == "timeout" else []
    done = finish(start(*check_with(fault, tmp_path, "-n", "1", *timeout)))
    found = sorted(results(tmp_path / "report"), key=lambda result: result["verdict"] == "pass")
    assert [result["verdict"] for result in found] == [verdict, "pass", "pass"]
    assert words in found[0]["detail"]
    assert len(found[0]["detail"]) < 2000
    assert done.returncode == 1
    assert_no_orphans(tmp_path)


def test_a_kill_that_does_not_come_again_is_no_crash(tmp_path):
    done = finish(start(*check_with("killed_once", tmp_path, "-n", "1")))
    assert (tmp_path / "killed").exists()
    assert {result["verdict"] for result in results(tmp_path / "report")} == {"pass"}
    assert done.returncode == 0


def test_a_case_is_not_blamed_for_the_memory_that_another_damaged(tmp_path):
    done = finish(start(*check_with("damage", tmp_path, "-n", "1")))
    assert {result["verdict"] for result in results(tmp_path / "report")} == {"pass"}
    assert "faulty was killed by SIGSEGV, but not on a second try" in done.stderr
    assert any("crashes now and then" in x["detail"] for x in results(tmp_path / "report"))


def test_a_worker_that_may_overrun_must_be_wrong_in_a_new_process_too(tmp_path):
    done = finish(start(*check_with("spoil", tmp_path, "-n", "1", "--device", "toy")))
    assert {result["verdict"] for result in results(tmp_path / "report")} == {"pass"}
    assert "but not in a new process" in done.stderr
    assert any("wrong now and then" in x["detail"] for x in results(tmp_path / "report"))


@pytest.mark.parametrize(("fault", "verdict"), [("spoil", "mismatch"), ("damage", "crash")])
def test_a_model_answers_for_what_a_new_process_does_not_repeat(tmp_path, fault, verdict):
    command = check_with(fault, tmp_path, "-n", "1", "--device", "toy")
    file = json.loads((tmp_path / "cases.json").read_text())
    for at, case in enumerate(file["cases"]):
        case["origins"] = [{"document": "net", "line": at, "name": f"join{at}", "type": "Concat"}]
    (tmp_path / "cases.json").write_text(json.dumps(file))
    done = finish(start(*command))
    [failed] = [x for x in results(tmp_path / "report") if x["verdict"] != "pass"]
    assert failed["verdict"] == verdict
    assert "now and then" in failed["detail"]
    assert done.returncode == 1


ERRATIC = """format = 1
[[divergence]]
id = "writes-past-its-buffer"
backend = "faulty"
ops = ["concat"]
verdict = ["mismatch", "crash"]
kind = "bug"
cause = "It writes past its buffer."
witness = { op = "concat", attrs = { axis = 0 }, inputs = [[1], [1], [1]] }
"""


def test_a_known_fault_that_damages_memory_costs_the_worker(tmp_path):
    (tmp_path / "known.toml").write_text(ERRATIC)
    options = "-n", "1", "--known", tmp_path / "known.toml"
    done = finish(start(*check_with("damage_and_wrong", tmp_path, *options)))
    found = sorted((result["verdict"], result["known"]) for result in results(tmp_path / "report"))
    assert found == [("mismatch", True), ("pass", False), ("pass", False)]
    assert "second try" not in done.stderr


def test_a_known_overrun_costs_the_worker_though_the_case_passes(tmp_path):
    entry = ERRATIC.replace('["mismatch", "crash"]', '"crash"\noverruns = true')
    (tmp_path / "known.toml").write_text(entry)
    options = "-n", "1", "--known", tmp_path / "known.toml"
    done = finish(start(*check_with("damage", tmp_path, *options)))
    assert {result["verdict"] for result in results(tmp_path / "report")} == {"pass"}
    assert "second try" not in done.stderr


def test_a_known_overrun_does_not_reach_the_next_trial_of_its_case(tmp_path):
    entry = ERRATIC.replace('["mismatch", "crash"]', '"crash"\noverruns = true')
    (tmp_path / "known.toml").write_text(entry)
    options = "--target", "faulty=damage_every_build", "--known", tmp_path / "known.toml"
    command = [*OPPARITY, "run", "--case", "concat-5435b55acf", *ON_FAULTY]  # of three inputs
    done = finish(start([*command, *options, "--report", tmp_path / "report"], FAULTY))
    assert "pass" in {result["verdict"] for result in results(tmp_path / "report")}
    assert "second try" not in done.stderr


def test_a_flood_that_ends_does_no_harm(tmp_path):
    done = finish(start(*check_with("flood", tmp_path)))
    assert done.returncode == 0
    assert "chatter" not in done.stdout + done.stderr


def test_a_runtime_that_cannot_start_is_unavailable(tmp_path):
    done = finish(start(*check_with("none", tmp_path, env={"FAULTY_START": "fails"})))
    assert done.returncode == 3
    assert "libfaulty.so" in done.stdout
    assert {result["verdict"] for result in results(tmp_path / "report")} == {"unavailable"}


def start_hanging(command, env, tmp_path):
    process = start(command, {**env, "FAULTY_HANGING": tmp_path / "hanging"})
    wait_until((tmp_path / "hanging").exists)
    wait_until(lambda: any('"result"' in p.read_text() for p in tmp_path.glob("report/journal-*")))
    return process


@pytest.mark.parametrize("processes", ["1", "2"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_reports_what_it_finished(tmp_path, number, processes):
    process = start_hanging(*check_with("hang", tmp_path, "-n", processes), tmp_path)
    process.send_signal(number)
    done = finish(process)
    report = json.loads((tmp_path / "report" / "report.json").read_text())
    assert done.returncode == 128 + number
    assert "Incomplete" in done.stderr
    assert not report["run"]["complete"]
    assert {result["verdict"] for result in report["results"]} == {"pass"}
    assert_no_orphans(tmp_path)


@pytest.mark.parametrize("processes", ["0", "2"])
def test_a_terminated_pytest_reports_what_it_finished(tmp_path, processes):
    command = [*PYTEST, SUITE, *ON_FAULTY, "--target=faulty=hang", "-n", processes]
    command.append(f"--report={tmp_path / 'report'}")
    process = start_hanging(command, {**FAULTY, "TEST_MARK": tmp_path}, tmp_path)
    process.terminate()
    finish(process)
    report = json.loads((tmp_path / "report" / "report.json").read_text())
    assert not report["run"]["complete"]
    assert report["results"]
    assert_no_orphans(tmp_path)


def test_a_killed_run_can_be_recovered(tmp_path):
    process = start_hanging(*check_with("hang", tmp_path, "-n", "2"), tmp_path)
    process.kill()
    finish(process)
    assert_no_orphans(tmp_path)
    opparity("recover", tmp_path / "report")
    assert {result["verdict"] for result in results(tmp_path / "report")} == {"pass"}


def test_a_lost_process_of_our_own_fails_the_run(tmp_path):
    process = start_hanging(*check_with("hang", tmp_path, "-n", "2"), tmp_path)
    for child in marked_processes(tmp_path):
        if child.is_running() and child.ppid() == process.pid:
            child.kill()
    done = finish(process)
    assert done.returncode == 3
    assert "killed by SIGKILL" in done.stderr
    assert results(tmp_path / "report")
    assert_no_orphans(tmp_path)
