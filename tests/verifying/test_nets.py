"""`verify` on Caffe and ncnn nets, with their own weights and with generated ones."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from shared_files import SHARED, needs_shared

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.document import Document
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings
from opparity.harness.verifying import verify
from opparity.harness.verifying.caffe_file import CaffeFile
from opparity.harness.verifying.input_files import load

WEIGHTS = SHARED / "models" / "weights"
FAULTS = Path(__file__).parent / "net_faults"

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
    assert report.outputs[0].error is None  # it rests on layers that are untested


@pytest.mark.runtime("caffe")
def test_generated_weights_keep_the_activations_near_one(tmp_path):
    known = PROTOTXT.replace('"MVN"', '"Power"').replace('"Im2col"', '"Power"')
    (tmp_path / "net.prototxt").write_text(known)
    image = np.random.default_rng(0).uniform(0, 255, (2, 3, 6, 6))
    report = verify(tmp_path / "net.prototxt", None, {"data": image}, ["caffe"])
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


def verified(name, weights, backend, **options):
    return verify(
        FAULTS / name, *map((FAULTS / name).with_suffix, (weights, ".npz")), [backend], **options
    )


@pytest.mark.runtime("caffe")
@pytest.mark.parametrize("name", ["shared-weights.prototxt", "shared-weights-once.prototxt"])
def test_blobs_of_one_name_are_one(name):
    assert [row.status for row in verified(name, ".caffemodel", "caffe").layers] == ["right"] * 2


FILLED = """
layer { name: "scale" type: "Scale" bottom: "b" top: "b"
  scale_param { bias_term: true bias_filler { value: 0.5 } } }
layer { name: "own" type: "Bias" bottom: "b" top: "c" bias_param { num_axes: 0 }
  blobs { data: 2 shape { } } }
layer { name: "a" type: "Reshape" bottom: "c" top: "d"
  reshape_param { shape { dim: [2, 1, 2, 2] } } }
layer { name: "up" type: "Deconvolution" bottom: "d" top: "up" convolution_param {
  num_output: 1 kernel_size: 4 stride: 2 weight_filler { type: "bilinear" } } }
"""


@pytest.mark.runtime("caffe")
def test_layers_that_the_caffemodel_lacks_have_the_blobs_that_caffe_fills_in(tmp_path):
    own = FAULTS / "shared-weights-once.prototxt"
    (net := tmp_path / "net.prototxt").write_text(own.read_text() + FILLED)
    files = net, own.with_suffix(".caffemodel"), own.with_suffix(".npz")
    report = verify(*files, ["caffe"])
    assert [row.status for row in report.layers] == ["right"] * 6
    assert "no weights for b, scale, own, up" in " ".join(report.notes)
    supplied = CaffeFile(Document(net), files[1], load(files[2])[0], 0).exposing([])
    alone = dataclasses.replace(supplied, settings={**supplied.settings, "blobs": {}})
    with Runner() as runner:
        ours, caffes = (runner.runtime("caffe").run(x).runs[0][0] for x in (supplied, alone))
    np.testing.assert_array_equal(ours, caffes)


def test_a_layer_that_would_be_left_at_zero_is_named(tmp_path):
    own = FAULTS / "shared-weights-once.prototxt"
    (tmp_path / "net.prototxt").write_text(own.read_text().replace('"w"', '"v"', 1))
    with pytest.raises(BadInput, match="no weights for the layer b"):
        verify(tmp_path / "net.prototxt", own.with_suffix(".caffemodel"))


@pytest.mark.runtime("caffe")
@pytest.mark.parametrize("name", ["", 'name: "same"'])
def test_layers_of_one_name_have_weights_of_their_own(name, tmp_path):
    layers = [
        f'layer {{ {name} type: "InnerProduct" bottom: "x{at}" top: "x{at + 1}" '
        f"inner_product_param {{ num_output: {at + 2} }} }}"
        for at in range(2)
    ]
    (tmp_path / "net").write_text("\n".join(['input: "x0" input_shape { dim: [2, 3] }', *layers]))
    assert [row.status for row in verify(tmp_path / "net", backends=["caffe"]).layers] == [
        "right"
    ] * 2


@pytest.mark.runtime("ncnn")
def test_weights_in_blocks_are_loaded():
    assert not_right(verified("block-gemm.param", ".bin", "ncnn")) == {"g": "untested"}


@pytest.mark.runtime("ncnn")
@pytest.mark.parametrize("term", [400, 611, 812])
def test_weights_in_blocks_are_generated(term, tmp_path):
    (tmp_path / "net.param").write_text(f"""7767517\n4 4\nInput x 0 1 x 0=70 1=3
