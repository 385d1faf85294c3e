"""`compare` names the layer that is another function, and lets honest rewrites pass."""

import io
import itertools
import json
import zipfile
from pathlib import Path

import deep_models as deep
import flow_models as flow
import mistakes
import numpy as np
import onnx
import pytest
from onnx_models import model, node
from param_files import param_text

import opparity
from opparity.harness.cli import main
from opparity.harness.verifying.caffemodel import _net_class

HERE = Path(__file__).parent
NETS = {
    "residual": deep.residual_net(3),
    "encoder": deep.encoder(2),
    "recurrent": deep.recurrent_net(6),
}
RNG = np.random.default_rng(0)
W, V = (RNG.standard_normal((8, 8), np.float32) for _ in range(2))
FILTERS = RNG.standard_normal((4, 3, 3, 3), np.float32)
GAMMA, BETA, MEAN, VARIANCE = RNG.uniform(0.5, 1.5, (4, 4)).astype(np.float32)


@pytest.fixture
def compared(tmp_path):
    def run(source, converted, **options):
        onnx.save(source, tmp_path / "a.onnx")
        onnx.save(converted, tmp_path / "b.onnx")
        return opparity.compare(tmp_path / "a.onnx", tmp_path / "b.onnx", **options)

    return run


def others(report):
    return {row.name: row.status for row in report.layers if row.status != "right"}


def reason(report):
    return next(row.reason for row in report.layers if row.status == "wrong")


def chain(*steps, inputs=None, **constants):
    """Each step is a type, its operands, its result, and perhaps attributes."""
    nodes = [node(kind, x, y, name=y, **dict(*own)) for kind, x, y, *own in steps]
    return model(nodes, inputs or {"x": [4, 8]}, constants)


def normalised():
    steps = [("Conv", "x w", "conv"), ("BatchNormalization", "conv g b m v", "norm")]
    constants = {"w": FILTERS, "g": GAMMA, "b": BETA, "m": MEAN, "v": VARIANCE}
    return chain(*steps, ("Relu", "norm", "y"), inputs={"x": [1, 3, 6, 7]}, **constants)


def folding(epsilon=1e-5):
    scale = GAMMA / np.sqrt(VARIANCE + np.float32(epsilon))
    return FILTERS * scale[:, None, None, None], BETA - MEAN * scale


def folded(w, b):
    steps = ("Conv", "x w b", "fused"), ("Relu", "fused", "y")
    return chain(*steps, inputs={"x": [1, 3, 6, 7]}, w=w, b=b)


@pytest.mark.parametrize("kind", mistakes.KINDS)
def test_a_mistake_is_named_and_no_other_layer(compared, kind):
    found = [(net, mistakes.planted(net, kind)) for net in NETS.values()]
    net, (faulty, name) = next(pair for pair in found if pair[1])
    report = compared(net, faulty, inputs=deep.inputs_of(net))
    assert (report.status, others(report)) == (1, {name: "wrong"})


def test_two_mistakes_are_both_named(compared):
    once, first = mistakes.planted(NETS["residual"], "an epsilon")
    twice, second = mistakes.planted(once, "transposed weights")
    assert others(compared(NETS["residual"], twice)) == {first: "wrong", second: "wrong"}


def test_a_simplifier_folded_zero_padding_into_a_pooling(capsys, tmp_path):
    files = [str(HERE / f"pad-max-pool{end}") for end in (".onnx", "-simplified.onnx", ".npz")]
    words = ["compare", "--inputs", files[2], *files[:2], "--report", str(tmp_path)]
    assert main([*words, "--keep-values"]) == 1
    assert "(MaxPool at 1)" in (said := capsys.readouterr().out)
    assert "the source's pad is missing" in said
    right, got = np.load(next(tmp_path.glob("values-*.npz"))).values()
    assert (right.ravel().tolist(), got.ravel().tolist()) == ([0, 0], [-1, -2])
    assert main([*words, "--baseline", str(tmp_path)]) == 0
    assert main(["repro", str(tmp_path), "y"]) == 2


