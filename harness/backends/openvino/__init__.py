"""OpenVINO."""

from pathlib import Path

from opparity.harness.backend import WORKER, Backend
from opparity.harness.backends.openvino.ceilings import CEILINGS
from opparity.harness.environments.environment import Environment

BACKEND = Backend(
    name="openvino",
    summary="OpenVINO in float32, through its ONNX front end",
    dialect="onnx",
    driver=WORKER / "openvino_driver.py",
    environment=Environment.builtin("openvino"),
    known=Path(__file__).parent,
    ceilings=CEILINGS,
    target="CPU",
)
