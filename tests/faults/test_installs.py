"""Real installs of tiny packages from a server on loopback, and the ways in which they fail."""

import functools
import hashlib
import http.server
import io
import json
import platform
import socket
import sys
import tarfile
import threading
import zipfile

import pytest
from commands import OPPARITY, assert_no_orphans, finish, opparity, start
from faults import FAULTY, case_file, on_own_disk

from opparity.harness.basics.errors import Unavailable
from opparity.harness.environments.environment import Environment

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)

PAYLOAD = b"# tiny\n" * 50_000
SETUP = ["setup", "--backend", "faulty"]


def conda_package(folder):
    index = {"name": "tiny", "version": "1", "build": "0", "build_number": 0, "subdir": "linux-64"}
    files = {"tiny.py": PAYLOAD, "info/files": b"tiny.py\n"}
    files["info/index.json"] = json.dumps({**index, "depends": []}).encode()
    path = folder / "linux-64" / "tiny-1-0.tar.bz2"
    path.parent.mkdir()
    with tarfile.open(path, "w:bz2") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    record = {**index, "depends": [], "sha256": sha256}
    for subdir, packages in {"linux-64": {path.name: record}, "noarch": {}}.items():
        (folder / subdir).mkdir(exist_ok=True)
        listing = {"info": {"subdir": subdir}, "packages": packages}
        (folder / subdir / "repodata.json").write_text(json.dumps(listing))
    return path


def wheel(folder):
    path = folder / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("tiny.py", PAYLOAD)
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    return path


class Mirror:
    """Serves one package, and can hold it back in the middle of a download."""

    def __init__(self, kind, folder):
        self.kind, self.folder = kind, folder
        served = folder / "served"
        served.mkdir()
        self.package = {"conda": conda_package, "pip": wheel}[kind](served)
        self.sha256 = hashlib.sha256(self.package.read_bytes()).hexdigest()
        self.asked, self.flowing = threading.Event(), threading.Event()
        self.flowing.set()
        mirror = self

        class Handler(http.server.SimpleHTTPRequestHandler):
            def copyfile(self, source, target):
                if self.path.endswith(mirror.package.name):
                    target.write(source.read(50))
                    mirror.asked.set()
                    mirror.flowing.wait()
                super().copyfile(source, target)

            def log_message(self, *_):
                pass

        handler = functools.partial(Handler, directory=served)
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.server.handle_error = lambda *_: None
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def env(self, sha256=None, port=None):
        url = f"http://127.0.0.1:{port or self.server.server_port}"
        sha256, lock = sha256 or self.sha256, self.folder / "lock.txt"
        pins = {
            "conda": f"tiny 1 0 {sha256}\n",
            "pip": f"--no-index\ntiny @ {url}/{self.package.name} --hash=sha256:{sha256}\n",
        }
        lock.write_text(pins[self.kind])
        return {
            **FAULTY,
            f"FAULTY_{self.kind.upper()}_LOCK": lock,
            "OPPARITY_CONDA_CHANNEL": url,
            "OPPARITY_CACHE_DIR": self.folder / "cache",
            "TEST_MARK": self.folder,
            "UV_HTTP_RETRIES": "0",
            "NO_PROXY": "127.0.0.1",
        }

    def installed_file(self):
        (path,) = (self.folder / "cache").rglob("tiny.py")
        return path

    def assert_next_run_works(self):
        assert opparity(*SETUP, env=self.env()).returncode == 0
        assert self.installed_file().read_bytes() == PAYLOAD
        assert_no_orphans(self.folder)


@pytest.fixture(params=["conda", "pip"])
def mirror(request, tmp_path):
    mirror = Mirror(request.param, tmp_path)
    yield mirror
    mirror.flowing.set()
    mirror.server.shutdown()
    mirror.server.server_close()


def test_an_install_killed_half_way_starts_again(mirror):
    mirror.flowing.clear()
    process = start([*OPPARITY, *SETUP], mirror.env())
    assert mirror.asked.wait(120)
    process.kill()
    finish(process)
    assert_no_orphans(mirror.folder)
    mirror.flowing.set()
    mirror.assert_next_run_works()


def test_two_runs_at_once_install_once(mirror):
    env = mirror.env()
    both = [finish(p) for p in [start([*OPPARITY, *SETUP], env) for _ in range(2)]]
    assert [done.returncode for done in both] == [0, 0]
    assert sum(done.stderr.count("Installing") + done.stderr.count("Repair") for done in both) == 1


def test_no_network(mirror, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = mirror.env(port=closed.getsockname()[1])
        done = opparity("check", case_file(tmp_path, 2), "--backend", "faulty", env=env)
    assert done.returncode == 3
    assert "cannot install faulty" in done.stdout
    assert "127.0.0.1" in done.stdout
    mirror.assert_next_run_works()


def test_a_wrong_hash_in_the_lock(mirror):
    done = opparity(*SETUP, env=mirror.env(sha256="0" * 64))
    assert done.returncode == 3
    assert "0" * 64 in done.stderr
    mirror.assert_next_run_works()


def test_a_package_that_was_tampered_with(mirror):
    whole = mirror.package.read_bytes()
    mirror.package.write_bytes(whole + b"\0" * 8)
    assert opparity(*SETUP, env=mirror.env()).returncode == 3
    mirror.package.write_bytes(whole)
    mirror.assert_next_run_works()


def test_a_damaged_environment_is_repaired(mirror):
    mirror.assert_next_run_works()
    mirror.installed_file().write_bytes(b"")
    assert "Repairing" in opparity(*SETUP, env=mirror.env()).stderr
    assert mirror.installed_file().read_bytes() == PAYLOAD


@pytest.mark.parametrize(("disk", "words"), [("size=128k", "No space"), ("ro", "Read-only")])
def test_a_cache_folder_that_takes_nothing(mirror, disk, words):
    done = opparity(*SETUP, env=mirror.env(), under=on_own_disk(mirror.folder / "cache", disk))
    assert done.returncode == 3
    assert words in done.stderr
    assert "OPPARITY_CACHE_DIR" in done.stderr
    mirror.assert_next_run_works()


def test_on_another_platform_only_wheels_install(monkeypatch, tmp_path):
    monkeypatch.setenv("OPPARITY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(Unavailable, match="Linux on x86-64, but not for linux on riscv64"):
        Environment.builtin("caffe").ensure()
    assert Environment.builtin("onnxruntime").conda_lock is None


def test_on_another_platform_the_rest_still_works(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import platform\nplatform.machine = lambda: 'arm64'"
    )
    path = f"{FAULTY['PYTHONPATH']}:{tmp_path}"
    env = {"PYTHONPATH": path, "OPPARITY_CACHE_DIR": tmp_path / "cache"}
    cases = case_file(tmp_path, 2)
    assert opparity("derive", cases, env=env).returncode == 0
    done = opparity("check", cases, "--backend", "caffe", "--backend", "faulty", env=env)
    assert done.returncode == 3
    assert "but not for linux on arm64; name your own build with --python caffe=" in done.stdout
    assert "faulty: 1 of 1 layers tested, 1 right" in done.stdout
