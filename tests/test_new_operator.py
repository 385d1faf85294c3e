"""The example of docs/extending.md, added to a copy of the product as the page says."""

import re
import shutil

import pytest
from commands import ROOT, opparity, verdicts

PAGE = (ROOT / "docs" / "extending.md").read_text()


@pytest.fixture
def extended(tmp_path):
    package = tmp_path / "site" / "opparity"
    for folder in ("ops", "harness"):
        shutil.copytree(ROOT / folder, package / folder)
    for name, code in re.findall(r"^`([\w/]+\.py)`\n\n```python\n(.*?)```", PAGE, re.M | re.S):
        existing = (package / name).exists()
        with (package / name).open("a") as file:
            file.write(f"from opparity.ops.diff import Diff\n{code}" if existing else code)
    return {"PYTHONPATH": package.parent}


def test_its_mutants_are_caught(extended):
    done = opparity("mutate", "--op", "diff", env=extended)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.runtime("relay")
def test_it_passes_on_relay(extended, tmp_path):
    options = ["--op", "diff", "--backend", "relay", "-n", 1, "--report", tmp_path]
    done = opparity("run", *options, env=extended)
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(verdicts(tmp_path).values()) == {("pass", False)}
