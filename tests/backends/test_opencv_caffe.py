"""`verify` and `check` on Caffe nets in OpenCV."""

import numpy as np
import pytest
from commands import opparity, results

from opparity.harness.backend import backends, with_native
from opparity.harness.judging.attempt import Sample
from opparity.harness.running.runner import Runner
from opparity.harness.verifying import verify
from opparity.ops.case import Case
from opparity.ops.conv import Conv
from opparity.ops.unary.prelu import PReLU

INPUT = 'input: "x" input_dim: [1, 4, 14, 14]\n'
NEW = """
layer { name: "c" type: "Convolution" bottom: "x" top: "a \\"b\\""
  convolution_param { num_output: 4 kernel_size: 3 } }
layer { name: "r" type: "ReLU" bottom: "a \\"b\\"" top: "a \\"b\\"" }
layer { name: "n" type: "Normalize" bottom: "a \\"b\\"" top: "n"
  norm_param { across_spatial: false channel_shared: false } }
layer { name: "s" type: "Slice" bottom: "n" top: "left" top: "right é" }
layer { name: "f" type: "Flatten" bottom: "left" top: "f" flatten_param { axis: 0 } }
"""
OLD = """
layers { name: "c" type: CONVOLUTION bottom: "x" top: "a"
  convolution_param { num_output: 4 kernel_size: 3 } }
layers { name: "r" type: RELU bottom: "a" top: "a" }
layers { name: "fc" type: INNER_PRODUCT bottom: "a" top: "y" inner_product_param { num_output: 3 } }
"""
FAULTY = """
layer { name: "lrn" type: "LRN" bottom: "x" top: "a" lrn_param { alpha: 0.5 k: 2 } }
layer { name: "square" type: "Power" bottom: "a" top: "b" power_param { power: 2 } }
layer { name: "half" type: "Power" bottom: "b" top: "c" power_param { scale: 0.5 } }
layer { name: "pool" type: "Pooling" bottom: "c" top: "d"
  pooling_param { pool: AVE global_pooling: true } }
layer { name: "depthwise" type: "Convolution" bottom: "d" top: "e"
  convolution_param { num_output: 4 group: 4 kernel_size: 3 pad: 1 } }
"""


@pytest.mark.runtime("opencv-caffe")
@pytest.mark.parametrize("layers", [NEW, OLD], ids=["new", "old"])
def test_a_sound_net_is_right_in_either_syntax(layers, tmp_path):
    (path := tmp_path / "net.prototxt").write_text(INPUT + layers)
    report = verify(path, backends=["opencv-caffe"])
    assert [row.status for row in report.layers] == ["right"] * layers.count("name:")


@pytest.mark.runtime("opencv-caffe")
def test_silent_faults_are_found_with_their_causes(tmp_path):
    (path := tmp_path / "net.prototxt").write_text(INPUT + FAULTY)
    done = opparity("check", path, "--backend=opencv-caffe", "-n1", "--report", tmp_path / "out")
    assert done.returncode == 1, done.stdout + done.stderr
    findings = [finding for result in results(tmp_path / "out") for finding in result["findings"]]
    assert {finding["known"] and finding["known"]["id"] for finding in findings} == {
        "lrn-k-ignored",
        "affine-fused-into-a-power",
        "depthwise-misreads-its-first-row-and-column",
    }
    rows = verify(path, backends=["opencv-caffe"]).layers
    assert [row.name for row in rows if row.status != "wrong"] == ["pool"]


def test_it_is_not_among_the_native_back_ends():
    assert with_native(["native"], ["prototxt"], backends()) == ["caffe", "relay-caffe"]


@pytest.mark.parametrize(
    ("extent", "groups", "allowed"), [(12, 1, True), (11, 1, False), (12, 4, False)]
)
def test_winograd_is_allowed_only_where_it_runs_and_excuses_no_float16(extent, groups, allowed):
    case = Case.of(Conv(groups=groups), [(1, 4, extent, 12), (4, 4 // groups, 3, 3)])
    backend, sample = backends()["opencv-caffe"], Sample.generated(case, "normal", 0)
    assert bool(backend.allowed(case)) == allowed
    rounded = sample.expected[0].value.astype(np.float16).astype(np.float32)
    assert sample.widened(backend).judge([rounded]).kind == "values"


@pytest.mark.runtime("opencv-caffe")
def test_a_shared_slope_is_saved_as_caffe_saves_it():
    with Runner() as runner:
        [result] = runner.run(Case.of(PReLU(), [(2, 3, 2, 5), (1,)]), ["opencv-caffe"])
    assert result.verdict == "pass"
