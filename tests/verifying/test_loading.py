"""Files that Caffe, Relay's importer, OpenCV or ncnn cannot load."""

import pytest

from opparity.harness.readers.limits import Limits
from opparity.harness.running.runner import Runner
from opparity.harness.verifying.loading import refusal, refusals

INPUT = 'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 2, 4, 4] } } }\n'
POOL = 'layer {{ name: "p" type: "Pooling" bottom: "x" top: "p"\n pooling_param {{ {} }} }}'
RELU6 = 'layer {{ name: "r" type: "ReLU6" bottom: "x" top: "r" {} }}'
NORM = RELU6.replace("ReLU6", "BatchNorm")
OLD = 'input: "x" input_dim: [1, 2, 4, 4]\nlayers { name: "r" type: RELU bottom: "x" top: "r" }'
PARAM = "7767517\n3 3\nInput x 0 1 x 0=4 1=3\n{}\nReLU r 1 1 y z\n"


def on(backend, text, line=None, words=None):
    return pytest.param(backend, text, line, words, marks=pytest.mark.runtime(backend))


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


@pytest.mark.parametrize(
    ("backend", "text", "line", "words"),
    [
        on("caffe", INPUT + POOL.format("kernel_size: 2")),
        on("caffe", OLD),
        on("caffe", "\ufeffMy net\r\n" + INPUT + POOL.format("kernel_size: 2") + "\nThanks"),
        on("caffe", "My net\n" + INPUT + POOL.format("ceil_mode: false"), 3, "ceil_mode (line 4)"),
        on("ncnn", "\ufeffMy net:\n" + PARAM.format("TanH t 1 1 x y")),
        on("caffe", INPUT + RELU6.format("include { phase: TRAIN }")),
        on("caffe", INPUT + RELU6.format(""), 2, "no layer type ReLU6 (line 2)"),
        on("caffe", INPUT + POOL.format("ceil_mode: false"), 2, "no field ceil_mode (line 3)"),
        on("caffe", INPUT + POOL.format("round_mode: FLOOR"), 2, "no field round_mode (line 3)"),
        on("caffe", INPUT.replace("top", "forward_type: FLOAT top"), 1, "forward_type (line 1)"),
        on("caffe", INPUT + POOL.format("pool: SUM"), 2, "no value named SUM (line 3)"),
        on("relay-caffe", INPUT + POOL.format("kernel_size: 2 round_mode: FLOOR")),
        on("relay-caffe", INPUT + POOL.format("ceil_mode: true"), 2, "no field ceil_mode (line 3)"),
        on("relay-caffe", INPUT + RELU6.format(""), 2, "no layer type ReLU6 (line 2)"),
        on("relay-caffe", OLD, 2, "upgrade_net_proto_text"),
        on("opencv-caffe", INPUT + POOL.format("kernel_size: 2 ceil_mode: false")),
        on("opencv-caffe", INPUT + RELU6.format("")),
        on("opencv-caffe", OLD),
        on("opencv-caffe", INPUT + NORM.format("batch_norm_param { use_global_stats: false }")),
        on("opencv-caffe", INPUT + NORM.format("include { phase: TRAIN }"), 2, "another phase"),
        on("opencv-caffe", INPUT + RELU6.replace("ReLU6", "Bias").format(""), 2, "no layer type"),
        on("opencv-caffe", INPUT + POOL.format("pool: SUM"), 0, "Failed to parse"),
        on("ncnn", PARAM.format("Softmax s 1 1 x y 0=1 1=1")),
        on("ncnn", PARAM.format("Softmax s 1 1 x y 0=1"), 4, "Softmax's field 0=1 (line 4)"),
        on("ncnn", PARAM.format("F.mish m 1 1 x y"), 4, "no layer F.mish"),
        on("ncnn", PARAM.format("Split s 1 2 x y w"), 2, "3 blobs, but the layers give 4"),
        on("ncnn", INPUT + RELU6.format("")),
    ],
)
def test_the_runtime_says_where_it_stops(backend, text, line, words, runner, tmp_path):
    (path := tmp_path / "net").write_text(text)
    found = refusal(path, Limits(), runner.runtime(backend))
    assert (found and found.line) == line
    assert not words or words in refusals([path], Limits(), runner, [backend])[backend]["net"]