def test_generated_data_shows_what_the_given_hides(compared):
    ones = {"x": np.ones((4, 8), np.float32)}
    clipped = chain(("Clip", "x low high", "y"), low=np.float32(0), high=np.float32(6))
    assert others(compared(clipped, chain(("Relu", "x", "y")), inputs=ones)) == {"y": "wrong"}


def test_a_mask_that_was_dropped_shows_without_inputs(compared):
    unmasked = onnx.ModelProto.FromString(NETS["encoder"].SerializeToString())
    softmax = next(x for x in unmasked.graph.node if x.op_type == "Softmax")
    softmax.input[0] = next(x for x in unmasked.graph.node if x.name == softmax.input[0]).input[0]
    report = compared(NETS["encoder"], unmasked, input={"ids": (1, 12)})
    assert report.status == 1
    assert "add is missing" in reason(report)


def test_a_folded_batch_norm_is_right_beside_its_convolution(compared):
    report = compared(normalised(), folded(*folding()))
    assert report.status == 0
    assert [(row.source, row.snr > 130) for row in report.layers] == [("conv", True), ("y", True)]


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (folding(1e-3), "its epsilon is 0.001, not 1e-05"),
        (folding(1e-12), "its epsilon is 1e-"),
        ((folding()[0][..., ::-1, ::-1], folding()[1]), "flipped"),
    ],
)
def test_a_mistake_is_explained_through_a_fold(compared, weights, words):
    report = compared(normalised(), folded(*weights))
    assert others(report) == {"fused": "wrong"}
    assert words in reason(report)


def test_another_layout_and_other_names_are_right(compared):
    steps = [("Transpose", "image", "first", {"perm": [0, 3, 1, 2]}), ("Conv", "first w b", "c")]
    steps += [("Transpose", "c", "last", {"perm": [0, 2, 3, 1]}), ("Relu", "last", "out")]
    w, b = folding()
    turned = chain(*steps, inputs={"image": [1, 6, 7, 3]}, w=w, b=b)
    assert compared(normalised(), turned).status == 0


def test_a_transposed_output_of_the_same_shape_is_wrong(compared):
    square, relu = {"x": [8, 8]}, ("Relu", "x", "r")
    turned = chain(relu, ("Transpose", "r", "y"), inputs=square)
    assert others(compared(chain(relu, inputs=square), turned)) == {"y": "wrong"}


def test_scales_that_move_through_many_layers_are_right(compared):
    def net(scale):
        names = ["x", *(f"{kind}{at}" for at in range(12) for kind in "mr")]
        steps = [
            ("MatMul", f"{x} {'first' if x == 'x' else 'v'}", y) if y[0] == "m" else ("Relu", x, y)
            for x, y in itertools.pairwise(names)
        ]
        last = ("MatMul", f"{names[-1]} last", "y")
        return chain(*steps, last, first=W * scale, v=np.abs(V) / 6, last=W / scale)

    assert compared(net(1), net(4)).status == 0


def test_a_layer_that_changes_the_shapes_is_named(compared):
    def net(pads):
        steps = ("Conv", "x w", "c", {"pads": pads}), ("Relu", "c", "r")
        return chain(*steps, ("GlobalMaxPool", "r", "y"), inputs={"x": [1, 3, 6, 7]}, w=FILTERS)

    report = compared(net([1] * 4), net([0] * 4))
    assert [name for name, status in others(report).items() if status == "wrong"] == ["c"]
    assert "pads" in reason(report)


@pytest.mark.parametrize("unknown_in", [0, 1])
def test_an_unknown_node_costs_only_its_own_stretch(compared, unknown_in):
    steps = ("MatMul", "x w", "a"), ("Tanh", "a", "t"), ("MatMul", "t v", "b"), ("Relu", "b", "y")
    nets = [chain(*steps, w=W, v=V) for _ in range(2)]
    nets[unknown_in].graph.node[1].domain = "acme"
    nets[unknown_in].opset_import.add(domain="acme", version=1)
    nets[unknown_in].graph.value_info.append(onnx.helper.make_tensor_value_info("t", 1, [4, 8]))
    report = compared(*nets)
    assert (report.status, others(report)) == (4, {"t": "untested"})


