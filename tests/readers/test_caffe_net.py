import re
from collections import Counter

import pytest
from mangling import assert_survives_mangling
from shared_files import SHARED, needs_shared

from opparity.harness.basics.errors import BadInput
from opparity.harness.readers.derive import derive

NET = """\
name: "sample"  # a comment with a brace {
input: "data"
input_dim: 2 input_dim: 4 input_dim: 9 input_dim: 8
layer {
  name: "conv #1 é" type: "Convolution" bottom: "data" top: "c"
  param { lr_mult: 1 }
  convolution_param: {
    num_output: 6 kernel_size: [3, 2] pad_h: 1 pad_w: 0 group: 2 engine: CUDNN
    weight_filler { type: 'xavier' }
  }
}
layer { name: "relu" type: "ReLU" bottom: "c" top: "c" relu_param < negative_slope: 1e-1f > }
layer { name: "pool" type: "Pooling" bottom: "c" top: "p"
        pooling_param { pool: AVE, kernel_size: 2; stride: 2 } }
layer { name: "cut" type: "Slice" bottom: "p" top: "a" top: "b"
        slice_param { slice_dim: 2 slice_point: 2 } }
layer { name: "join" type: "Concat" bottom: "b" bottom: "a" top: "j" concat_param { axis: -2 } }
layer { name: "view" type: "Reshape" bottom: "j" top: "v"
        reshape_param { shape { dim: 0 dim: -1 } axis: 1 } }
layer { name: "fc" type: "InnerProduct" bottom: "v" top: "f" inner_product_param { num_output: 3 } }
"""
INPUT = 'input: "x" input_shape { dim: 2 dim: 4 dim: 5 dim: 5 }\n'


def read(tmp_path, text, *options):
    path = tmp_path / "net.txt"
    path.write_bytes(text.encode())
    return derive([path], *options)


def layer(kind, fields="", bottom="x", top="y"):
    return f'layer {{ name: "{top}" type: "{kind}" bottom: "{bottom}" top: "{top}" {fields} }}\n'


def by_name(derived):
    return {origin.name: case for case in derived.cases for origin in case.origins}


def test_shapes_follow_the_graph(tmp_path):
    derived = read(tmp_path, NET)
    shapes = {name: [t.shape for t in case.outputs] for name, case in by_name(derived).items()}
    assert shapes == {
        "conv #1 é": [(2, 6, 9, 7)],
        "relu": [(2, 6, 9, 7)],
        "pool": [(2, 6, 5, 4)],
        "cut": [(2, 6, 2, 4), (2, 6, 3, 4)],
        "join": [(2, 6, 5, 4)],
        "view": [(2, 6, 20)],
        "fc": [(2, 3)],
    }
    assert [case.origins[0].line for case in derived.cases] == [4, 12, 13, 15, 17, 18, 20]
    assert not derived.skipped


def test_a_layer_keeps_its_spelling_and_loses_its_names(tmp_path):
    written = [case.origins[0].written for case in read(tmp_path, NET).cases]
    assert written[1] == 'type: "ReLU" bottom: "x0" top: "x0" relu_param { negative_slope: 0.1 }'
    assert "slice_dim: 2" in written[3]
    assert not re.search("é|engine|filler", written[0])


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("  ", "\t").replace("\n", "  \n\n"),
        lambda text: f"Sign in\nIt's a page {{ with: braces\n1\n2\n{text}© 2020 <Terms>\n}}\n",
        lambda text: text.replace("layer {", "layer\n{"),
        lambda text: re.sub(r"  # a.*|\n", " ", text),
    ],
)
def test_the_way_it_was_saved_changes_nothing(tmp_path, saved):
    def facts(text):
        return [(c.id, c.origins[0].name, c.origins[0].written) for c in read(tmp_path, text).cases]

    assert facts(saved(NET)) == facts(NET)


def test_the_old_syntax(tmp_path):
    derived = read(
        tmp_path,
        INPUT + 'layers { name: "f" type: INNER_PRODUCT bottom: "x" top: "f" blobs_lr: 1\n'
        "  inner_product_param { num_output: 7 } }\n"
        'layers { name: "r" type: RELU bottom: "f" top: "f" }\n'
        'layers { layer { name: "old" type: "conv" } bottom: "f" top: "g" }\n',
    )
    assert [case.op.name for case in derived.cases] == ["inner_product", "relu"]
    assert "upgraded" in derived.cases[0].assumed[0]
    assert [(node.name, "oldest" in node.reason) for node in derived.skipped] == [("old", True)]


