"""The time left, on a clock that the test turns."""

from types import SimpleNamespace

from opparity.harness.basics import status_line
from opparity.harness.running.selection import Job, builtin_cases, largest_first


def lines_of(tasks, monkeypatch, capsys):
    """One for each task, given as its work and its seconds."""
    now, done, total = 0, 0, sum(work for work, _ in tasks)
    monkeypatch.setattr(status_line, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(status_line, "LOG_SECONDS", 0)
    status = status_line.StatusLine()
    for work, seconds in tasks:
        now, done = now + seconds, done + work
        status.count("cases", done, total)
    return capsys.readouterr().err.splitlines()


def test_the_time_left_is_shown_once_a_few_tasks_have_ended(monkeypatch, capsys):
    lines = lines_of([(1, 2)] * 10, monkeypatch, capsys)
    assert lines[3:5] == ["cases, 8 s", "cases, 10 s, about 10 s left"]


def test_large_tasks_at_the_start_do_not_stand_for_the_small_ones(monkeypatch, capsys):
    lines = lines_of([(50, 100)] * 5 + [(1, 2)] * 300, monkeypatch, capsys)
    assert lines[4] == "cases, 500 s, about 10 min left"


def test_a_slow_start_is_forgotten(monkeypatch, capsys):
    lines = lines_of([(1, 600)] + [(1, 1)] * 99, monkeypatch, capsys)
    assert lines[79].endswith("about 20 s left")


def test_a_large_case_is_more_work_than_a_small_one():
    large, *_, small = largest_first(Job(c, ()) for c in builtin_cases(["conv"], "full"))
    assert large.work > 10 * small.work > 0