def test_ambiguous_inputs_are_asked_for(compared):
    source = chain(("Sub", "a b", "d"), ("Mul", "d c", "y"), inputs={"a": [8], "b": [8], "c": [1]})
    other = chain(("Sub", "q p", "d"), ("Mul", "d r", "y"), inputs={"r": [1], "p": [8], "q": [8]})
    with pytest.raises(ValueError, match="--pair a=p"):
        compared(source, other)
    assert compared(source, other, pair={"a": "q"}).status == 0
    with pytest.raises(ValueError, match="no such inputs"):
        compared(source, source, pair={"a": "z"})


def test_inputs_may_have_the_converted_models_names(compared):
    source, other = chain(("Relu", "x", "y")), chain(("Relu", "u", "v"), inputs={"u": [4, 8]})
    assert compared(source, other, inputs={"u": W[:4]}).status == 0
    with pytest.raises(ValueError, match="typo"):
        compared(source, other, inputs={"typo": W[:4]})


def test_the_worst_sample_decides(compared):
    clipped = chain(("Min", "x top", "y"), top=np.float32(1000))
    samples = [{"x": W[:4]}, {"x": 1e4 * W[:4]}, {"x": V[:4]}]
    report = compared(chain(("Mul", "x one", "y"), one=np.float32(1)), clipped, inputs=samples)
    assert report.status == 1
    assert "inputs[1]" in report.notes[0]


def test_each_branch_that_a_sample_takes_has_its_rows(compared):
    (net, usual), (_, slow) = flow.branching(), flow.branching(rate=8000)
    one, both = (compared(net, net, inputs=samples) for samples in (usual, [usual, slow]))
    assert (one.status, len(one.layers), both.status, len(both.layers)) == (0, 10, 0, 13)
    assert "the else_branch of b (3 nodes)" in one.notes[0]


@pytest.mark.parametrize(("kind", "status"), [("Abs", 1), ("Unheard", 4)])
def test_a_branch_counts_whichever_sample_takes_it(compared, kind, status):
    (net, usual), (_, slow) = flow.branching(), flow.branching(rate=8000)
    other = onnx.ModelProto.FromString(net.SerializeToString())
    branch = next(a.g for a in other.graph.node[2].attribute if a.name == "else_branch")
    next(x for x in branch.node if x.op_type == "Relu").op_type = kind
    assert compared(net, other, inputs=[usual, slow]).status == status


def test_a_branch_that_only_the_converted_model_has_is_named(compared):
    branches = {
        f"{way}_branch": flow.graph([flow.node(kind, "x", way)], "", way)
        for way, kind in (("then", "Relu"), ("else", "Neg"))
    }
    net, inputs = flow.sample([flow.node("If", "yes", "y", **branches)], {"x": W}, "y", yes=True)
    report = compared(chain(("Relu", "x", "y"), inputs={"x": [8, 8]}), net, inputs=inputs)
    assert report.status == 0 and "In the converted model: Not taken" in report.notes[0]


@pytest.mark.parametrize(
    ("source", "converted", "status"),
    [("Identity", "Identity", 0), ("Relu", "Identity", 1), ("Identity", "Relu", 1)],
)
def test_an_input_that_is_only_handed_on_is_compared(compared, source, converted, status):
    report = compared(chain((source, "x", "y")), chain((converted, "x", "y")))
    assert (report.status, [row.name for row in report.layers]) == (status, ["y"])


