"""`--machine ssh://` against a real sshd: what is the link's fault is never the runtime's."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from commands import (
    OPPARITY,
    PYTEST,
    ROOT,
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
from onnx import helper, numpy_helper
from sshd import SSH, SSHD, new_key, sshd

import opparity as api
from opparity.harness.backend import backends
from opparity.harness.basics.errors import BadInput, Unavailable
from opparity.harness.dialects.dialect import Program
from opparity.harness.runtimes import remote, ssh

DRIVER = """
import os, signal, subprocess, sys, tempfile, time
FORK_AFTER = {forks}

def versions():
    return {{"obedient": "1"}}

def build(source, constants, settings):
    exec(source)
    return lambda feeds: list(feeds.values())
"""
HANG = "tempfile.mkstemp(); subprocess.Popen(['sleep', '600']); print('stuck', flush=True)"
HANG += "; open(os.environ['TEST_MARK'] + '/hanging', 'w'); time.sleep(600)"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Every test ends with the check that nothing is left, there or here."""
    if not (SSH and SSHD):
        pytest.skip("needs OpenSSH's client and server")
    with sshd(tmp_path / "board") as server:
        monkeypatch.setenv("PATH", server.env["PATH"])
        yield server
        ssh.log_out()
        assert_no_orphans(server.folder)
        assert_no_orphans(tmp_path)
        wait_until(lambda: not server.connections())
        assert not [*server.folder.glob("tmp/*"), *server.folder.glob("home/*")]


def worker_on(server, forks="()", python=sys.executable, environ=None, machine=None):
    driver = server.folder.parent / "driver.py"
    driver.write_text(DRIVER.format(forks=forks))
    worker = remote.RemoteWorker(machine or server.machine, Path(python), [driver], environ or {})
    driver.unlink()  # so that only its text can have reached the host
    return contextlib.closing(worker)


def check_on(server, tmp_path, fault, *options):
    there = ["--machine", server.machine, "--python", f"faulty={sys.executable}"]
    command = ["check", case_file(tmp_path, 2, 3, 1), *ON_FAULTY, "--target", f"faulty={fault}"]
    command += [*there, "--report", tmp_path / "report", *options]
    return [*OPPARITY, *command], {**FAULTY, "TEST_MARK": tmp_path}


def cut(server, number=signal.SIGKILL):
    """Signals the server's end of each connection, and none of the session's programs."""
    ends = [p for c in server.connections() for p in (c, *c.children()) if "sshd" in p.name()]
    for process in ends:
        process.send_signal(number)
    return ends


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("ssh://board", "-- board"),
        ("ssh://pi@10.0.0.2:2222/", "-l pi -p 2222 -- 10.0.0.2"),
        ("ssh://a.b@corp@[fe80::1%eth0]:22", "-l a.b@corp -p 22 -- fe80::1%eth0"),
    ],
)
def test_an_address_becomes_arguments(address, words):
    assert ssh.destination(address) == words.split()


@pytest.mark.parametrize(
    "rest",
    [
        *("", "-V", "-l@h", "u@-v", "@h", "a b", "h;x", "$(x)", "`x`@h", "u:secret@h", "h\n"),
        *("h:0", "h:65536", "h:", "h/path", "::1", "[-v]", "[::1", "[::1%;]", "%h"),
    ],
)
def test_a_name_is_never_an_option_or_a_shell_word(rest):
    with pytest.raises(BadInput, match=r"ssh://\[USER@\]HOST"):
        ssh.destination(f"ssh://{rest}")


def test_each_end_of_a_runtime_is_told_as_it_is_here(server):
    ends = {
        "os.kill(os.getpid(), signal.SIGSEGV)": "killed by SIGSEGV",
        "print('bad heap', flush=True); os.abort()": "killed by SIGABRT\nbad heap",
        "os._exit(255)": "exited with status 255",
    }
    x = np.arange(1 << 20)
    with worker_on(server, machine=server.address) as worker:
        for source, message in ends.items():
            reply = worker.run(Program(source), 60)
            assert (reply.kind, reply.message) == ("crash", message)
        assert np.array_equal(worker.run(Program("", feeds={"x": x}), 60).runs[0][0], x)
        reply = worker.run(Program(HANG), 1)
        assert reply.kind == "timeout"
        assert not list(server.folder.glob("tmp/*"))
    assert server.log.count("Accepted publickey") == 1


def test_a_death_between_two_requests_is_no_lost_link(server):
    with worker_on(server) as worker:
        pid = worker.run(Program("raise KeyError(os.getpid())"), 60).message.split()[-1]
        os.kill(int(pid), signal.SIGKILL)
        assert worker.run(Program(""), 60).kind == "outputs"


def test_the_last_words_of_a_fork_are_never_late(server):
    with worker_on(server, forks="(signal.SIGABRT,)") as worker:
        for count in range(50):
            reply = worker.run(Program(f"os.write(2, b'check {count}'); os.abort()"), 60)
            assert reply.message == f"killed by SIGABRT\ncheck {count}"


