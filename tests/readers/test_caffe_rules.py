"""The reader against Caffe's own rules: its schema, the text format, and the layers' checks."""

import pytest

from opparity.harness.dialects.dialect import Trial, Unsupported
from opparity.harness.dialects.prototxt import DIALECT, extended
from opparity.harness.readers.derive import derive
from opparity.ops.oracle.expected import make_data

INPUT = 'input: "x" input_shape { dim: 1 dim: 2 dim: 8 dim: 8 }\n'
AFTER = 'layer { name: "after" type: "Sigmoid" bottom: "y" top: "z" }\n'


@pytest.fixture
def read(tmp_path):
    def derived(text, **shapes):
        (tmp_path / "net.prototxt").write_text(text)
        return derive([tmp_path / "net.prototxt"], shapes)

    return derived


def layer(kind, fields="", top="y"):
    return f'layer {{ name: "l" type: "{kind}" bottom: "x" top: "{top}" {fields} }}\n'


def conv(fields):
    return layer("Convolution", f"convolution_param {{ num_output: 2 kernel_size: 3 {fields} }}")


def pool(fields, top="y"):
    return layer("Pooling", f"pooling_param {{ kernel_size: 2 {fields} }}", top)


def input_shapes(derived):
    return {o.name: case.inputs[0].shape for case in derived.cases for o in case.origins}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (conv("\nstrides: 2"), "no field strides (line 3), so it refuses the file; is it stride?"),
        (conv("weight_filler { typ: 'xavier' }"), "no field typ "),
        (layer("ReLU", "relu_params { negative_slope: 1 }"), "is it relu_param?"),
        (layer("ReLU", "blobs_lr: 1"), "no field blobs_lr"),
        (layer("ReLU").replace("bottom", "botom"), "is it bottom?"),
        (layer("ReLU").replace("layer", "layr"), "no field layr"),
        ('layer { type: "Input" top: "y" input_param { shap { dim: 1 } } }', "is it shape?"),
        (layer("ReLU").replace('"ReLU"', "ReLU"), "type on line 2 needs quotes"),
        (layer("ReLU").replace("layer", "layers"), "takes no quotes"),
        (conv("group: 1 group: 2"), "group is given again"),
        (layer("ReLU", "relu_param { } relu_param { }"), "relu_param is given again"),
        (layer("ReLU", "include { phase: DEPLOY }"), "DEPLOY on line 2 is not among"),
        (layer("ReLU").replace('"x"', '"nowhere"'), "no earlier layer has the top nowhere"),
        (pool("pad_h: 1"), "pad_h and pad_w only together"),
        (pool("stride_w: 1"), "stride_h and stride_w only together"),
        (pool("pad: 2"), "a pad smaller than the kernel"),
        (pool("pool: AVG"), "not among MAX, AVE"),
        (pool("global_pooling: true"), "with global_pooling"),
        (conv("stride: 0"), "a stride of 0"),
        (layer("Eltwise"), "two or more bottoms"),
        (layer("Flatten", top="x"), "Flatten in place"),
        (layer("LRN", "lrn_param { local_size: 4 }"), "even local_size"),
    ],
    ids=lambda value: value[:24],
)
def test_what_caffe_refuses_is_an_invalid_layer(read, text, reason):
    derived = read(INPUT + text)
    [node] = derived.skipped
    assert (node.invalid, node.computes, node.line, derived.cases) == (True, True, 2, [])
    assert reason in node.reason


def test_a_convolution_may_pad_one_axis_alone(read):
    assert read(INPUT + conv("pad_h: 1")).cases[0].outputs[0].shape == (1, 2, 8, 6)


def test_a_forks_field_is_named_as_such_and_costs_one_layer(read):
    derived = read(INPUT + conv("")[:-2] + "quantization_param { bits: 8 } }\n" + AFTER)
    [node] = derived.skipped
    assert not node.invalid
    assert "quantization_param (line 2); it belongs to forks that quantise" in node.reason
    assert input_shapes(derived) == {"after": (1, 2, 6, 6)}


@pytest.mark.parametrize("field", ["hole: 2", "strides: 2"])
def test_no_shape_is_guessed_past_a_field_that_may_change_it(read, field):
    derived = read(INPUT + conv(field) + AFTER + AFTER.replace('"y"', '"z"'))
    _, *followers = derived.skipped
    [(line, reason)] = {(node.follows, node.reason) for node in followers}
    assert (line, len(followers)) == (2, 2)
    assert "--input y=" in reason


def lowered(dialect, case):
    [spelling] = dialect.written(case)
    return dialect.lower(Trial(case, spelling, make_data(case, "normal", 0), True)).source