def test_a_report_holds_no_weight(compared, tmp_path):
    nets = (chain(("Add", "x b", "y"), b=np.float32(b)) for b in (0.7362519, 0.8144738))
    assert compared(*nets, report=tmp_path / "report").status == 1
    files = list((tmp_path / "report").iterdir())
    assert len(files) == 4
    assert not any(digits in x.read_text() for x in files for digits in ("73625", "81447"))
    [row] = json.loads((tmp_path / "report/report.json").read_text())["layers"]
    assert (row["source"], row["snr"] > 10) == ("y", True)


PROTOTXT = """input: "data" input_shape { dim: [1, 3, 6, 7] }
layer { name: "conv" type: "Convolution" bottom: "data" top: "c"
        convolution_param { num_output: 4 kernel_size: 3 } }
layer { name: "relu" type: "ReLU" bottom: "c" top: "c" }"""


@pytest.mark.parametrize(("activation", "status"), [(" 9=1", 0), ("", 1)])
def test_caffe_against_ncnn(tmp_path, activation, status):
    (w, b), net = folding(), _net_class()()
    layer = net.layer.add(name=[b"conv"])
    for x in w, b:
        layer.blobs.add(floats=[x.tobytes()]).shape.add(dim=x.shape)
    conv = f"Convolution conv 1 1 data c 0=4 1=3 5=1 6={w.size}{activation}"
    contents = {
        "net.prototxt": PROTOTXT.encode(),
        "net.param": param_text("Input data 0 1 data", conv).encode(),
        "net.caffemodel": net.SerializeToString(),
        "net.bin": bytes(4) + w.tobytes() + b.tobytes(),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    source, converted, theirs, ours = (tmp_path / name for name in contents)
    report = opparity.compare(source, converted, source_weights=theirs, weights=ours)
    assert report.status == status
    assert status == 0 or "relu is missing" in reason(report)
    with pytest.raises(ValueError, match="give its bin"):
        opparity.compare(source, converted, source_weights=theirs)


@pytest.mark.parametrize(("weight", "status"), [(W.T, 0), (W, 1)])
def test_pnnx_with_its_weights(tmp_path, weight, status):
    onnx.save(chain(("MatMul", "x w", "m"), ("Add", "m v", "y"), w=W, v=V[0]), tmp_path / "a.onnx")
    (param := tmp_path / "b.pnnx.param").write_text(
        param_text(
            "pnnx.Input in 0 1 0 #0=(4,8)f32",
            "nn.Linear fc 1 1 0 1 bias=False in_features=8 out_features=8 @weight=(8,8)f32",
            "pnnx.Attribute shift 0 1 2 @data=(8)f32",
            "pnnx.Expression sum 2 1 1 2 3 expr=add(@0,@1)",
            "pnnx.Output out 1 0 3",
        )
    )
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("fc.weight", weight.tobytes())
        archive.writestr("shift.data", V[0].tobytes())
    (weights := tmp_path / "b.pnnx.bin").write_bytes(data.getvalue())
    report = opparity.compare(tmp_path / "a.onnx", param, weights=weights)
    assert (report.status, others(report)) == (status, {"fc": "wrong"} if status else {})
    weights.write_bytes(data.getvalue()[:99])
    with pytest.raises(ValueError, match="not the weights of"):
        opparity.compare(tmp_path / "a.onnx", param, weights=weights)


def test_an_output_that_was_lost_is_not_judged(tmp_path, capsys):
    for name, outputs in (("a", ["y", "z"]), ("b", ["y"])):
        net = chain(("Tanh", "x", "z"), ("Relu", "z", "y"))
        del net.graph.output[:]
        net.graph.output.extend(onnx.helper.make_tensor_value_info(y, 1, [4, 8]) for y in outputs)
        onnx.save(net, tmp_path / f"{name}.onnx")
    words = ["compare", str(tmp_path / "a.onnx"), str(tmp_path / "b.onnx")]
    assert main([*words, "--report", str(tmp_path / "report")]) == 4
    assert "lacks the source's output z" in capsys.readouterr().out
    assert main([*words, "--min-coverage", "99"]) == 0
