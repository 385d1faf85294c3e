"""`verify` on Caffe and ncnn nets, with their own weights and with generated ones."""

import numpy as np
import pytest
from shared_files import SHARED, needs_shared

from opparity.harness.basics.errors import BadInput
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying import verify

WEIGHTS = SHARED / "models" / "weights"

PROTOTXT = """
input: "data" input_shape { dim: 1 dim: 3 dim: 8 dim: 8 }
layer { name: "a" type: "Convolution" bottom: "data" top: "a" param { name: "w" }
  convolution_param { num_output: 3 kernel_size: 3 pad: 1 } }
layer { name: "bn" type: "BatchNorm" bottom: "a" top: "a" }
layer { name: "scale" type: "Scale" bottom: "a" top: "a" scale_param { bias_term: true } }
layer { name: "mvn" type: "MVN" bottom: "a" top: "b" }
layer { name: "a \\"relu\\"" type: "ReLU" bottom: "b" top: "b" }
layer { name: "c" type: "Convolution" bottom: "b" top: "c" param { name: "w" }
  convolution_param { num_output: 3 kernel_size: 3 pad: 1 } }
layer { name: "sum" type: "Eltwise" bottom: "c" bottom: "b" top: "sum" }
layer { name: "noise" type: "Dropout" bottom: "sum" top: "sum" include { phase: TRAIN } }
layer { name: "columns" type: "Im2col" bottom: "sum" top: "columns"
  convolution_param { kernel_size: 2 } }
layer { name: "fc" type: "InnerProduct" bottom: "columns" top: "fc"
  inner_product_param { num_output: 4 } }
"""

PARAM = """7767517
15 15
Input data 0 1 data 0=6 1=6 2=4
Convolution conv 1 1 data a 0=12 1=3 4=1 5=1 6=432 9=1
BatchNorm norm 1 1 a b 0=12
DeconvolutionDepthWise up 1 1 b c 0=4 1=2 3=2 5=1 6=96 7=2
MemoryData gain 0 1 gain 0=1 1=1 2=4
BinaryOp scaled 2 1 c gain d 0=2
Padding edge 1 1 d e 0=1 1=1 2=1 3=1 6=4
Convolution narrow 1 1 e f 0=4 1=1 5=1 6=16 8=101
ConvolutionDepthWise wide 1 1 f g 0=4 1=3 3=4 5=1 6=36 7=4 8=1
Reshape rows 1 1 g h 0=9 1=4
LSTM lstm 1 1 h i 0=3 1=216 2=2
GRU gru 1 1 i j 0=3 1=54
LayerNorm ln 1 1 j k 0=3 1=0.00001
Diag diagonal 1 1 k l
InnerProduct fc 1 1 l m 0=2 1=1 2=6
"""


def not_right(report):
    return {row.name: row.status for row in report.layers if row.status != "right"}


@pytest.mark.runtime("caffe")
def test_a_prototxt_gets_generated_weights_and_says_so(tmp_path):
    (tmp_path / "net.prototxt").write_text(PROTOTXT)
    np.save(tmp_path / "image.npy", np.random.default_rng(0).uniform(0, 255, (2, 3, 6, 6)))
    report = verify(tmp_path / "net.prototxt", None, tmp_path / "image.npy", ["caffe"])
    assert not_right(report) == dict.fromkeys(("mvn", "noise", "columns"), "untested")
    assert "The weights were generated" in " ".join(report.notes)
    assert 0.1 < report.outputs[0].size < 10


@pytest.mark.runtime("ncnn")
def test_each_layer_of_a_param_gets_its_own_weights(tmp_path):
    (tmp_path / "net.param").write_text(PARAM)
    assert not_right(verify(tmp_path / "net.param")) == {"edge": "untested", "diagonal": "untested"}


@pytest.mark.runtime("ncnn")
@pytest.mark.parametrize("precisions", [(), ("bfloat16",)])
def test_the_encodings_of_a_bin(precisions, tmp_path):
    lines = [f"InnerProduct fc{at} 1 1 x{at} x{at + 1} 0=3 2=9" for at in range(3)]
    (tmp_path / "net.param").write_text("\n".join(["7767517\n4 4\nInput x0 0 1 x0 0=3", *lines]))
    w, table = np.linspace(-1, 2, 9, dtype="f") ** 3, np.linspace(-1, 1, 256, dtype="f")
    parts = [bytes(4), w.tobytes(), b"\x47\x6b\x30\x01", w.astype("f2").tobytes(), bytes(2)]
    parts += [b"\x01\0\0\0", table.tobytes(), bytes(range(0, 240, 20))]
    (tmp_path / "net.bin").write_bytes(b"".join(parts))
    settings = Settings(precisions=precisions)
    assert not_right(verify(tmp_path / "net.param", tmp_path / "net.bin", settings=settings)) == {}


@needs_shared
@pytest.mark.runtime("caffe")
def test_a_trained_caffe_net_at_another_size():
    files = WEIGHTS / "mtcnn_det1.prototxt", WEIGHTS / "mtcnn_det1.caffemodel"
    assert not_right(verify(*files, {"data": (1, 3, 31, 40)}, ["caffe"])) == {}


@needs_shared
@pytest.mark.parametrize(
    ("net", "weights", "change", "message"),
    [
        ("mtcnn_det1.prototxt", "mtcnn_det2.caffemodel", 0, "conv1.*belong to another net"),
        ("mtcnn_det1.prototxt", "mtcnn_det1.caffemodel", -900, "truncated"),
        ("mtcnn_det1.prototxt", "squeezenet_v1.1.bin", 0, "an ncnn weights file"),
        ("squeezenet_v1.1.param", "squeezenet_v1.1.bin", -900, "conv10.*truncated"),
        ("squeezenet_v1.1.param", "squeezenet_v1.1.bin", 8, "8 bytes are left"),
    ],
)
def test_weights_that_do_not_fit_are_named(net, weights, change, message, tmp_path):
    data = (WEIGHTS / weights).read_bytes()
    (tmp_path / weights).write_bytes((data + bytes(8))[: len(data) + change])
    with pytest.raises(BadInput, match=message):
        verify(WEIGHTS / net, tmp_path / weights)


def test_an_input_that_does_not_fit_the_first_layer_is_named(tmp_path):
    (tmp_path / "net.param").write_text(PARAM)
    with pytest.raises(BadInput, match="conv does not fit the shape of the input"):
        verify(tmp_path / "net.param", inputs={"data": (1, 5, 6, 6)})
