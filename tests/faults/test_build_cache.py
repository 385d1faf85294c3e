"""Relay's build cache saves time, and changes nothing else."""

import dataclasses
import os

import pytest
from commands import opparity, results
from faults import on_own_disk

from opparity.harness.backend import backends
from opparity.harness.dialects.dialect import PLAIN, Trial
from opparity.harness.runtimes import cache
from opparity.harness.runtimes.runtime import Runtime
from opparity.harness.runtimes.settings import Settings
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.oracle.expected import make_data

CONV = Case.of(Conv(), [(1, 4, 4, 4), (4, 4, 3, 3), (4,)])
ONE_CASE = ["run", "--op", "conv", "--sample", "1", "--backend", "relay"]


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty build cache beside the installed runtimes."""
    envs = Runtime(backends()["relay"], Settings()).python.parents[2]
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "envs").symlink_to(envs)
    monkeypatch.setenv("OPPARITY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "builds"


def output_bytes(backend, settings):
    runtime = Runtime(backend, settings)
    outputs = []
    for dataset in ("normal", "wide"):
        trial = Trial(CONV, PLAIN, make_data(CONV, dataset, 0), constant_weights=True)
        outputs.append(runtime.run(backend.language().lower(trial)).runs[0][0].tobytes())
    runtime.close()
    return outputs


@pytest.mark.runtime("relay")
def test_cached_and_damaged_builds_give_the_bits_of_a_plain_build(own_cache):
    relay = backends()["relay"]
    plain = output_bytes(dataclasses.replace(relay, build_cache=None), Settings())
    assert not own_cache.exists()
    assert output_bytes(relay, Settings()) == plain
    inodes = {path: path.stat().st_ino for path in own_cache.glob("*/*")}
    assert len(inodes) == 3, "one library serves both sets of weights"
    assert output_bytes(relay, Settings()) == plain
    assert {path: path.stat().st_ino for path in own_cache.glob("*/*")} == inodes
    for path in inodes:
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
    assert output_bytes(relay, Settings()) == plain


@pytest.mark.runtime("relay")
@pytest.mark.parametrize("disk", ["size=4k", "ro"])
def test_a_cache_that_takes_nothing_costs_only_time(own_cache, tmp_path, disk):
    done = opparity(*ONE_CASE, "--report", tmp_path / "r", under=on_own_disk(own_cache, disk))
    assert done.returncode == 0
    assert [result["verdict"] for result in results(tmp_path / "r")] == ["pass"]


@pytest.mark.runtime("relay")
def test_no_build_of_a_working_copy_is_kept(own_cache, tmp_path):
    python = backends()["relay"].environment.python
    (tmp_path / "pyproject.toml").write_text(f'[tool.opparity]\npython.relay = "{python}"\n')
    assert opparity(*ONE_CASE, "--report", "r", cwd=tmp_path).returncode == 0
    assert str(python) in (tmp_path / "r" / "report.json").read_text()
    assert not own_cache.exists()


def test_the_least_recently_used_builds_go_first(tmp_path, monkeypatch):
    monkeypatch.setenv("OPPARITY_CACHE_DIR", str(tmp_path))
    folder = cache.builds_folder() / "relay"
    folder.mkdir(parents=True)
    (tmp_path / "envs").mkdir()
    for age, name in enumerate(["new", "middle", "old"]):
        (folder / name).write_bytes(bytes(500_000))
        os.utime(folder / name, (100 - age, 100 - age))
    cache.prune(1)
    assert {path.name for path in folder.iterdir()} == {"new", "middle"}
    assert "Removed 2 files" in opparity("cache", "clear").stdout
    assert [path.name for path in tmp_path.iterdir()] == ["envs"]


def test_the_cache_is_measured_again_only_once_it_has_grown(tmp_path, monkeypatch):
    monkeypatch.setenv("OPPARITY_CACHE_DIR", str(tmp_path))
    walks = []
    monkeypatch.setattr(cache, "entries", lambda: walks.append(None) or [])
    (folder := cache.builds_folder() / "relay").mkdir()
    os.utime(folder, (100, 100))
    for limit, count in (2, 1), (2, 1), (1, 2):
        cache.prune(limit)
        assert len(walks) == count
    (folder / "new").touch()
    cache.prune(1)
    assert len(walks) == 3