Gemm g 1 1 x y 3=1 5=1 6=1 8=6 9=70 10=4 18={term}
MultiHeadAttention m 1 1 y z 0=4 1=2 2=24 3=6 4=6 18={term}
InnerProduct fc 1 1 z w 0=2 1=1 2=12
""")
    assert not_right(verify(tmp_path / "net.param")) == {"g": "untested", "m": "untested"}


@pytest.mark.runtime("ncnn")
def test_ncnn_runs_with_its_own_options_unless_a_precision_is_named():
    files = "ncnn-default-options.param", ".bin", "ncnn"
    report = verified(*files)
    assert not_right(report) == {"fc": "wrong"}
    assert "fc has weights that float16 cannot hold" in " ".join(report.notes)
    assert not_right(verified(*files, settings=Settings(precisions=("float32",)))) == {}


@pytest.mark.runtime("ncnn")
@pytest.mark.parametrize(("scale", "status"), [(1, "right"), (3e-3, "right"), (1e-6, "wrong")])
def test_float16_weights_may_round_but_not_vanish(scale, status, tmp_path):
    net = "7767517\n2 2\nInput x 0 1 x 0=67\nInnerProduct fc 1 1 x y 0=19 2=1273\n"
    (tmp_path / "net.param").write_text(net)
    weights = scale * np.random.default_rng(0).standard_normal(1273, np.float32)
    (tmp_path / "net.bin").write_bytes(bytes(4) + weights.tobytes())
    (row,) = verify(tmp_path / "net.param", tmp_path / "net.bin").layers
    assert row.status == status
    assert ("allowance float16-weights" in row.reason) == (status == "right")


LOSSES = """
layer { name: "in" type: "Input" top: "x" top: "y" top: "label" input_param {
  shape { dim: [3, 4, 2] } shape { dim: [3, 4, 2] } shape { dim: [3, 2] } } }
layer { name: "x" type: "Bias" bottom: "x" top: "x" }
layer { name: "noise" type: "Dropout" bottom: "x" top: "noise" phase: TRAIN }
layer { name: "l2" type: "EuclideanLoss" bottom: "x" bottom: "y" top: "l2" }
layer { name: "bce" type: "SigmoidCrossEntropyLoss" bottom: "x" bottom: "y" top: "bce" }
layer { name: "full" type: "SoftmaxWithLoss" bottom: "x" bottom: "label" top: "full"
  loss_param { normalization: FULL ignore_label: 1 } }
layer { name: "batch" type: "SoftmaxWithLoss" bottom: "x" bottom: "label" top: "batch"
  loss_param { normalize: false } }
"""


@pytest.mark.runtime("caffe")
def test_a_loss_is_judged_with_its_divisor(tmp_path):
    (tmp_path / "net.prototxt").write_text(LOSSES)
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 3, 4, 2), np.float32)
    inputs = {"x": x, "y": y, "label": rng.integers(0, 4, (3, 2)).astype(np.float32)}
    report = verify(tmp_path / "net.prototxt", None, inputs, ["caffe"])
    assert not_right(report) == {"noise": "untested"}


@pytest.mark.runtime("ncnn")
@pytest.mark.parametrize("variance", [1e-3, 1e-5, 1e-9, 0])
def test_a_variance_may_hold_any_epsilon(variance, tmp_path):
    (tmp_path / "net.param").write_text("7767517\n2 2\nInput x 0 1 x 0=2\nBatchNorm n 1 1 x y 0=2")
    np.array([[1, 2], [0.5, 0], [1, variance], [0, 1]], "f").tofile(tmp_path / "net.bin")
    assert not_right(verify(tmp_path / "net.param", tmp_path / "net.bin")) == {}
