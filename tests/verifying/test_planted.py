"""The quick part of the benchmark: small faults in a real ONNX Runtime are caught and located."""

import deep_models as deep
import planted
import pytest

from opparity.harness.report import outcomes
from opparity.harness.verifying import verify

pytestmark = pytest.mark.runtime("onnxruntime")
MODELS = {
    "encoder": lambda: deep.encoder(2),
    "residual": lambda: deep.residual_net(2),
    "recurrent": lambda: deep.recurrent_net(60),
}


@pytest.mark.parametrize("dtype", planted.ERRORS)
@pytest.mark.parametrize("name", MODELS)
def test_each_planted_fault_is_caught_and_located(name, dtype, tmp_path):
    model = MODELS[name]()
    inputs, path = deep.inputs_of(model), tmp_path / "model.onnx"
    model = planted.in_float16(model) if dtype == "float16" else model
    path.write_bytes(model.SerializeToString())
    assert outcomes.status(verify(path, None, inputs, ["onnxruntime"])) == 0
    windows, lost = planted.windows_of(path, inputs), []
    planted.LUCK.seed(0)
    for fault in planted.faults(model, dtype, 1):
        with deep.injected(fault):
            report = verify(path, None, inputs, ["onnxruntime"])
        if outcomes.status(report) != 1 or not planted.is_located(fault, report, windows):
            lost.append((fault.node, fault.way, fault.error, sorted(deep.named(report))))
    assert not lost