@pytest.mark.parametrize("shell", ["bash", "tcsh", "fish"])
def test_any_login_shell_and_script_will_do(server, shell, monkeypatch):
    if not shutil.which(shell):
        pytest.skip("needs the login shell")
    home, odd = server.folder.parent / "home", 'it\'s a $(b) `c` !d \\e "é"'
    home.mkdir()
    (home / odd).write_text(f'#!/bin/sh\necho wrapped\nexec {sys.executable} "$@"\n')
    (home / odd).chmod(0o755)
    (home / "numpy.py").write_text("raise SystemExit('not NumPy')")
    server.log_in_with(f"export HOME={home}; cd; echo Welcome; printf '\\0' >&2", shell)
    monkeypatch.setenv("SECRET", "mine")
    with worker_on(server, python=f"~/{odd}", environ={"OURS": odd}) as worker:
        reply = worker.run(Program("raise KeyError(*map(os.getenv, ['OURS', 'SECRET']))"), 60)
    assert reply.message == f"KeyError: {(odd, None)}"
    shutil.rmtree(server.folder / "tmp")  # fish keeps a folder of its own there


def test_a_missing_interpreter_is_named(server):
    missing = pytest.raises(Unavailable, match=r"on ssh://board: .*no-python.*not found")
    with worker_on(server, python="no-python") as worker, missing:
        worker.start()


def test_a_link_that_falls_silent_is_no_timeout(server, monkeypatch):
    with worker_on(server) as worker:
        worker.start()
        monkeypatch.setattr(remote, "SILENT_SECONDS", 2)
        stopped = cut(server, signal.SIGSTOP)
        with pytest.raises(Unavailable, match="link to ssh://board was lost"):
            worker.run(Program(""), 1.5)
    for process in stopped:
        process.kill()


def test_a_link_that_is_cut_is_no_crash(server):
    with worker_on(server) as worker:
        cutter = threading.Thread(
            target=lambda: wait_until((server.folder / "hanging").exists) and cut(server)
        )
        cutter.start()
        with pytest.raises(Unavailable, match=r"was lost: .*(closed|Broken pipe|reset)"):
            worker.run(Program(HANG), 600)
        cutter.join()
        with pytest.raises(Unavailable, match="was lost"):
            worker.start()


