import contextlib
import dataclasses
import errno
import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import reports
from reports import RUN, case, result, save, varied

from opparity.harness.basics.errors import OpparityError
from opparity.harness.report.files import write_report
from opparity.harness.report.recorder import Recorder
from opparity.harness.report.store import load_report
from opparity.harness.runtimes.info import BackendInfo

NOBODY = 65534

KILLED_RUN = """
import dataclasses, os, pathlib, signal, sys
from reports import RUN, case, result
from opparity.harness.report.recorder import Recorder
from opparity.harness.runtimes.info import BackendInfo

recorder = Recorder(pathlib.Path(sys.argv[1]), dataclasses.replace(RUN, planned=5), ())
for name in ("conv-1", "conv-2", "conv-3"):
    recorder.add(case(name), result(name), BackendInfo(version="1"))
os.kill(os.getpid(), signal.SIGKILL)
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def recording(folder, count, **run):
    recorder = Recorder(folder, dataclasses.replace(RUN, **run), ())
    for name in (f"conv-{index}" for index in range(count)):
        recorder.add(case(name), result(name), BackendInfo(version="1"))
    return recorder


def abandon(recorder):
    """Leaves the journal as a killed run does."""
    recorder._journal.close()
    return recorder._journal.path


@contextlib.contextmanager
def room_for(size):
    """The kernel refuses to make a file longer, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextlib.contextmanager
def read_only(folder):
    """Permissions do not bind root, so root steps down meanwhile."""
    user = os.geteuid()
    folder.chmod(0o555)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o755)


@pytest.fixture
def earlier(tmp_path):
    write_report(tmp_path, varied(seed=1))
    return contents(tmp_path)


def test_a_killed_run_is_recovered(tmp_path, opparity):
    command = [sys.executable, "-c", KILLED_RUN, tmp_path]
    killed = subprocess.run(command, cwd=Path(reports.__file__).parent, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert "try: opparity recover" in opparity("diff", tmp_path, tmp_path)[1]
    status, text = opparity("recover", tmp_path)
    assert status == 0 and "stopped after 3 of 5 results" in text
    assert [r.case for r in load_report(tmp_path).results] == ["conv-1", "conv-2", "conv-3"]
    assert not list(tmp_path.glob("journal-*"))


def test_a_line_cut_off_by_the_kill_costs_only_its_result(tmp_path, opparity):
    journal = abandon(recording(tmp_path, 3))
    journal.write_bytes(journal.read_bytes()[:-30])
    assert "Left out 1 line" in opparity("recover", journal)[1]
    assert len(load_report(tmp_path).results) == 2


def test_recover_leaves_a_living_run_alone(tmp_path, opparity):
    recorder = recording(tmp_path, 1)
    status, text = opparity("recover", tmp_path)
    assert status == 2 and "still going" in text
    recorder.finish(complete=False)
    status, text = opparity("recover", tmp_path)
    assert status == 2 and "no journal" in text
    assert len(load_report(tmp_path).results) == 1


def test_recover_spares_the_report_of_a_later_run(tmp_path, opparity):
    abandon(recording(tmp_path, 2))
    later = varied(started="2026-04-01T00:00:00+00:00")
    status, text = opparity("recover", save(tmp_path, later))
    assert status == 2 and "a later run" in text
    assert opparity("recover", tmp_path, "--report", tmp_path / "other")[0] == 0
    assert load_report(tmp_path) == later and len(load_report(tmp_path / "other").results) == 2


@pytest.mark.parametrize("text", [None, b"", b"\xff\x00 no journal"])
def test_a_journal_without_results_replaces_nothing(tmp_path, earlier, opparity, text):
    journal = abandon(recording(tmp_path, 0))
    if text is not None:
        journal.write_bytes(text)
    assert opparity("recover", tmp_path)[0] == 2
    assert contents(tmp_path).items() > earlier.items()


def test_a_full_disk_leaves_the_earlier_report_and_the_results(tmp_path, earlier, opparity):
    recorder = recording(tmp_path, 3, planned=3)
    # Enough for report.json, but not for the page after it.
    with room_for(20_000), pytest.raises(OpparityError, match="see opparity recover"):
        recorder.finish(complete=True)
    assert {k: v for k, v in contents(tmp_path).items() if "journal" not in k} == earlier
    assert opparity("recover", tmp_path)[0] == 0
    assert load_report(tmp_path).run.complete


def test_a_disk_that_fills_at_the_last_file_changes_nothing(tmp_path, earlier, monkeypatch):
    def fsync(_):
        if any(tmp_path.glob(".junit.xml.*")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OpparityError, match="No space left"):
        write_report(tmp_path, varied())
    assert contents(tmp_path) == earlier


def test_a_run_outlives_a_full_journal(tmp_path, capsys):
    with room_for(2000):
        recorder = recording(tmp_path, 20)
    assert capsys.readouterr().err.count("will not survive a kill") == 1
    recorder.finish(complete=True)
    assert len(load_report(tmp_path).results) == 20


def test_a_read_only_folder_is_refused_before_the_run():
    # Not in tmp_path, which another user cannot even enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_report(folder, varied(seed=1))
        earlier = contents(folder)
        with read_only(folder):
            with pytest.raises(OpparityError, match="Permission denied"):
                Recorder(folder, RUN, ())
            with pytest.raises(OpparityError, match="Permission denied"):
                write_report(folder, varied())
        assert contents(folder) == earlier


def test_a_file_is_no_folder_for_a_report(tmp_path, earlier):
    with pytest.raises(OpparityError, match="it is a file"):
        Recorder(tmp_path / "report.json", RUN, ())
    assert contents(tmp_path) == earlier
