from pathlib import Path

from opparity.harness.backend import Backend

BACKEND = Backend(
    name="onnx-reference",
    summary="The evaluator that comes with the onnx package",
    dialect="onnx",
    driver=Path(__file__).with_name("driver.py"),
    known=Path(__file__).with_name("known.toml"),
)
