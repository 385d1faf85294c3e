"""However a run is spread over processes or machines, it gives the same verdicts."""

import re
import shutil

import pytest
from commands import PYTEST, ROOT, SUITE, finish, opparity, start, verdicts

pytestmark = pytest.mark.runtime("caffe")

OPTIONS = ["--backend", "caffe", "--op", "concat", "--op", "max_pool", "--seed", "3"]


def run_pytest(folder, *options, tests=(SUITE,)):
    done = finish(start([*PYTEST, *tests, *OPTIONS, f"--report={folder}", *options], cwd=ROOT))
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial")
    assert opparity("run", *OPTIONS, "-n", 1, "--report", folder).returncode == 0
    found = verdicts(folder)
    assert {("pass", False), ("mismatch", True)} <= set(found.values())
    return found


def test_pytest_alone_and_with_two_workers(tmp_path, serial):
    for workers in ("0", "2"):
        done = run_pytest(tmp_path / workers, "-n", workers)
        assert verdicts(tmp_path / workers) == serial
        assert re.search(r"^max_pool +\d+", done.stdout, re.MULTILINE)


def test_a_socket_worker(tmp_path, serial):
    """It has a checkout of its own, as on another machine."""
    remote, module = tmp_path / "remote", "execnet.script.socketserver"
    (remote / "tests").mkdir(parents=True)
    for name in ("pyproject.toml", "conftest.py", "tests/test_suite.py"):
        shutil.copy(ROOT / name, remote / name)
    server = start([PYTEST[0], "-Pu", "-m", module, "127.0.0.1:0"], cwd=remote)
    try:
        port = next(m[1] for line in server.stdout if (m := re.search(r"', (\d+)\)", line)))
        worker = f"socket=127.0.0.1:{port}//chdir={remote}"
        # By keyword, because xdist refuses to pass a path to a remote worker.
        run_pytest(tmp_path / "report", "-d", "--tx", worker, tests=("-k", "test_suite.py"))
    finally:
        server.kill()
        server.communicate()
    assert verdicts(tmp_path / "report") == serial
    assert not list(remote.rglob("report.json"))


def test_three_merged_shards(tmp_path, serial):
    shards = [tmp_path / str(index) for index in (1, 2, 3)]
    run_pytest(shards[0], "--shard", "1/3")
    for shard in shards[1:]:
        opparity("run", *OPTIONS, "--shard", f"{shard.name}/3", "--report", shard)
    assert opparity("merge", *shards, "--report", tmp_path / "all").returncode == 0
    assert verdicts(tmp_path / "all") == serial


def test_collection_starts_and_installs_nothing(tmp_path):
    command = [*PYTEST, SUITE, "-k", "conv", "--collect-only"]
    done = finish(start(command, {"OPPARITY_CACHE_DIR": tmp_path / "cache"}))
    assert re.search(r"\[conv-\w{10}-.*groups3.*-relay-caffe\]", done.stdout)
    assert not (tmp_path / "cache").exists()
