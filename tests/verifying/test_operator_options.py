"""The rarer options of ONNX's operators, against values worked out apart and a real runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import document_of, model, node

import opparity
from opparity.ops.oracle.expected import expect

FILES = Path(__file__).parent / "operator_faults"
RNG = np.random.default_rng(0)
on_onnxruntime = pytest.mark.runtime("onnxruntime")


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def floats(*values):
    return np.array(values, np.float32)


def of_file(name, backend):
    return opparity.verify(FILES / f"{name}.onnx", inputs=FILES / f"{name}.npz", backend=backend)


@pytest.mark.parametrize(
    ("name", "stored", "right"),
    [
        ("antialias", [], [3.375, 1.672, 6.328, 4.625]),
        ("lstm-clip", [np.ones((1, 4, 1)), np.zeros((1, 4, 1))], [0.370, 0.545, 0.557, 0.557]),
        ("max-pool-storage-order", [], [2, 5]),
        ("top-k-ties", [], range(30)),
    ],
)
def test_the_oracle_gives_the_right_value(name, stored, right, tmp_path):
    (case,) = document_of(onnx.load(FILES / f"{name}.onnx"), tmp_path).cases
    outputs = expect(case, [np.load(FILES / f"{name}.npz")["x"], *stored])
    np.testing.assert_allclose(outputs[-1].value.ravel(), right, atol=1e-3)


@on_onnxruntime
@pytest.mark.parametrize("path", sorted(FILES.glob("*.onnx")), ids=lambda path: path.stem)
def test_onnx_runtime_is_right_but_for_its_clip(path):
    report = of_file(path.stem, "onnxruntime")
    assert report.status == (path.stem == "lstm-clip")
    assert not any(output.open_elements for output in report.outputs)


@pytest.mark.runtime("openvino")
@pytest.mark.parametrize("name", ["antialias", "lstm-clip", "max-pool-storage-order", "top-k-ties"])
def test_openvino_is_wrong(name):
    assert of_file(name, "openvino").status == 1


@pytest.mark.runtime("ncnn")
def test_ncnn_fails_on_a_matrix_whose_rows_it_packs():
    param, weights, inputs = (FILES / f"conv-of-matrix.{end}" for end in ("param", "bin", "npz"))
    assert opparity.verify(param, weights=weights, inputs=inputs).status == 1


def resize(scales=(), sizes=(), roi=(), coordinates="half_pixel", **attributes):
    constants = {"r": floats(*roi), "s": floats(*scales)} | ({"n": sizes} if sizes else {})
    attributes["coordinate_transformation_mode"] = coordinates
    written = node("Resize", f"x {' '.join(constants)}", "y", **attributes)
    return model([written], {"x": [1, 2, 7, 10]}, constants, 19)


def recurrent(kind, gates, extra=None, **attributes):
    """`extra` has the operands after the biases, with None for one that is left out."""
    stored = {"w": normal(2, 4 * gates, 5) / 2, "r": normal(2, 4 * gates, 4) / 4}
    stored |= {"b": normal(2, 8 * gates), **(extra or {})}
    written = node(kind, "x", "y h", hidden_size=4, direction="bidirectional", **attributes)
    written.input.extend(name * (x is not None) for name, x in stored.items())
    stored = {name: x for name, x in stored.items() if x is not None}
    return model([written], {"x": [4, 3, 5]}, stored, outputs=dict.fromkeys("yh"))


def single(kind, inputs, constants=None, opset=22, **attributes):
    written = node(kind, " ".join({**inputs, **(constants or {})}), "y", **attributes)
    return model([written], inputs, constants, opset)


LENGTHS = np.int32([4, 1, 2])
IMAGE = {"x": [2, 4, 6, 7]}
CROP = {"coordinates": "tf_crop_and_resize", "extrapolation_value": 3.0}
SAMPLES = {
    "antialias": resize([1, 1, 0.6, 0.3], mode="linear", antialias=1),
    "antialias-up": resize(sizes=[1, 2, 3, 23], mode="cubic", antialias=1, exclude_outside=1),
    "exclude-outside": resize([1, 1, 2, 1.5], mode="cubic", exclude_outside=1),
    "symmetric": resize([1, 1, 1.5, 0.65], coordinates="half_pixel_symmetric", mode="linear"),
    "not-larger": resize(sizes=[4, 4], axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
    "not-smaller": resize(
        sizes=[9, 9], axes=[3, 2], mode="linear", keep_aspect_ratio_policy="not_smaller"
    ),
    "crop": resize((), [1, 2, 4, 5], [0, 0, -0.2, 0.1, 1, 1, 0.9, 1.3], mode="linear", **CROP),
    "crop-one-row": resize((), [1, 6], [0.1, 0.9, 0.7, 0.15], axes=[2, 3], **CROP),
    "dilated-average": single("AveragePool", IMAGE, kernel_shape=[2, 3], dilations=[3, 2]),
    "dilated-norm": single("LpPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 3], pads=[1] * 4),
    "lstm-lengths": recurrent("LSTM", 4, {"n": LENGTHS, "h0": normal(2, 3, 4)}),
    "lstm-only-c": recurrent("LSTM", 4, {"n": None, "h0": None, "c0": normal(2, 3, 4)}),
    "lstm-coupled": recurrent("LSTM", 4, input_forget=1),
    "lstm-activations": recurrent(
        "LSTM",
        4,
        activations=["HardSigmoid", "Elu", "Softsign", "Sigmoid", "ScaledTanh", "LeakyRelu"],
        activation_alpha=[0.3, 0.7, 1.5, 0.1],
        activation_beta=[0.4, 0.5],
    ),
    "gru-clip": recurrent("GRU", 3, {"n": LENGTHS}, clip=0.5),
    "gru-hard": recurrent("GRU", 3, activations=["HardSigmoid", "Relu"] * 2),
    "rnn-mixed": recurrent("RNN", 1, {"n": LENGTHS}, activations=["Relu", "Softplus"], clip=2.0),
    "layer-norm": single("LayerNormalization", IMAGE, {"s": normal(7)}, epsilon=0.0),
    "rms-norm": single("RMSNormalization", IMAGE, {"s": normal(7)}, 23, epsilon=0.0),
    "batch-norm": single(
        "BatchNormalization", IMAGE, dict.fromkeys("sbmv", floats(1, 2, 3, 4)), epsilon=0.0
    ),
    "einsum": single("Einsum", {"a": [2, 1, 3, 4], "b": [1, 5, 4, 2]}, equation="...ij,...jk"),
    "pad-nan": single("Pad", {"x": [40]}, {"p": [1, 2], "v": np.float32("nan")}),
    "pad-attribute": single("Pad", {"x": [3]}, opset=10, pads=[1, 2], value=-np.inf),
    "pad-wraps-twice": single("Pad", {"x": [3]}, {"p": [7, 4]}, mode="wrap"),
    "deformed": single(
        "DeformConv",
        IMAGE | {"w": [6, 2, 2, 3], "offset": [2, 24, 3, 3], "b": [6], "mask": [2, 12, 3, 3]},
        group=2,
        offset_group=2,
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 0, 0],
    ),
    "window": single("BlackmanWindow", {}, {"n": np.int64(400)}, periodic=0),
    "eye": single("EyeLike", {"x": [3, 5]}, k=1),
}
SAMPLES["pad-then-pool"] = model(
    [node("Pad", "x p v", "t"), node("MaxPool", "t", "y", kernel_shape=[2])],
    {"x": [1, 2, 5]},
    {"p": [0, 0, 1, 0, 0, 1], "v": np.float32("-inf")},
)


@on_onnxruntime
@pytest.mark.parametrize("name", SAMPLES)
def test_onnx_runtime_and_the_oracle_agree(name, tmp_path):
    onnx.save(SAMPLES[name], path := tmp_path / "model.onnx")
    report = opparity.verify(path, backend="onnxruntime")
    assert report.status == 0


@on_onnxruntime
@pytest.mark.parametrize("name", ["layer-norm", "batch-norm", "pad-attribute", "lstm-lengths"])
def test_they_agree_on_the_suites_data_too(name, tmp_path):
    onnx.save(SAMPLES[name], path := tmp_path / "model.onnx")
    report = opparity.check(path, backend="onnxruntime")
    assert report.status == 0