def test_each_layer_is_read_in_a_phase_that_has_it(tmp_path):
    text = INPUT + "".join(
        [
            layer("BatchNorm", "include { phase: TRAIN }", top="train"),
            layer("BatchNorm", "exclude { phase: TRAIN }", top="test"),
            layer("BatchNorm", top="both"),
            layer("BatchNorm", 'include { stage: "deploy" phase: TRAIN }', top="staged"),
            layer("ReLU", "exclude { }", top="neither"),
        ]
    )
    derived = read(tmp_path, text)
    training = {name: case.op.training for name, case in by_name(derived).items()}
    assert training == {"train": True, "test": False, "both": False, "staged": True}
    assert [node.name for node in derived.skipped] == ["neither"]


def test_a_data_layer_needs_its_shape_supplied(tmp_path):
    text = (
        'layer { name: "d" type: "Data" top: "x" top: "label" data_param { batch_size: 4 } }\n'
        + layer("SoftmaxWithLoss", 'bottom: "label"')
    )
    [message] = read(tmp_path, text).lacking_inputs
    assert ":1: " in message
    assert "--input x=" in message
    [case] = read(tmp_path, text, {"x": (4, 10)}).cases
    assert [str(tensor) for tensor in case.inputs] == ["float32[4,10]", "int32[4]"]


def test_the_layers_of_forks_run_as_stock_ones(tmp_path):
    text = INPUT + "".join(
        [
            layer("ShuffleChannel", "shuffle_channel_param { group: 2 }"),
            layer("ConvolutionDepthwise", "convolution_param { num_output: 4 kernel_size: 3 }"),
            layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }"),
        ]
    )
    shuffle, depthwise, pool = cases = read(tmp_path, text).cases
    assert (shuffle.op.groups, depthwise.op.groups, pool.outputs[0].shape) == (2, 4, (2, 4, 2, 2))
    assert all(case.assumed for case in cases)
    assert [bool(case.origins[0].written) for case in cases] == [False, False, True]
    assert "no field ceil_mode (line 4)" in pool.assumed[0]


def test_what_is_unknown_stops_only_what_depends_on_it(tmp_path):
    text = INPUT + "".join(
        [
            layer("Homemade", "homemade_param { knob: 1 }", top="lost"),
            layer("ReLU", bottom="lost", top="after"),
            layer("Homemade", top="x"),
            layer("Softmax"),
        ]
    )
    derived = read(tmp_path, text)
    assert [node.name for node in derived.skipped] == ["lost", "after", "x"]
    assert "follows lost on line 2" in derived.skipped[1].reason
    assert [node.follows for node in derived.skipped] == [None, 2, None]
    assert list(by_name(derived)) == ["y"]
    supplied = by_name(read(tmp_path, text, {"lost": (3, 7)}))
    assert supplied["after"].inputs[0].shape == (3, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NET[: NET.index("group")], ":8: the file ends before the end of the convolution_param"),
        (NET[: NET.index('cut"')], ":15: a string is not closed"),
        (NET + "lay", ":21: the file ends inside a field"),
        (NET[: NET.index("input_dim: 8")] + "\n" + layer("ReLU"), ":3: found 3 input_dim"),
        (NET.replace("num_output: 6", "num_output: six"), ":8: num_output takes an integer"),
        (NET.replace("lr_mult: 1 }", "lr_mult: 1 } }"), ":7: this field is outside any layer"),
        (INPUT, "the net has no layer"),
        (INPUT + "layer { a {" * 9999, "--max-nesting"),
    ],
    ids=range(8),
)
def test_a_damaged_file_names_the_line(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text)


def test_mangled_nets(tmp_path):
    assert_survives_mangling(NET, tmp_path)


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("models/caffe/*")), ids=lambda path: path.stem)
def test_every_layer_of_a_public_net_is_accounted_for(path):
    derived = derive([path], {"data": (2, 3, 227, 227)} if "train_val" in path.name else {})
    lines = enumerate(path.read_text().split("\n"), 1)
    found = [origin.line for case in derived.cases for origin in case.origins]
    found += [node.line for node in derived.skipped]
    assert sorted(found) == [number for number, line in lines if re.match(r"\s*layer *\{", line)]
    assert Counter(node.type for node in derived.skipped if node.computes) == {
        "caffenet_train_val": {"Accuracy": 1},
        "ssd300_deploy": {"PriorBox": 6, "DetectionOutput": 1},
    }.get(path.stem, {})
    assert not any(case.invalid for case in derived.cases)
