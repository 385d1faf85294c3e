"""opparity installed as users install it: outside the checkout, beside the `ops` package.

These build and download, so they run only for the interpreters in OPPARITY_TEST_PYTHONS.
"""

import os
import subprocess

import pytest
from commands import ROOT
from uv import find_uv_bin

PYTHONS = os.environ.get("OPPARITY_TEST_PYTHONS", "").split()
NET = """\
input: "data"
input_shape { dim: 1 dim: 2 dim: 3 dim: 3 }
layer { name: "join" type: "Concat" bottom: "data" bottom: "data" top: "join" }
"""


@pytest.mark.runtime("caffe", "relay", "relay-caffe")
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("python", PYTHONS)
def test_the_main_job_runs(tmp_path, python, source):
    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    uv = (find_uv_bin(), "--system-certs")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call("git", "clone", "--quiet", ROOT, "clone")
        call(*uv, "build", "--out-dir", "dist", "clone")
        (requirement,) = tmp_path.glob("dist/*.whl")
    call(*uv, "venv", "--python", python, "venv")
    call(*uv, "pip", "install", "--python", "venv", "ops", requirement)
    call(
        "venv/bin/python",
        "-c",
        "import ops, opparity; assert ops.CharmBase and opparity.cases('conv')",
    )
    table = call("venv/bin/opparity", "run", "--op", "conv", "--sample", "3", "--report", "report")
    assert "relay-caffe" in table
    assert (tmp_path / "report" / "index.html").exists()
    (tmp_path / "net.prototxt").write_text(NET)
    assert "1 of 1 layers tested" in call("venv/bin/opparity", "check", "net.prototxt")
