"""Models with 4-bit weights, narrow types and ONNX Runtime's quantised nodes, through `verify`."""

import deep_models as deep
import numpy as np
import planted
import pytest
from quantised_models import contributed, four_bits, narrow_types, optimised, own, quantised_encoder

from opparity.harness.report import outcomes
from opparity.harness.verifying import verify

pytestmark = pytest.mark.runtime("onnxruntime")


def verified(model, folder, **inputs):
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return verify(path, None, inputs, ["onnxruntime"])


def allowances(report):
    return {name for result in report.results for name in result.allowances}


@pytest.mark.parametrize("form", [optimised, narrow_types, quantised_encoder])
def test_every_layer_is_right(form, tmp_path):
    rows = verified(form(), tmp_path).layers
    assert [(row.type, row.reason) for row in rows if row.status != "right"] == []


@pytest.mark.parametrize(
    ("level", "dtype", "error"),
    [(0, "float32", 1e-4), (4, "float32", 1e-4), (4, "float16", 3e-2)],
)
def test_a_small_fault_in_a_4_bit_layer_is_located(level, dtype, error, tmp_path):
    model = four_bits(level, dtype)
    report = verified(model, tmp_path)
    assert outcomes.status(report) == 0
    assert allowances(report) == ({"accuracy-level-4"} if level else set())
    way = planted.FUSED if level else planted.ALWAYS
    with deep.injected(planted.fault_at(model, "c", way, error)):
        named = deep.named(verified(model, tmp_path))
    assert "c" in named
    assert named.isdisjoint({"x", "a", "e"})


def beside_an_outlier(level):
    """31 ones beside 1000, whose own weight is 0. In int8 they all become 0."""
    w = np.full((1, 1, 16), 0x99, np.uint8)
    w[0, 0, 0] = 0x98
    nodes = [own("MatMulNBits", "x w s", "y", K=32, N=1, block_size=32, accuracy_level=level)]
    return contributed(nodes, {"x": (1, 32)}, {"w": w, "s": np.ones(1, np.float32)})


def test_only_a_file_that_asks_for_int8_may_lose_its_small_inputs(tmp_path):
    x = np.float32([[1000] + [1] * 31])
    report = verified(beside_an_outlier(4), tmp_path, x=x)
    assert (outcomes.status(report), allowances(report)) == (0, {"accuracy-level-4"})

    def always_in_int8(graph):
        for attribute in (a for node in graph.node for a in node.attribute):
            attribute.i = 4 if attribute.name == "accuracy_level" else attribute.i

    with deep.injected(always_in_int8):
        assert deep.named(verified(beside_an_outlier(1), tmp_path, x=x)) == {"y"}
