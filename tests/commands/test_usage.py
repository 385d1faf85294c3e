"""A bad file or option exits 2, with a message that names the cause."""

import pytest
from commands import PYTEST, SUITE, finish, opparity, start


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --op conf", "did you mean conv?"),
        ("run --backend tvm", "no back end is named 'tvm'"),
        ("run --size huge", "--size is quick or full"),
        ("run --seed -1", "--seed"),
        ("run --shard 4/3", "--shard takes I/N"),
        ("run --case conv-zzz", "no selected case is named conv-zzz"),
        ("run -k nothing-like-it", "-k: no test"),
        ("run --python relay=missing/python", "missing/python is not an executable"),
        ("run --target caffe=gpu", "caffe has no target"),
        ("run --known missing.toml", "missing.toml: No such file"),
        ("hunt --time 0", "--time"),
        ("derive missing.txt", "missing.txt: No such file"),
        ("check .", "not a regular file"),
        ("check model --input data", "--input takes a name and a shape"),
        ("repro missing conv", "missing: No such file"),
    ],
)
def test_command(tmp_path, arguments, words):
    done = opparity(*arguments.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert words in done.stderr


def test_pytest_exits_alike():
    done = finish(start([*PYTEST, SUITE, "--backend", "tvm"]))
    assert done.returncode == 2
    assert "no back end is named 'tvm'" in done.stdout + done.stderr


def test_a_misspelt_setting_names_its_file(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.opparity]\npyhton = {}\n")
    done = opparity("backends", cwd=tmp_path)
    assert done.returncode == 2
    assert "pyproject.toml: Object contains unknown field `pyhton`" in done.stderr


def test_listing_back_ends_installs_nothing(tmp_path):
    done = opparity("backends", env={"OPPARITY_CACHE_DIR": tmp_path / "cache"})
    assert "opparity setup --backend relay-caffe" in done.stdout
    assert not (tmp_path / "cache").exists()
