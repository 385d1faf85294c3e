"""The suite's properties, on the stand-in back end that is wrong for three inputs."""

import re
import shlex

from commands import OPPARITY, PYTEST, SUITE, finish, results, start
from faults import FAULTY, ON_FAULTY

SMALLEST = "faulty: concat(float32[1], float32[1], float32[1], axis=0)"


def run(folder, *options):
    command = [*PYTEST, SUITE, *ON_FAULTY, "-k", "drawn", "--hypothesis-show-statistics", *options]
    return finish(start(command, FAULTY, cwd=folder))


def test_a_failure_is_shrunk_reported_and_replayed_from_the_database(tmp_path):
    done = run(tmp_path, "--target=faulty=wrong", "--hypothesis-profile=thorough", "--report=r")
    assert (done.returncode, SMALLEST in done.stdout) == (1, True), done.stdout
    assert re.search(r"rerun: pytest .*concat-faulty.* --hypothesis-seed=0 ", done.stdout)
    assert [result["verdict"] for result in results(tmp_path / "r")] == ["mismatch"]
    (offered,) = re.findall(r"^    opparity (.*)", (tmp_path / "r/summary.md").read_text(), re.M)
    repeated = finish(start([*OPPARITY, *shlex.split(offered)], FAULTY, cwd=tmp_path))
    assert (repeated.returncode, "mismatch on faulty" in repeated.stdout) == (0, True), offered
    assert "run --case" not in (tmp_path / "r/junit.xml").read_text()
    again = run(tmp_path, "--target=faulty=wrong")
    assert SMALLEST in again.stdout
    assert "during reuse phase" in again.stdout
    assert "during generate phase" not in again.stdout


def test_by_default_it_draws_two_cases_and_reports_none(tmp_path):
    done = run(tmp_path, "--report=r")
    assert (done.returncode, results(tmp_path / "r")) == (0, [])
    assert "2 passing" in done.stdout
