"""A run with installed runtimes opens no network socket, as strace sees it."""

import shutil
import socket

import pytest
from commands import opparity
from faults import FAULTY, case_file

from opparity.harness.backend import backends
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")


def network_calls(tmp_path, *arguments, env=None):
    calls, log = "connect,sendto,sendmsg,sendmmsg", tmp_path / "calls"
    # The calls are made to fail, so that nothing gets out if a runtime does try.
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", log, "-e", f"trace={calls}"]
    strace += ["-e", f"inject={calls}:error=ENETUNREACH"]
    done = opparity(*arguments, "-n", "1", under=strace, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return [line for line in log.read_text().splitlines() if "AF_INET" in line]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.runtime(name)) for name in backends()]
)
def test_a_run_makes_no_request(tmp_path, name):
    assert Runtime(backends()[name], Settings()).python.exists()
    run = ["run", "--backend", name, "--op", "conv", "--sample", "1", "--no-cache"]
    assert network_calls(tmp_path, *run, "--report", tmp_path / "report") == []


def test_a_request_would_be_seen(tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        env = {**FAULTY, "FAULTY_PORT": ours.getsockname()[1]}
        check = ["check", case_file(tmp_path, 3), "--backend=faulty", "--target=faulty=call_out"]
        assert network_calls(tmp_path, *check, env=env)