@pytest.mark.parametrize("end", ["cut", signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_a_run_that_is_ended(server, tmp_path, end):
    server.log_in_with(f"export FAULTY_HANGING={tmp_path / 'hanging'}")
    process = start(*check_on(server, tmp_path, "hang_with_child", "-n", "2"))
    wait_until((tmp_path / "hanging").exists)
    words = (word for child in marked_processes(tmp_path) for word in _words_of(child))
    socket = next(Path(word) for word in words if word.endswith("/socket"))
    cut(server) if end == "cut" else process.send_signal(end)
    done = finish(process)
    assert done.returncode == {"cut": 3, signal.SIGINT: 130, signal.SIGKILL: -9}[end]
    if end == "cut":
        assert {r["verdict"] for r in results(tmp_path / "report")} - {"pass"} == {"unavailable"}
        # The other process may still have been starting its worker, and then quotes only ssh.
        details = [r["detail"] for r in results(tmp_path / "report")]
        assert any("the link to ssh://board was lost" in detail for detail in details)
        assert "unavailable on faulty" in done.stdout and "ssh://board" in done.stdout
    wait_until(lambda: not socket.parent.exists())


def _words_of(process):
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []


@pytest.mark.parametrize(
    ("key", "words"), [("user", "Permission denied"), ("host", "HOST IDENTIFICATION HAS CHANGED")]
)
def test_a_refused_login_is_told_in_the_words_of_ssh(server, tmp_path, key, words):
    other = new_key(tmp_path / "other")
    (server.folder / {"user": "user.pub", "host": "known_hosts"}[key]).write_text(
        "board " * (key == "host") + other
    )
    done = finish(start(*check_on(server, tmp_path, "none", "-n", "2"), start_new_session=True))
    assert done.returncode == 3
    assert words in done.stdout
    assert {result["verdict"] for result in results(tmp_path / "report")} == {"unavailable"}
    assert server.log.count("[preauth]") == 1


@pytest.mark.parametrize("way", ["command", "xdist"])
def test_a_passphrase_is_asked_for_once(server, tmp_path, way):
    new_key(server.folder / "user", "sesame")
    (ask := tmp_path / "ask").write_text(f"#!/bin/sh\necho >> {tmp_path}/asked; echo sesame\n")
    ask.chmod(0o755)
    command, env = check_on(server, tmp_path, "none", "-n", "2")
    if way == "xdist":
        there = [f"--machine={server.machine}", f"--python=faulty={sys.executable}"]
        command = [*PYTEST, SUITE, *ON_FAULTY, *there, "--sample=3", "-n", "2"]
    done = finish(start(command, {**env, "SSH_ASKPASS": ask, "SSH_ASKPASS_REQUIRE": "force"}))
    assert done.returncode == 0, done.stdout
    assert (tmp_path / "asked").read_text() == "\n"


def test_only_the_user_sends_repro_to_a_host(server, tmp_path):
    assert finish(start(*check_on(server, tmp_path, "wrong", "-n", "1"))).returncode == 1
    report = json.loads((tmp_path / "report/report.json").read_text())
    assert report["backends"]["faulty"]["lock"] is None
    case = next(result["case"] for result in report["results"] if result["verdict"] != "pass")
    repro = ["repro", tmp_path / "report", case, "-o", tmp_path / "it's here"]
    repro += ["--python", f"faulty={sys.executable}", "--target", "faulty=wrong"]

    unnamed = opparity(*repro, env=FAULTY)
    assert "add --machine ssh://board" in unnamed.stderr
    assert server.log.count("Accepted") == 1

    named = opparity(*repro, "--machine", server.machine, env=FAULTY)
    assert (named.stderr, server.log.count("Accepted")) == ("", 2)
    assert named.stdout.splitlines()[-1] == unnamed.stdout.splitlines()[-1]
    shown = finish(start(["sh", "-c", named.stdout.splitlines()[-1]]))
    assert (shown.returncode, server.log.count("Accepted")) == (1, 3)
    assert "MISMATCH" in shown.stderr


def test_a_large_reproducer_takes_its_data_along(server, tmp_path):
    script = tmp_path / "-it's $(a).py"
    script.write_text("print(open(__file__[:-2] + 'npz').read()); raise SystemExit(7)")
    script.with_suffix(".npz").write_text("data")
    command = ssh.script_command(server.machine, sys.executable, script)
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "data\n")


def test_the_back_ends_with_an_interpreter_there_are_the_default(server):
    there = ["--machine", server.machine, "--python=caffe=one", "--python=ncnn=other"]
    said = opparity("setup", *there).stderr
    assert re.findall(r"(?m)^opparity: (\w+): .*(one|other)", said) == [
        ("caffe", "one"),
        ("ncnn", "other"),
    ]


def test_a_project_names_a_host_and_its_interpreter(server, tmp_path):
    table = '[tool.opparity]\nmachine = "ssh://board"\npython.ncnn = "~/venv/bin/python"'
    (tmp_path / "pyproject.toml").write_text(table)
    listed = opparity("backends", cwd=tmp_path).stdout
    assert "your own build: ~/venv/bin/python on ssh://board" in listed
    assert "your own build: python3 on ssh://board" in listed
    assert "Accepted" not in server.log
    done = opparity("setup", cwd=tmp_path)
    assert done.returncode == 3
    assert re.fullmatch(f"opparity: ncnn: .*{server.folder}/home/venv/bin/python.*\n", done.stderr)


@pytest.mark.runtime("onnxruntime")
def test_external_data_is_sent_and_not_kept(server, tmp_path, monkeypatch):
    weights = np.random.default_rng(0).normal(size=(2, 300, 300)).astype(np.float32)
    stored = list(map(numpy_helper.from_array, weights, "vw"))
    nodes = [helper.make_node("MatMul", [*pair], [y]) for pair, y in (("xv", "h"), ("hw", "y"))]
    x, y = ([helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, 300])] for n in "xy")
    graph, opsets = helper.make_graph(nodes, "g", x, y, stored), [helper.make_opsetid("", 17)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    (folder := tmp_path / "model").mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    # On loopback the model's own folder is in reach, so the runtime's reads are looked at.
    (spy := tmp_path / "spy").mkdir()
    (spy / "sitecustomize.py").write_text(SPY.format(log=str(tmp_path / "folders")))
    server.log_in_with(f"export PYTHONPATH={spy}")
    monkeypatch.setattr(remote, "PART_BYTES", 100_000)
    python = {"onnxruntime": backends()["onnxruntime"].environment.ensure()}
    report = api.verify(folder / "m.onnx", machine=server.machine, python=python)
    assert (report.status, list(report.backends)) == (0, ["onnxruntime"])
    (read,) = set((tmp_path / "folders").read_text().splitlines())
    assert Path(read).is_relative_to(server.folder / "tmp")
    assert not [name for name in os.environ if name.startswith("OPPARITY_SSH")]


SPY = """
import sys
def spy(frame, event, _):
    if event == "call" and frame.f_code.co_name == "build":
        if folder := frame.f_locals.get("settings", {{}}).get("folder"):
            print(folder, file=open({log!r}, "a"))
sys.setprofile(spy)
"""


def test_a_night_gives_the_host_its_turn(server, tmp_path):
    words = [*ON_FAULTY, "-n", 1, "--examples", 1, "--mode", "all", "--only-modes", "--sample", 4]
    words += ["--machine", server.machine, "--python", f"faulty={sys.executable}"]
    done = finish(
        start([sys.executable, ROOT / "tools" / "nightly.py", *words], FAULTY, cwd=tmp_path)
    )
    assert done.returncode == 0, done.stdout + done.stderr
    (folder,) = (tmp_path / "reports").iterdir()
    there = [r["verdict"] for r in results(folder) if r["backend"] == f"faulty@{server.machine}"]
    assert there == ["pass"] * 4
