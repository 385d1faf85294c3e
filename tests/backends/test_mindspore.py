import subprocess

import pytest
from commands import environment

from opparity.harness.backend import backends

pytestmark = pytest.mark.runtime("mindspore")

CONVOLVE = """
import runpy, sys, numpy
source = "def model(x):\\n    return [ops.Conv2D(1, 1)(x, x)]"
settings = {"target": sys.argv[2], "graph": False, "parameters": [], "arguments": ["x"]}
run = runpy.run_path(sys.argv[1])["build"](source, {}, settings)
run({"x": numpy.ones((1, 1, 1, 1), "float32")})
"""


def convolve(target):
    backend = backends()["mindspore"]
    command = [backend.environment.ensure(), "-c", CONVOLVE, backend.driver, target]
    env = environment({**backend.environ, "ONEDNN_VERBOSE": 1})
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_the_avx2_target_reaches_onednn():
    assert "isa:Intel AVX2" in convolve("avx2").stdout


def test_an_unknown_target_is_not_taken_for_the_default():
    assert "the target is native or avx2, not 'gpu'" in convolve("gpu").stderr
