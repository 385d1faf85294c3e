"""The prototxt reader against Caffe itself."""

import json
import subprocess

import pytest
from shared_files import SHARED, needs_shared

from opparity.harness.readers.caffe.net import blob_shapes
from opparity.harness.readers.derive import derive
from opparity.harness.readers.document import Document
from opparity.harness.running.runner import Runner
from opparity.harness.runtimes.settings import Settings

pytestmark = pytest.mark.runtime("caffe")

PRINT_SHAPES = """
import json, os, sys
os.environ["GLOG_minloglevel"] = "2"
import caffe
for path in sys.argv[1:]:
    blobs = caffe.Net(path, caffe.TEST).blobs.items()
    print(json.dumps({name: list(b.shape) for name, b in blobs if "_split_" not in name}))
"""

LAYERS = [
    ("Convolution", "x", "convolution_param { num_output: 3 kernel_size: 2 axis: 2 }"),
    ("Convolution", "x", "convolution_param { num_output: 3 kernel_size: 2 axis: 0 pad: 1 }"),
    ("Deconvolution", "x", "convolution_param { num_output: 2 kernel_size: 3 dilation: 2 }"),
    ("Pooling", "x", "pooling_param { kernel_size: 2 stride: 2 pad: 1 }"),
    ("Pooling", "x", "pooling_param { kernel_size: 3 stride: 2 } top: 'mask'"),
    ("Pooling", "x", "pooling_param { pool: AVE global_pooling: true }"),
    ("Reshape", "x", "reshape_param { shape { dim: 1 dim: 0 dim: -1 } axis: -4 num_axes: 3 }"),
    ("Flatten", "x", "flatten_param { axis: -3 end_axis: -2 }"),
    ("InnerProduct", "x", "inner_product_param { num_output: 3 axis: -2 transpose: true }"),
    ("Reduction", "x", "reduction_param { operation: SUMSQ axis: 2 coeff: 2 }"),
    ("Tile", "x", "tile_param { axis: 0 tiles: 2 }"),
    ("Scale", "x", "scale_param { axis: 2 num_axes: -1 bias_term: true }"),
    ("Bias", "x", "bias_param { num_axes: 0 }"),
    ("PReLU", "x", "prelu_param { channel_shared: true }"),
    ("BatchNorm", "x", "phase: TRAIN"),
    ("Exp", "x", "exp_param { base: 2 }"),
    ("Embed", "label", "embed_param { num_output: 3 input_dim: 5 }"),
    ("SigmoidCrossEntropyLoss", "x", "bottom: 'x' loss_param { normalize: true }"),
    ("EuclideanLoss", "x", "bottom: 'x'"),
]
WITHOUT_A_PASSING_CASE = [
    ("Pooling", "x", "pooling_param { kernel_size: 1 stride: 3 }"),
    ("SoftmaxWithLoss", "x", "bottom: 'label'"),
    ("Accuracy", "x", "bottom: 'label'"),
    ("ArgMax", "x", "argmax_param { top_k: 2 out_max_val: true }"),
    ("ArgMax", "x", "argmax_param { axis: -1 }"),
    ("MVN", "label", ""),
    ("SPP", "x", "spp_param { pyramid_height: 2 }"),
    ("Split", "x", "top: 'copy'"),
]


def write_net(path, layers):
    text = "layer { name: 'in' type: 'DummyData' top: 'x' top: 'label' dummy_data_param {\n"
    text += "shape { dim: 2 dim: 4 dim: 5 dim: 6 } shape { dim: 2 dim: 1 dim: 5 dim: 6 } } }\n"
    for index, (kind, bottom, rest) in enumerate(layers):
        head = f"name: 'l{index}' type: '{kind}' bottom: '{bottom}' top: 'l{index}'"
        text += f"layer {{ {head} {rest} }}\n"
    path.write_text(text)
    return path


def assert_shapes_are_caffes(paths):
    command = [Runner().runtime("caffe").python, "-I", "-c", PRINT_SHAPES, *paths]
    printed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert printed.returncode == 0, printed.stderr
    for path, line in zip(paths, printed.stdout.splitlines(), strict=True):
        theirs = {name: tuple(shape) for name, shape in json.loads(line).items()}
        assert blob_shapes(Document(path)) == theirs, path.name


def test_the_shapes_of_unusual_layers(tmp_path):
    assert_shapes_are_caffes([write_net(tmp_path / "net", LAYERS + WITHOUT_A_PASSING_CASE)])


@needs_shared
def test_the_shapes_of_the_public_nets_that_stock_caffe_loads():
    # SSD needs its fork, and the training net its database.
    nets = sorted(SHARED.glob("models/caffe/*.prototxt"))
    loadable = [path for path in nets if not path.name.startswith(("ssd", "caffenet_train"))]
    assert len(loadable) >= 6
    assert_shapes_are_caffes(loadable)


def test_unusual_layers_pass_as_they_were_written(tmp_path):
    cases = derive([write_net(tmp_path / "net", LAYERS)]).cases
    assert len(cases) == len(LAYERS)
    with Runner(Settings(as_written=True)) as runner:
        results = [result for case in cases for result in runner.run(case, ["caffe"])]
    assert [(r.case, r.detail) for r in results if r.verdict != "pass"] == []
