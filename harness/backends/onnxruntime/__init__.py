"""ONNX Runtime."""

from pathlib import Path

from opparity.harness.backend import WORKER, Backend
from opparity.harness.backends._ceilings import running_sum, scale_of_extents, variance_of_squares
from opparity.harness.backends._narrowing import through_float64
from opparity.harness.environments.environment import Environment

BACKEND = Backend(
    name="onnxruntime",
    summary="ONNX Runtime with its default optimisations",
    dialect="onnx",
    driver=WORKER / "onnxruntime_driver.py",
    environment=Environment.builtin("onnxruntime"),
    known=Path(__file__).parent,
    ceilings={
        "running-sum": running_sum,
        "scale-of-extents": scale_of_extents,
        "through-float64": through_float64,
        "variance-of-squares": variance_of_squares,
    },
    environ={"ORT_DISABLE_TELEMETRY": "1"},
    target="CPUExecutionProvider",
    lacks_dtype="Could not find an implementation for",
    unoptimised={"optimise": False},
)