@pytest.mark.parametrize(
    ("text", "reason"),
    [(pool("round_mode: FLOOR"), "no field round_mode"), (pool("stride: 2", "x"), "in place")],
)
def test_no_other_layer_stands_in_on_caffe_for_one_that_it_cannot_run(read, text, reason):
    [case] = read(INPUT + text).cases
    with pytest.raises(Unsupported, match=reason):
        lowered(DIALECT, case)
    assert "Pooling" in lowered(extended.DIALECT, case)


@pytest.mark.parametrize("before", ["force_backward: true", "debug_info: false;", "A title"])
def test_a_layer_may_begin_within_a_line(read, before):
    text = INPUT + f"{before} {pool('stride: 2', 'x')}" + AFTER.replace('"y"', '"x"')
    derived = read(text)
    assert input_shapes(derived) == {"l": (1, 2, 8, 8), "after": (1, 2, 4, 4)}
    assert not derived.warnings


def test_an_unknown_field_of_the_net_is_named(read):
    [warning] = read(INPUT + "force_backwards: true\n" + layer("ReLU")).warnings
    assert ":2: a net of Caffe 1.0 has no field force_backwards" in warning


@pytest.mark.parametrize(
    ("written", "name"),
    [(r"\346\250\241", "模"), (r"\xe6\xa8" '" "' r"\xa1", "模"), (r"a\tb\"\\n", 'a\tb"\\n')],
)
def test_escapes_stand_for_bytes(read, written, name):
    assert list(input_shapes(read(INPUT + layer("ReLU").replace('"l"', f'"{written}"')))) == [name]


@pytest.mark.parametrize(
    ("limits", "op"),
    [("min: 0 max: inf", "maximum"), ("min: -Infinity max: 6", "minimum")],
)
def test_infinity_is_a_number(read, limits, op):
    [case] = read(INPUT + layer("Clip", f"clip_param {{ {limits} }}")).cases
    assert case.op.name == op


def test_an_attribute_that_is_not_finite_costs_one_layer(read):
    derived = read(INPUT + layer("ReLU", "relu_param { negative_slope: nan }") + AFTER)
    assert (len(derived.skipped), list(input_shapes(derived))) == (1, ["after"])


def data(fields):
    return (
        f'layer {{ type: "Data" top: "x" top: "label" data_param {{ batch_size: 2 }} {fields} }}\n'
    )


@pytest.mark.parametrize("rule", ["phase: TRAIN", 'stage: "deploy"', "min_level: 2"])
def test_a_layer_is_read_in_a_state_that_feeds_it(read, rule):
    derived = read(data(f"include {{ {rule} }}") + conv(""), x=(2, 3, 8, 8))
    assert input_shapes(derived) == {"l": (2, 3, 8, 8)}


@pytest.mark.parametrize(
    ("transform", "shape"),
    [
        ("crop_size: 9 mean_value: [1, 2, 3]", (2, 3, 9, 9)),
        ("crop_size: 9 force_gray: true", (2, 1, 9, 9)),
        ("resize_param { height: 5 width: 7 } force_color: true", (2, 3, 5, 7)),
    ],
)
def test_a_transformation_gives_the_shape_of_the_data(read, transform, shape):
    derived = read(data(f"transform_param {{ {transform} }}") + conv(""))
    assert (input_shapes(derived), derived.lacking_inputs) == ({"l": shape}, [])


def test_channels_that_only_the_database_knows_are_asked_for(read):
    [message] = read(data("transform_param { crop_size: 9 }") + conv("")).lacking_inputs
    assert message.endswith("[2, channels, 9, 9]; for colour, use --input x=2x3x9x9")


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (layer("Upsample", "upsample_param { scale: 2 pad_out_h: true }"), (1, 2, 15, 16)),
        (layer("Interp", "interp_param { zoom_factor: 2 }"), (1, 2, 15, 15)),
        (layer("Reorg", "reorg_param { stride: 2 }"), (1, 8, 4, 4)),
        (layer("Python", top="p") + layer("Eltwise", 'bottom: "p"'), (1, 2, 8, 8)),
    ],
)
def test_shapes_go_on_past_an_untested_layer(read, text, shape):
    assert input_shapes(read(INPUT + text + AFTER))["after"] == shape


def test_a_supplied_shape_does_not_replace_an_inferred_one(read):
    derived = read(INPUT + layer("ReLU") + AFTER, y=(5,))
    assert input_shapes(derived)["after"] == (1, 2, 8, 8)
    assert "--input y is not used" in derived.warnings[0]
