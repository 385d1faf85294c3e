"""The source of `compare` may be a live module."""

import onnx
import pytest
from onnx_models import model, node

import opparity

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(("transposed", "status"), [(1, 0), (0, 1)])
def test_a_live_module(tmp_path, transposed, status):
    module = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
    weights = {name: x.detach().numpy() for name, x in module[0].named_parameters()}
    nodes = [node("Gemm", "x weight bias", "h", transB=transposed), node("Relu", "h", "y")]
    onnx.save(model(nodes, {"x": [4, 8]}, weights), path := tmp_path / "net.onnx")
    for inputs in None, (torch.ones(4, 8),), {"x": torch.ones(4, 8)}:
        assert opparity.compare(module, path, inputs=inputs).status == status
