"""`compare` says where a quantised or a float16 model loses its precision, and what to keep."""

from pathlib import Path

import deep_models as deep
import mistakes
import numpy as np
import onnx
import planted
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import model, node

import opparity

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((3, 16, 16), np.float32) / 4
X = RNG.standard_normal((32, 16), np.float32)


def dense(weights=WEIGHTS, quantised=(), narrowing=1.0, transposed=None):
    """Three layers. A quantised one has int8 weights, and a range for its input."""
    nodes, constants, x, name = [], {}, X, "x"
    for at, w in enumerate(weights):
        stored = w.T if at == transposed else w
        if at in quantised:
            step = np.abs(w).max() / 127
            constants[f"q{at}"], constants[f"ws{at}"] = np.rint(stored / step).astype("i1"), step
            constants[f"s{at}"] = np.float32(np.abs(x).max() / 127 * (narrowing if at == 1 else 1))
            nodes += [
                node("DequantizeLinear", f"q{at} ws{at}", f"w{at}"),
                node("QuantizeLinear", f"{name} s{at} zero", f"c{at}"),
                node("DequantizeLinear", f"c{at} s{at} zero", name := f"d{at}"),
            ]
        else:
            constants[f"w{at}"] = stored
        nodes += [node("MatMul", f"{name} w{at}", f"m{at}", name=f"fc{at}")]
        nodes += [node("Tanh", f"m{at}", name := f"t{at}", name=f"tanh{at}")]
        x = np.tanh(x @ w)
    return model(nodes, {"x": X.shape}, constants | {"zero": np.int8(0)}, opset=19)


@pytest.fixture
def compared(tmp_path):
    def run(source, converted, **options):
        onnx.save(source, tmp_path / "a.onnx")
        onnx.save(converted, tmp_path / "b.onnx")
        options = {"inputs": {"x": X}} | options
        report = opparity.compare(tmp_path / "a.onnx", tmp_path / "b.onnx", **options)
        return report, {row.name: row for row in report.layers}

    return run


def measured(source, converted):
    right, got = (ReferenceEvaluator(x).run(None, {"x": X})[0] for x in (source, converted))
    return 10 * np.log10(np.square(right).sum() / np.square(got - right).sum())


def test_plain_quantising_is_lossy_and_passes(compared):
    source, converted = dense(), dense(quantised=range(3))
    report, rows = compared(source, converted)
    assert report.status == 0
    assert [rows[name].status for name in ("fc0", "tanh0", "fc2")] == ["lossy", "right", "lossy"]
    assert 30 < rows["fc0"].snr < 50
    assert report.conversion.snr == pytest.approx(measured(source, converted), abs=0.1)
    assert compared(converted, converted)[1]["fc0"].status == "right"


def test_a_clipped_layer_ranks_first_and_the_advice_holds(compared):
    report, rows = compared(dense(), dense(quantised=range(3), narrowing=0.3))
    assert report.status == 1
    assert min(("fc0", "fc1", "fc2"), key=lambda name: rows[name].effect) == "fc1"
    assert "of its input is clipped" in rows["fc1"].reason
    assert report.conversion.keep_in_float == ("fc1",)
    followed = measured(dense(), dense(quantised=(0, 2)))
    assert report.conversion.predicted_snr == pytest.approx(followed, abs=1)


def test_the_ranking_is_by_effect_and_not_by_a_layers_own_noise(compared):
    weights = WEIGHTS.copy()
    weights[0, :, 3] *= 20
    _, rows = compared(dense(weights), dense(weights, quantised=range(3)))
    assert "outlier channel: 3 of axis 1" in rows["fc0"].reason
    assert rows["fc0"].effect < min(rows["fc0"].snr, rows["fc1"].effect) - 6


def test_a_mistake_in_a_quantised_model_is_wrong(compared):
    _, rows = compared(dense(), dense(quantised=range(3), transposed=1))
    assert [name for name, row in rows.items() if row.status == "wrong"] == ["fc1"]


def test_a_baseline_excuses_the_same_noise_and_no_more(compared, tmp_path):
    source, known = dense(), tmp_path / "known"
    assert compared(source, dense(quantised=[1], narrowing=0.3), report=known)[0].status == 1
    assert 'name="--min-snr"' in (known / "junit.xml").read_text()
    for narrowing, status in (0.3, 0), (0.1, 1):
        converted = dense(quantised=[1], narrowing=narrowing)
        assert compared(source, converted, baseline=known)[0].status == status


def rounded(*after, scale, zero=0):
    nodes = [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q s z", "d"), *after]
    return model(nodes, {"x": X.shape}, {"s": np.float32(scale), "z": np.uint8(zero)})


def test_a_range_may_stand_for_a_relu_only_if_it_begins_at_zero(compared):
    source = model([node("Relu", "x", "d"), node("Exp", "d", "y")], {"x": X.shape})
    assert compared(source, rounded(node("Exp", "d", "y"), scale=0.02))[0].status == 0
    _, rows = compared(source, rounded(node("Exp", "d", "y"), scale=0.04, zero=128))
    assert "wrong" in {row.status for row in rows.values()}


def test_a_quantised_mask_is_named(compared):
    softmax, masked = node("Softmax", "d", "y", name="softmax"), X.copy()
    masked[:, -3:] = -3e38
    source = model([node("Softmax", "x", "y", name="softmax")], {"x": X.shape})
    report, rows = compared(
        source, rounded(softmax, scale=3e38 / 255, zero=255), inputs={"x": masked}
    )
    assert (report.status, rows["softmax"].status) == (1, "lossy")
    assert "holds a mask" in rows["softmax"].reason


def test_a_square_overflows_float16(compared):
    source = onnx.load(Path(__file__).with_name("rms-norm.onnx"))
    x = RNG.standard_normal((1, 4, 64), np.float32)
    assert compared(source, planted.in_float16(source), inputs={"x": x})[0].status == 0
    x[0, 1, 5] = 3000
    report, _ = compared(source, planted.in_float16(source), inputs={"x": x})
    worst = min(report.layers, key=lambda row: row.snr)
    assert (report.status, worst.status, worst.line) == (1, "lossy", 1)
    assert "overflows float16" in worst.reason
    assert worst.source in report.conversion.keep_in_float


def test_a_mistake_in_a_float16_model_is_wrong(compared):
    source = deep.encoder(2)
    faulty, name = mistakes.planted(source, "another operator")
    _, rows = compared(source, planted.in_float16(faulty), inputs=deep.inputs_of(source))
    assert {k: row.status for k, row in rows.items() if row.status != "lossy"} == {name: "wrong"}
